"""Choosing and using a classifier from Python, with no Ray."""

import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from tempfile import TemporaryDirectory
from typing import Any, Self

from ...core.errors import UserError
from ...outputs.output import Output
from ...storage.folder import Folder
from ...storage.store import Store
from ...workers.hardware import local_hardware
from ...workers.work import Placement
from ..config.frames import without_numpy
from .labeller import Fields, Labeller, QueryTables
from .models import differences, resolve_models
from .saved import SavedClassifier, read_classifier, write_classifier

_TEXTS_AT_ONCE = 1024


@dataclass(frozen=True)
class Prediction:
    """What a classifier gives one text."""

    label: str | None
    """None if the text could not be labelled, or its confidence is below the threshold."""
    probabilities: dict[str, float]
    """Of each label, after calibration. Empty if it was not scored, or a server gave only its answer."""
    reason: str | None = None
    """Why there is no label, or what is wrong with it."""
    confidence: float | None = None
    """The chance that the likeliest label is right. In a file of format 1, that label's probability."""


class Classifier:
    """One configuration of a sweep, which labels new texts. Its model loads on first use, and then stays."""

    def __init__(self, saved: SavedClassifier) -> None:
        if isinstance(saved, str | os.PathLike):
            raise UserError(f"To open a saved classifier, write Classifier.load({os.fspath(saved)!r}).")
        self._saved = saved
        self._cleanup = ExitStack()

    @classmethod
    def load(
        cls, path: str | os.PathLike[str], overrides: Sequence[str] = (), *, trust: bool = False
    ) -> Self:
        """Open a file that `choose` wrote. `overrides` change its models, as in `model.base_url=...`.

        `trust` allows the code, server and options that it names. `predict` says when that is needed.
        """
        return cls(read_classifier(path, overrides, trust))

    def save(self, path: str | os.PathLike[str], *, force: bool = False) -> None:
        """Write the file. Only with `force` does it replace another's file, or a changed classifier."""
        write_classifier(self._saved, path, force)

    @property
    def labels(self) -> tuple[str, ...]:
        return self._saved.task.labels

    @property
    def configuration(self) -> dict[str, Any]:
        """Its cell in the sweep, and its calibration."""
        return self._saved.cell.as_dict() | {"calibration": self._saved.calibration.kind}

    @property
    def notes(self) -> tuple[str, ...]:
        """How it was chosen, and what its accuracy is worth."""
        return self._saved.notes

    def predict(self, texts: Iterable[str | Sequence[str] | Mapping[str, str] | None]) -> list[Prediction]:
        """Label each text. For a task of several fields, give each a tuple, or a mapping by field."""
        if isinstance(texts, str | bytes | Mapping) or hasattr(texts, "columns"):
            raise UserError("Give a list of texts, as in predict([text]) or predict(frame['text']).")
        rows = [self._fields(text, row) for row, text in enumerate(texts)]
        predictions = []
        for start in range(0, len(rows), _TEXTS_AT_ONCE):
            batch = self._tables.of(rows[start : start + _TEXTS_AT_ONCE])
            for row in self._saved.with_confidence(self._labeller.label(batch)).to_pylist():
                probabilities = dict[str, float](zip(self.labels, row["probabilities"] or (), strict=False))
                predictions.append(Prediction(row["label"], probabilities, row["reason"], row["confidence"]))
        return predictions

    def close(self) -> None:
        """Release the model. The next `predict` loads it again."""
        vars(self).pop("_labeller", None)
        self._cleanup.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Classifier{self._saved.cell}"

    @cached_property
    def _tables(self) -> QueryTables:
        return QueryTables(self._saved)

    @cached_property
    def _labeller(self) -> Labeller:
        models = resolve_models(self._saved, local_hardware())
        for difference in differences(self._saved, models):
            warnings.warn(difference, stacklevel=4)
        # A served model's engine keeps its replies there.
        store = Store(Folder.at(self._cleanup.enter_context(TemporaryDirectory())))
        labeller = Labeller(self._saved, models, Placement(store, models.model.gpus))
        self._cleanup.callback(labeller.close)
        return labeller

    def _fields(self, text: Any, row: int) -> Fields:
        """A missing value, as pandas has for an empty cell, is an empty text."""
        names = self._saved.task.fields
        if isinstance(text, Mapping):
            fields = [text[name] for name in names if name in text]
        else:
            fields = list(text) if isinstance(text, Iterable) and not isinstance(text, str) else [text]
        fields = ["" if _is_missing(field) else field for field in fields]
        if len(fields) != len(names) or not all(isinstance(field, str) for field in fields):
            raise UserError(f"Item {row} is {text!r:.80}. Give one text for each field: {', '.join(names)}.")
        # Half a character becomes U+FFFD, as it does in a file.
        return tuple(field.encode("utf-16", "surrogatepass").decode("utf-16", "replace") for field in fields)


def _is_missing(value: object) -> bool:
    return not isinstance(value, str) and str(value) in ("None", "nan", "<NA>")


def choose(
    out: Output | str | os.PathLike[str],
    *,
    metric: str | None = None,
    min_accuracy: float | None = None,
    trust: bool = False,
    **filters: Any,
) -> Classifier:
    """Return an output's best configuration by `metric`, or else by the task's, as a classifier.

    Each filter names an axis or `calibration`, with a value or a list of them, as in `shots=[2, 4]`. With
    `min_accuracy`, such as 0.9, it labels only the texts of which it is sure enough to reach that.
    `trust` allows it to import a class that the output names, which is needed for someone else's.
    """
    from .choose import rank_configurations
    from .extract import extract_classifier

    output = Output(out)  # Opened anew, since the job may have grown.
    listed = {
        name: value if value is None or isinstance(value, list | tuple) else [value]
        for name, value in without_numpy(filters).items()
    }
    ranked = rank_configurations(output, listed, metric)
    confidence, notes = ranked.confidence(output, min_accuracy)
    return Classifier(extract_classifier(output, ranked.best, [*ranked.notes(), *notes], confidence, trust))
