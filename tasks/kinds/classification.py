"""Classification: all rows share one set of labels."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from ...core.records import Example
from ..calibrations import (
    NO_LABEL,
    as_matrix,
    calibrate,
    calibration_offsets,
    label_indices,
    with_calibrated_labels,
)
from ..measures import (
    CellMetrics,
    auroc,
    calibration_error,
    fit_metrics,
    is_equal,
    label_mass,
    scoring_counts,
)
from ..metrics import LABEL_METRICS, column_of, in_range
from .base import MARKER
from .scored import Scored


class Classification(Scored):
    keys = ("labels", "words", "edit")
    data_keys = ("halves",)
    reader = "label"
    offers = ("labels", "shared labels")
    metrics = ("accuracy", *LABEL_METRICS)
    shown_calibration = "batch"

    def check(self) -> None:
        labels, words = self.task.labels, self.task.words
        if braced := [label for label in (*labels, *(words or ())) if MARKER.search(label)]:
            raise ValueError(
                f"labels are fixed words, so {braced[0]} would be scored with its braces. For options that "
                "differ from row to row, set `type: multiple-choice` and name their columns under `choices` "
                "(docs/tasks.md)."
            )
        if len(labels) < 2 or not _are_different(labels):
            hint = (
                "" if labels else " A task without fixed labels has a `type`: multiple-choice or free-form."
            )
            raise ValueError(f"labels must be two or more different words.{hint}")
        if words is not None and (len(words) != len(labels) or not _are_different(words)):
            raise ValueError(f"words must be one different word for each label ({', '.join(labels)}).")
        if self.task.edit not in (None, *self.task.fields):
            raise ValueError(f"edit must be one of the fields ({', '.join(self.task.fields)}).")

    def answer(self, example: Example, label: str) -> str:
        return self.task.words[self.task.labels.index(label)] if self.task.words else label

    @property
    def shared_continuations(self) -> tuple[str, ...]:
        return self.continuations(self.placeholder())

    def calibrated(self, table: pa.Table) -> pa.Table:
        return with_calibrated_labels(table, self.task.labels)

    def measure(self, table: pa.Table) -> CellMetrics:
        labels = self.task.labels
        truth = label_indices(table["label"], labels)
        predicted = label_indices(table["prediction"], labels)
        logprobs = as_matrix(table["logprobs"], len(labels))
        reported = ~np.isnan(logprobs)
        counts = scoring_counts(table, np.asarray(~reported.all(1)))
        # Labels that were cut off count as scored, with a tie. An answer without log-probabilities does not.
        has_scores = bool(reported.any() or counts["labels_cut_off"])

        offsets = calibration_offsets(table, logprobs)
        said = {"none": predicted}
        if has_scores:
            said |= {name: calibrate(logprobs, by, predicted) for name, by in offsets.items()}
        correct = {name: own == truth for name, own in said.items()}

        def under(calibration: str) -> dict[str, float | None]:
            measures = {"accuracy": lambda truth, said: np.mean(truth == said)} | LABEL_METRICS
            own = said.get(calibration)
            return {
                column_of(name, calibration): None if own is None else in_range(name, measure(truth, own))
                for name, measure in measures.items()
            }

        metrics = {
            "n": len(table),
            **under("none"),
            "auroc": auroc(truth, logprobs) if has_scores else None,
            **{column: value for name in offsets for column, value in under(name).items()},
            "ece": calibration_error(logprobs, correct["none"]),
            **{
                f"ece_{name}": calibration_error(logprobs - by, correct[name]) if has_scores else None
                for name, by in offsets.items()
            },
            **{f"share_{label}": float(np.mean(predicted == i)) for i, label in enumerate(labels)},
            "ties": counts["ties"],
            "label_mass": label_mass(logprobs),
            **fit_metrics(table),
            **counts,
            "unanswered": int((predicted == NO_LABEL).sum()),
        }
        shares = {label: float(np.mean(truth == i)) for i, label in enumerate(labels)}
        compact = {name: own.astype(np.int16) for name, own in said.items()}
        return CellMetrics(
            metrics, correct, shares, is_equal(table["scored_by"], "failed"), truth.astype(np.int16), compact
        )


def _are_different(words: Sequence[str]) -> bool:
    return len({word.strip().casefold() for word in words} - {""}) == len(words)
