"""Prints the tables of docs/results.md from the studies' outputs.

Usage: python benchmarks/study.py pairs MAIN CONTROL
       python benchmarks/study.py truncation DIR [TARGET ...]
"""

import sys
from collections.abc import Sequence
from itertools import product

import numpy as np
from numpy.typing import NDArray

import contrast_icl
from contrast_icl.reporting.statistics.intervals import mean_difference
from contrast_icl.reporting.statistics.sample import join_targets

Matrix = NDArray[np.float64]
CALIBRATIONS = ("none", "batch")
PAPER_BASELINES = ("random", "kate", "bm25", "cluster", "dpp")


class Study:
    def __init__(self, folder: str, targets: Sequence[str] = ()) -> None:
        output = contrast_icl.load(folder)
        self._seeds = output.run["job"]["seeds"]
        data = output.run["data"]["targets"]
        self.targets = {name: data[name]["rows"] for name in targets or data}
        kind = output.task.kind
        self._correct = {
            (cell.method, cell.shots, cell.overflow, cell.target, cell.seed): kind.measure(
                output.cell_table(cell, kind.measured)
            ).correct
            for cell in output.cells
        }

    def correct(self, methods: Sequence[str], shots: int, calibration: str, policy: str = "error") -> Matrix:
        """Returns the methods' mean, as seeds x all targets' queries. An unseeded cell serves every seed."""

        def row(method: str, seed: int) -> Matrix:
            keys = [(method, shots, policy, target) for target in self.targets]
            cells = [self._correct.get((*key, seed)) or self._correct[*key, self._seeds[0]] for key in keys]
            return np.concatenate([cell[calibration] for cell in cells]).astype(float)

        return np.mean([[row(method, seed) for seed in self._seeds] for method in methods], axis=0)

    def by_target(self, matrix: Matrix) -> list[Matrix]:
        return np.hsplit(matrix, np.cumsum(list(self.targets.values()))[:-1])

    def difference(self, differences: Matrix) -> str:
        """Formats the mean and its interval, with targets joined as in the report."""
        found = mean_difference(join_targets(self.by_target(differences), len(self.targets)))
        return f"{100 * found.mean:+.1f} [{100 * found.low:+.1f}, {100 * found.high:+.1f}]"


def pairs(main_folder: str, control_folder: str) -> None:
    study = Study(main_folder)
    control = Study(control_folder)
    arms = {
        "zero shots": (study, "balanced", 0),
        "baseline": (study, "balanced", 8),
        "control": (control, "balanced", 8),
        "people's pairs": (study, "random+human", 8),
        "generated pairs": (study, "random+cd", 8),
    }
    correct = {
        name: [source.correct([method], shots, calibration) for calibration in CALIBRATIONS]
        for name, (source, method, shots) in arms.items()
    }
    _print_row("", *(f"{target}, {kind}" for kind, target in product(CALIBRATIONS, study.targets)))
    for name, matrices in correct.items():
        _print_row(name, *(f"{100 * part.mean():.1f}" for one in matrices for part in study.by_target(one)))
    comparisons = [
        ("people's pairs", "control"),
        ("people's pairs", "baseline"),
        ("generated pairs", "baseline"),
        *((name, "zero shots") for name in list(arms)[1:]),
    ]
    _print_row("", *CALIBRATIONS)
    for first, second in comparisons:
        gaps = (study.difference(a - b) for a, b in zip(correct[first], correct[second], strict=True))
        _print_row(f"{first} minus {second}", *gaps)


def truncation(folder: str, *targets: str) -> None:
    study = Study(folder, targets)
    for calibration, policy in product(CALIBRATIONS, ("shorten", "cut-right")):
        by_shots = [study.correct(PAPER_BASELINES, shots, calibration, policy) for shots in (2, 4, 8)]
        means = (f"{100 * matrix.mean():.1f}" for matrix in by_shots)
        _print_row(f"{policy}, {calibration}", *means, study.difference(by_shots[-1] - by_shots[0]))


def _print_row(*cells: str) -> None:
    print("|", " | ".join(cells), "|")


if __name__ == "__main__":
    commands = {"pairs": pairs, "truncation": truncation}
    if len(sys.argv) < 3 or sys.argv[1] not in commands:
        sys.exit(__doc__)
    commands[sys.argv[1]](*sys.argv[2:])
