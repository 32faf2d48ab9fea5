"""A classifier's file: plain JSON that holds all that its prompts are made from."""

import base64
import json
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, Literal, Self, TypeVar

import numpy as np
import pyarrow as pa
from pydantic import NonNegativeInt, ValidationError, model_validator

from ...core.cell import Cell
from ...core.errors import UserError
from ...core.hashing import digest
from ...core.model import ModelSpec
from ...core.records import Example, Pair, example_key
from ...core.settings import Settings
from ...selectors.choosing.steps import as_pool
from ...storage import legacy
from ...storage.destination import Destination
from ...storage.folder import Folder
from ...tasks.calibrations import OF_LABELS
from ...tasks.presentation import Presentation, Variant
from ...tasks.task import Task
from .. import consent
from ..config.grid import bank_of
from ..config.mistakes import explain_errors
from ..config.overrides import override
from .confidence import Confidence

T = TypeVar("T")
FORMAT = 2
KIND = "contrast-icl classifier"
_CHANGEABLE = ("model", "encoder")


class Demonstration(Settings):
    id: str
    fields: tuple[str, ...]
    label: str


class SharedSelection(Settings):
    """The demonstrations of a selector that makes one choice for all texts."""

    ids: tuple[str, ...]
    ranks: tuple[int, ...]
    exceptions: dict[str, tuple[str, ...]] = {}
    """By `text_key`, what the sweep showed instead where those would have given a text's answer away."""


class Retrieval(Settings):
    """What a selector needs to choose among all the demonstrations, for each text."""

    options: dict[str, Any] = {}
    twins: dict[str, tuple[NonNegativeInt, ...]] = {}
    """By `text_key`, the candidates that a bank knows to be edits of that text, or its original."""
    vectors: str = ""
    """The candidates' embeddings, as little-endian float32 in base64."""


class Calibration(Settings):
    kind: Literal["none", *OF_LABELS] = "none"  # pyright: ignore
    offsets: tuple[float | None, ...] | None = None
    """Subtracted from the labels' log-probabilities. With probes, for the shared demonstrations in full."""
    probes: tuple[tuple[str, ...], ...] = ()
    """The content-free queries, to be scored after any other demonstrations."""


class SavedClassifier(Settings):
    kind: Literal["contrast-icl classifier"] = KIND
    format: int = FORMAT
    notes: tuple[str, ...] = ()
    """How it was chosen, and what its accuracy is worth."""
    cell: Cell
    task: Task
    variant: Variant = Variant()
    text_columns: tuple[str, ...] = ()
    """Those that the job named for its own data."""
    model: ModelSpec
    encoder: ModelSpec | None = None
    scored_with: dict[str, dict[str, Any]] = {}
    """For `model` and `encoder`: the engine, revision, precision and window in the sweep."""
    calibration: Calibration = Calibration()
    confidence: Confidence | None = None
    """None in format 1, and where a server gave no probabilities. The label's probability is used then."""
    shared: SharedSelection | None = None
    retrieval: Retrieval | None = None
    demonstrations: tuple[Demonstration, ...]
    _is_allowed: bool = False
    """Whether the user has consented to it as it was read. It is private, so that no file can set it."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        shared = self.shared
        width = len(self.task.fields)
        if why := self.task.kind.lacks("shared labels"):
            raise ValueError(f"it {why}.")
        if (shared is None) == (self.retrieval is None):
            raise ValueError("it must have either `shared` or `retrieval`.")
        for demo in self.demonstrations:
            if len(demo.fields) != width:
                raise ValueError(f"demonstration {demo.id} must have one text for each field.")
            if demo.label not in self.task.labels:
                labels = ", ".join(self.task.labels)
                raise ValueError(f"demonstration {demo.id} has the label {demo.label!r}, none of {labels}.")
        if len(self.examples) != len(self.demonstrations):
            raise ValueError("two demonstrations have one id.")
        for ids in (shared.ids, *shared.exceptions.values()) if shared else ():
            if shared and (len(ids) != len(shared.ranks) or not self.examples.keys() >= set(ids)):
                raise ValueError("`shared` must list ids of its demonstrations, each with a rank.")
        offsets = self.calibration.offsets
        if offsets is not None and len(offsets) != len(self.task.labels):
            raise ValueError("the calibration must have one offset for each label.")
        if self.confidence and len(self.confidence.shifts) != len(self.task.labels):
            raise ValueError("the confidence must have one shift for each label.")
        if any(len(probe) != width for probe in self.calibration.probes):
            raise ValueError("a probe must have one text for each field.")
        if self.encoder and self.retrieval:
            self._check_vectors()
        self.presentation  # noqa: B018 (it refuses a variant that does not fit the task)
        return self

    def _check_vectors(self) -> None:
        with suppress(ValueError):
            if self.vectors.size:
                return
        raise ValueError("`retrieval.vectors` must hold an embedding for each candidate. Choose it again.")

    @property
    def permissions(self) -> list[consent.Permission]:
        """What using it takes its user's consent for."""
        needed = consent.model_permissions(self.model)
        if self.encoder:
            needed += consent.model_permissions(self.encoder)
        if self.retrieval:
            needed += consent.selector_permissions(self.cell.method, self.retrieval.options)
        return needed

    def check_allowed(self) -> None:
        """Call it before anything that the classifier names is imported, loaded or reached."""
        if not self._is_allowed:
            consent.require(self.permissions, "This classifier", "Classifier.load(path, trust=True)")

    @cached_property
    def examples(self) -> dict[str, Example]:
        return {demo.id: Example(demo.id, demo.fields, demo.label) for demo in self.demonstrations}

    @cached_property
    def pool(self) -> list[Example] | list[Pair]:
        """The candidates of a retrieval."""
        return as_pool(list(self.examples.values()), bank_of(self.cell.method) is not None)

    @cached_property
    def vectors(self) -> np.ndarray:
        content = base64.b64decode(self.retrieval.vectors if self.retrieval else "", validate=True)
        return np.frombuffer(content, "<f4").reshape(len(self.pool), -1)

    @cached_property
    def presentation(self) -> Presentation:
        return Presentation.of(self.task, {self.cell.variant: self.variant}, self.cell)

    @cached_property
    def key(self) -> str:
        """Hashes all that determines what a labeller gives, but for its models."""
        keys = self.model_dump(mode="json", exclude={"notes", "scored_with", "confidence", *_CHANGEABLE})
        keys["format"] = 1  # Format 2 adds only the confidence.
        del keys["cell"]["shortcut"]  # No classifier has one, and earlier releases' keys lack it.
        return digest(keys)

    def with_confidence(self, labelled: pa.Table) -> pa.Table:
        """A labeller's rows as users get them."""
        return self.confidence.applied(labelled, self.task.labels) if self.confidence else labelled


