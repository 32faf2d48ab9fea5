"""The contrasts in docs/results.md that cross shots, policies or calibrations: `study.py DIR [TARGET...]`."""

import sys
from collections.abc import Sequence
from itertools import product

import numpy as np
from numpy.typing import NDArray

import contrast_icl
from contrast_icl.reporting.statistics.aggregate import join_targets
from contrast_icl.reporting.statistics.intervals import mean_difference
from contrast_icl.reporting.statistics.metrics import COLUMNS, score_cell

Matrix = NDArray[np.float64]
BASELINES = ("random", "kate", "bm25", "cluster", "dpp")
SHOTS = (2, 4, 8)


class Study:
    def __init__(self, folder: str, targets: Sequence[str]) -> None:
        output = contrast_icl.load(folder)
        self._seeds = output.run["job"]["seeds"]
        data = output.run["data"]["targets"]
        self._targets = {name: data[name]["rows"] for name in targets or data}
        self._apply_holm = {
            (cell.method, cell.shots, cell.overflow, cell.target, cell.seed): score_cell(
                output.cell_table(cell, COLUMNS), output.task.labels
            ).correct
            for cell in output.cells
        }

    def accuracy(self, methods: Sequence[str], shots: Sequence[int], policy: str, calibration: str) -> Matrix:
        """Mean accuracy, as seeds x all targets' queries. An unseeded cell serves for every seed."""

        def row(method: str, count: int, seed: int) -> Matrix:
            keys = [(method, count, policy, target) for target in self._targets]
            cells = [
                self._apply_holm.get((*key, seed)) or self._apply_holm[*key, self._seeds[0]] for key in keys
            ]
            return np.concatenate([cell[calibration] for cell in cells]).astype(float)

        return np.mean([[row(*one, seed) for seed in self._seeds] for one in product(methods, shots)], axis=0)

    def show(self, name: str, differences: Matrix) -> None:
        """Prints the mean difference and its interval, with targets joined as in the report."""
        by_target = np.hsplit(differences, np.cumsum(list(self._targets.values()))[:-1])
        found = mean_difference(join_targets(by_target, len(by_target)))
        print(f"{name}: {100 * found.mean:+.1f} [{100 * found.low:+.1f}, {100 * found.high:+.1f}]")


def main(folder: str, *targets: str) -> None:
    study = Study(folder, targets)
    accuracy = study.accuracy
    show = study.show
    for method in ("random+human", "random+cd"):
        raw, calibrated = (
            accuracy([method], SHOTS, "shorten", kind) - accuracy(["balanced"], SHOTS, "shorten", kind)
            for kind in ("none", "batch")
        )
        show(f"{method}, gain over balanced", raw)
        show(f"{method}, change in that gain by calibration", calibrated - raw)
    raw, calibrated = (accuracy(BASELINES, SHOTS, "shorten", kind) for kind in ("none", "batch"))
    show("baselines, gain by calibration", calibrated - raw)
    for kind in ("none", "batch"):
        zero = accuracy(["random"], [0], "shorten", kind)
        for method in ("kate", "random+human", "random+cd"):
            show(f"{kind}: {method} against zero shots", accuracy([method], SHOTS, "shorten", kind) - zero)
        at_four = {}
        for policy in ("shorten", "cut-right"):
            two, four, eight = (accuracy(BASELINES, [count], policy, kind) for count in SHOTS)
            means = ", ".join(f"{100 * matrix.mean():.1f}" for matrix in (two, four, eight))
            show(f"{kind}: baselines under {policy} ({means}), 2 to 8 shots", eight - two)
            at_four[policy] = four
        show(f"{kind}: cutting against shortening at 4 shots", at_four["cut-right"] - at_four["shorten"])


if __name__ == "__main__":
    main(*sys.argv[1:])
