"""Reads an output's finished cells, and finds each one's metrics and warnings."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ...core.cell import Cell
from ...core.errors import UserError
from ...core.grouping import grouped
from ...outputs.output import Output
from ...tasks.measures import CellMetrics
from ...tasks.metrics import METRICS
from .. import flags
from ..combined import stored_in
from ..domains import is_in_distribution
from .candidates import ScoredCell
from .sample import Sample, pseudo_values, samples_of

_NO_TEXTS = "store/ lacks the target's texts, so copies and pairs count as separate examples"


def score_cells(output: Output, cells: Sequence[Cell], metric: str) -> list[ScoredCell]:
    """Scores finished cells, holding one table at a time. `metric` is the one that will rank them."""
    samples = _samples(output, cells)
    scored = []
    for cell in cells:
        own, stored = stored_in(output, cell)
        metrics = own.presentation(stored).task.kind.measure(_predictions(output, cell))
        warnings = dict(flags.prediction_warnings(cell, metrics.metrics, metrics.label_shares))
        warnings |= flags.tie_warnings(metrics.metrics, own.run["models"].get(cell.model, {}))
        warnings |= flags.data_warnings(stored, own.run, baseline_of(output))
        if (sample := samples.get(cell.target)) is None:
            sample = Sample.of(np.arange(output.cells[cell]["n"]), metrics.truth)
            warnings["no texts"] = _NO_TEXTS
        scores = _scores(metrics, metric, as_right=np.False_)
        at_best = _scores(metrics, metric, as_right=metrics.failed) if metrics.failed.any() else scores
        deterministic = output.cells[cell]["deterministic"]
        inside = is_in_distribution(own.run["job"], stored.source, stored.target)
        scored.append(
            ScoredCell(cell, metrics, deterministic, sample, warnings, metric, scores, at_best, inside)
        )
    return scored


def _scores(cell: CellMetrics, metric: str, as_right: Any) -> dict[str, NDArray[Any]]:
    """A row of scores for each calibration, in which the examples marked `as_right` count as right."""
    if of_labels := METRICS[metric].of_labels:
        said = {name: np.where(as_right, cell.truth, own) for name, own in cell.predicted.items()}
        return {name: pseudo_values(of_labels, cell.truth, own) for name, own in said.items()}
    return {name: np.maximum(own, as_right) for name, own in cell.correct.items()}


def _predictions(output: Output, cell: Cell) -> pa.Table:
    table = output.cell_table(cell, output.task.kind.measured)
    entry = output.cells[cell]
    if len(table) != entry["n"] or "label" not in table.column_names:
        raise UserError(
            f"{output.folder.path(entry['file'])} does not hold the {entry['n']} predictions that run.json "
            "lists. Run the job again."
        )
    return table


def baseline_of(output: Output) -> str:
    job = output.run["job"]
    return job.get("baseline") or job["methods"][0]


def _samples(output: Output, cells: Sequence[Cell]) -> dict[str, Sample]:
    """The sample of each target. A copy of an output that lacks its store has none."""
    targets = grouped(cells, lambda cell: cell.target)
    try:
        examples = {name: list(output.examples(name).values()) for name in targets}
        return samples_of(examples, {name: output.pair_ids(name) for name in targets})
    except UserError:
        return {}
