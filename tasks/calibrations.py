"""Calibrations, which correct a prompt's bias by subtracting an offset from each label's log-probability."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]
Probes = tuple[tuple[str, ...], ...]
"""Content-free queries, each as its fields."""
NO_LABEL = -1
_DOMAIN_PROBES = 20


@dataclass(frozen=True)
class Calibration:
    """It has `offsets` or `probes`. With neither, the kind of task makes its predictions."""

    note: str = ""
    """Explains it under the report's tables."""
    offsets: Callable[[Floats], Floats] | None = None
    """Gives one for each label, from a cell's queries x labels. That is free, so every job gets it."""
    probes: Callable[[Sequence[Sequence[str]]], Probes] | None = None
    """Makes queries from the target's texts, if a job asks. The offsets are their log mean probabilities."""


def mean_logprobs(logprobs: Floats) -> Floats:
    """Batch calibration (Zhou et al., 2023). A score that a server left out is NaN."""
    return np.nansum(logprobs, 0) / np.maximum((~np.isnan(logprobs)).sum(0), 1)


def fixed_texts(target: Sequence[Sequence[str]]) -> Probes:
    """Contextual calibration (Zhao et al., 2021)."""
    return tuple((text,) * len(target[0]) for text in ("N/A", "", "[MASK]"))


def random_words(target: Sequence[Sequence[str]]) -> Probes:
    """Domain calibration (Fei et al., 2023)."""
    draw = random.Random(0)
    columns = []
    for texts in zip(*target, strict=True):
        words = [word for text in texts for word in text.split()] or [""]
        length = max(round(len(words) / len(texts)), 1)
        columns.append([" ".join(draw.choices(words, k=length)) for _ in range(_DOMAIN_PROBES)])
    return tuple(zip(*columns, strict=True))


CALIBRATIONS = {
    "none": Calibration(),
    "batch": Calibration(
        "Batch calibration subtracts each label's mean log-probability over the cell, so it uses "
        "unlabelled target data.",
        offsets=mean_logprobs,
    ),
    "contextual": Calibration(
        "Contextual calibration divides by the label probabilities of content-free queries.",
        probes=fixed_texts,
    ),
    "domain": Calibration(
        "Domain calibration divides by the label probabilities of random target words, so it uses "
        "unlabelled target data.",
        probes=random_words,
    ),
    "length": Calibration(
        "Length calibration divides each option's log-probability by its length in characters."
    ),
}
OF_LABELS = tuple(name for name, one in CALIBRATIONS.items() if one.offsets or one.probes)
"""Those that a job or a classifier can name."""
PROBE_COLUMNS = {name: f"{name}_logprobs" for name, one in CALIBRATIONS.items() if one.probes}
"""Where published predictions hold the offsets that probes gave."""


def calibration_offsets(table: pa.Table, logprobs: Floats) -> dict[str, Floats]:
    """A cell's offsets for each calibration that it has. Probes give a row for each query."""
    offsets = {}
    for name, calibration in CALIBRATIONS.items():
        if calibration.offsets:
            offsets[name] = calibration.offsets(logprobs)
        elif PROBE_COLUMNS.get(name) in table.column_names:
            offsets[name] = as_matrix(table[PROBE_COLUMNS[name]], logprobs.shape[1])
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
    free = (f"prediction_{name}" for name, one in CALIBRATIONS.items() if one.offsets)
    if set(free) <= set(table.column_names):
        return table
    logprobs = as_matrix(table["logprobs"], len(labels))
    predicted = label_indices(table["prediction"], labels)
    for name, offsets in calibration_offsets(table, logprobs).items():
        if f"prediction_{name}" not in table.column_names:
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
