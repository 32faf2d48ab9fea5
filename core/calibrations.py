"""Predictions after calibration: each label's log-probability, less an offset for the prompt's bias."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]
NO_LABEL = -1
CONTENT_FREE = ("contextual", "domain")


def calibration_offsets(table: pa.Table, logprobs: Floats) -> dict[str, Floats]:
    """Returns a cell's offsets for each calibration that it has: one row for `batch`, else one a query."""
    offsets = {"batch": np.nansum(logprobs, 0) / np.maximum((~np.isnan(logprobs)).sum(0), 1)}
    for name in CONTENT_FREE:
        if f"{name}_logprobs" in table.column_names:
            offsets[name] = as_matrix(table[f"{name}_logprobs"], logprobs.shape[1])
    return offsets


def calibrated_scores(logprobs: Floats, offsets: Floats) -> tuple[Floats, NDArray[np.bool_]]:
    """Subtracts the offsets, and says in which rows that was possible. An unreported label gets -inf."""
    reported = ~np.isnan(logprobs)
    shifted = logprobs - offsets
    usable = np.asarray(reported.any(1) & ~(np.isnan(shifted) & reported).any(1))
    scores = np.where(usable[:, None], shifted, logprobs)
    return np.where(np.isnan(scores), -np.inf, scores), usable


def calibrate(logprobs: Floats, offsets: Floats, predicted: Indices) -> Indices:
    """Predicts again after subtracting the offsets. A row that cannot be calibrated keeps its prediction."""
    scores, usable = calibrated_scores(logprobs, offsets)
    return np.where(usable, scores.argmax(1), predicted)


def with_calibrated_labels(table: pa.Table, labels: Sequence[str]) -> pa.Table:
    """Adds a column such as `prediction_batch` for each of a cell's calibrations, unless it has them."""
    if not labels or "prediction_batch" in table.column_names:
        return table
    logprobs = as_matrix(table["logprobs"], len(labels))
    predicted = label_indices(table["prediction"], labels)
    for name, offsets in calibration_offsets(table, logprobs).items():
        chosen = calibrate(logprobs, offsets, predicted)
        column = pa.array(labels).take(pa.array(chosen, mask=chosen == NO_LABEL))
        table = table.append_column(f"prediction_{name}", column)
    return table


def label_indices(column: pa.ChunkedArray, labels: Sequence[str]) -> Indices:
    """Each label's place among `labels`, or NO_LABEL."""
    found = pc.index_in(column, pa.array(labels))  # pyright: ignore
    return found.fill_null(NO_LABEL).to_numpy().astype(np.intp)


def as_matrix(column: pa.ChunkedArray, width: int) -> Floats:
    """Turns a column of lists into a matrix, with NaN for whatever is null or beyond a list's end."""
    lists = column.combine_chunks()
    matrix = np.full((len(lists), width), np.nan)
    lengths = lists.value_lengths().fill_null(0).to_numpy()
    matrix[np.arange(width) < lengths[:, None]] = lists.flatten().to_numpy(zero_copy_only=False)
    return matrix
