"""The metrics of one cell of a multiple-choice or free-form task."""

import numpy as np
import pyarrow as pa

from ...core.calibrations import NO_LABEL, as_matrix, label_indices
from ...core.records import option_letter
from ...tasks.measures import (
    CellMetrics,
    calibration_error,
    fit_metrics,
    is_equal,
    label_mass,
    scoring_counts,
)
from ...tasks.task import Task


def score_choices(table: pa.Table, task: Task) -> CellMetrics:
    """Scores a multiple-choice cell. Its letters count as labels only if the model was shown them."""
    options = table["logprobs"].combine_chunks().value_lengths().to_numpy()
    letters = [option_letter(index) for index in range(options.max())]
    truth, predicted, by_length = (
        label_indices(table[name], letters) for name in ("label", "prediction", "prediction_length")
    )
    logprobs = as_matrix(table["logprobs"], len(letters))
    correct = {"none": predicted == truth}
    said = {"none": predicted.astype(np.int16)}
    if task.scores_option_texts:
        correct["length"] = by_length == truth
        said["length"] = by_length.astype(np.int16)
    shown = list(enumerate(letters)) if task.lists_options else []
    metrics = {
        "n": len(table),
        "accuracy": float(correct["none"].mean()),
        "accuracy_length": float(np.mean(by_length == truth)),
        "chance": float(np.mean(1 / options)),
        "ece": calibration_error(logprobs, correct["none"]),
        **{f"share_{letter}": float(np.mean(predicted == index)) for index, letter in shown},
        "label_mass": label_mass(logprobs),
        **fit_metrics(table),
        **scoring_counts(table, (~np.isnan(logprobs)).sum(1) < options),
        "unanswered": int((predicted == NO_LABEL).sum()),
    }
    shares = {letter: float(np.mean(truth == index)) for index, letter in shown}
    failed = is_equal(table["scored_by"], "failed")
    return CellMetrics(metrics, correct, shares, failed, truth.astype(np.int16), said, chance=1 / options)


def score_replies(table: pa.Table, task: Task) -> CellMetrics:
    """Scores a free-form cell. Its `accuracy` is the task's metric."""
    exact = table["exact_match"].to_numpy()
    f1 = table["f1"].to_numpy()
    correct = f1 if task.metric == "f1" else exact
    metrics = {
        "n": len(table),
        "accuracy": float(correct.mean()),
        "exact_match": float(exact.mean()),
        "f1": float(f1.mean()),
        **fit_metrics(table),
        "replies_cut": table["finish"].to_pylist().count("length"),
        "unanswered": table["prediction"].null_count,
    }
    return CellMetrics(metrics, {"none": correct}, {}, is_equal(table["finish"], "error"))
