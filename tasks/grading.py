"""Compares a written answer with the right ones."""

from collections import Counter
from collections.abc import Sequence

import pyarrow as pa

from ..core.hashing import digest
from ..core.text import split_words
from .keys import GRADING_KEYS, TaskKeys
from .values import value_of

GRADING_VERSION = 3
"""Raise it when the same stored rows would get other grades."""


def grading_key(task: TaskKeys) -> str:
    return digest(GRADING_VERSION, [getattr(task, key) for key in GRADING_KEYS])


def grade(prediction: str | None, answers: Sequence[str], strict: bool = False) -> tuple[bool, float]:
    """Returns whether the prediction matches some answer exactly, and its best token F1 with any."""
    if prediction is None:
        return False, 0.0
    exact, f1 = zip(*(_compared(prediction, answer, strict) for answer in answers), strict=True)
    return any(exact), max(f1)


def _compared(prediction: str, answer: str, strict: bool) -> tuple[bool, float]:
    if strict:
        return prediction == answer, _token_f1(split_words(prediction), split_words(answer))
    ours, theirs = value_of(prediction), value_of(answer)
    if ours.units and theirs.units and ours.units != theirs.units:  # One that is left out may be understood.
        return False, _token_f1([*ours.terms, *ours.units], [*theirs.terms, *theirs.units])
    return (True, 1.0) if ours.spelling == theirs.spelling else (False, _token_f1(ours.terms, theirs.terms))


def _token_f1(ours: Sequence[str], theirs: Sequence[str]) -> float:
    return 2 * (Counter(ours) & Counter(theirs)).total() / (len(ours) + len(theirs))


def with_columns(table: pa.Table, **columns: Sequence[object]) -> pa.Table:
    for name, values in columns.items():
        table = table.set_column(table.column_names.index(name), name, pa.array(values, table[name].type))
    return table