def text_key(example: Example) -> str:
    """Returns a hash that a text shares with its duplicates."""
    return digest(example_key(example))


def for_text(by_key: Mapping[str, T], example: Example, default: T) -> T:
    """Looks a text up by `text_key`."""
    if not by_key:
        return default
    return by_key.get(text_key(example)) or by_key.get(legacy.text_key(example), default)


def encode_vectors(vectors: np.ndarray) -> str:
    return base64.b64encode(vectors.astype("<f4").tobytes()).decode()


def write_classifier(saved: SavedClassifier, path: str | os.PathLike[str], force: bool = False) -> None:
    text = saved.model_dump_json(indent=1, exclude=None if saved.confidence else {"confidence"})
    Destination.of(path, "choose", force).write("", text.encode() + b"\n")


def read_classifier(
    path: str | os.PathLike[str], overrides: Sequence[str] = (), trust: bool = False
) -> SavedClassifier:
    """Reads the file, and applies `key=value` overrides to its models. It runs nothing that they name."""
    name = os.fspath(path)
    advice = "Name a file that `contrast-icl choose` wrote."
    try:
        keys = json.loads(Folder.at(path).read(""))
    except OSError:
        raise UserError(f"There is no file {name} to read. {advice}") from None
    except (ValueError, RecursionError) as error:
        raise UserError(f"{name} is no JSON, or is cut off ({error}). {advice}") from None
    if not isinstance(keys, dict) or keys.get("kind") != KIND:
        raise UserError(f"{name} is no classifier. {advice}")
    if type(keys.get("format")) not in (int, float):
        raise UserError(f"The `format` of {name} must be a number, not {keys.get('format')!r:.60}.")
    if keys["format"] > FORMAT:
        raise UserError(f"{name} has format {keys['format']}, and this release reads {FORMAT}. Upgrade it.")
    as_written = keys
    for assignment in [overrides] if isinstance(overrides, str) else overrides:
        if assignment.partition(".")[0].strip() not in _CHANGEABLE:
            raise UserError(
                f"--set {assignment}: only a key of `model` or `encoder`, such as model.replicas=4."
            )
        keys = override(keys, assignment)
    try:
        saved = SavedClassifier.model_validate(keys)
    except ValidationError as error:
        problems = list(explain_errors(error, "classifier", SavedClassifier))[:10]
        raise UserError("\n  ".join([f"{name} cannot be used:", *problems])) from None
    if trust:
        consent.grant(saved.permissions)
        saved._is_allowed = True
    elif overrides:  # Those are the user's own words, so only what the file says needs consent.
        with suppress(ValidationError):
            saved._is_allowed = not consent.lacking(SavedClassifier.model_validate(as_written).permissions)
    return saved
