"""What is asked of a method, what it gives back, and how far that is from the original."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from rapidfuzz.distance import Levenshtein

from ..core.hashing import derived_seed, digest
from ..core.records import Example
from ..core.task import Task
from ..core.text import without_break_tags

_INCIDENTAL = re.compile(r"[\s.,;!?\"'`*\u2018\u2019\u201c\u201d\u2026]+")


@dataclass(frozen=True)
class Assignment:
    """An example, and the label that its counterfactual should have."""

    example: Example
    target: str

    @cached_property
    def key(self) -> str:
        """By content, so that another sample or a reordered file reuses what is stored."""
        return digest(self.example.fields, self.example.label, self.target)

    def try_key(self, number: int) -> str:
        return f"{self.key}-{number}"

    def fields_with(self, text: str, task: Task) -> tuple[str, ...]:
        return tuple(text if i == task.edit_index else old for i, old in enumerate(self.example.fields))


@dataclass(frozen=True, slots=True)
class Attempt:
    """One attempt at an edit. No threshold and no judge has a part in it."""

    text: str | None = None
    """The edited field."""
    fault: str | None = None
    rationale: str | None = None
    label: str | None = None
    """What the model predicted for its own edit."""
    reply: str = ""
    tokens: int = 0
    distance: float | None = None


def assign(chosen: Sequence[Example], whole: Sequence[Example], task: Task, seed: int) -> list[Assignment]:
    """A label's examples get each other label in turn. Turns go over `whole`, so `sample` changes none."""
    others = {label: [other for other in task.labels if other != label] for label in task.labels}
    turns: dict[str, int] = defaultdict(int)
    if len(task.labels) > 2:
        taken = {label: derived_seed(seed, label) for label in task.labels}
        for example in sorted(whole, key=lambda example: digest(seed, example.id)):
            turns[example.id] = taken[example.label] % len(others[example.label])
            taken[example.label] += 1
    return [Assignment(example, others[example.label][turns[example.id]]) for example in chosen]


def words(text: str) -> list[str]:
    return without_break_tags(text).split()


def distance(original: str, edited: str) -> float:
    """Word edit distance over the original's length."""
    before = words(original)
    return Levenshtein.distance(before, words(edited)) / max(1, len(before))


def _essence(text: str) -> str:
    return _INCIDENTAL.sub("", without_break_tags(text)).casefold()


def is_unchanged(original: str, edited: str) -> bool:
    """True too where only case, spacing, tags or punctuation differ."""
    return _essence(original) == _essence(edited)


def only_adds(original: str, edited: str) -> bool:
    """The whole original stands in the edit, as when a verdict is appended to it."""
    return _essence(original) in _essence(edited)
