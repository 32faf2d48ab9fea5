"""Grades a free-form reply: finds the answer in it, and compares that with the right ones."""

import re
import string
from collections import Counter
from collections.abc import Sequence
from decimal import Decimal

import pyarrow as pa

from ..core.task import Task
from ..core.text import split_words, without_typography

GRADING_VERSION = 2
"""Raise it when the same replies would get other grades."""
GRADING_KEYS = ("pattern", "strict")
"""The task's keys that change only the grades, so that changing them has no reply written again."""
_PUNCTUATION = str.maketrans("", "", string.punctuation)
_ARTICLE = re.compile(r"\b(?:a|an|the)\b")
_DIGITS = r"(?:[0-9]{1,3}(?:,[0-9]{3})+|[0-9]+)(?:\.[0-9]+)?|\.[0-9]+"
_NUMBER = re.compile(rf"([-+]?)[$€£]?((?:{_DIGITS})(?:[eE][-+][0-9]{{1,3}})?)%?[.,]?")


def graded(table: pa.Table, task: Task) -> pa.Table:
    """Adds `prediction`, `exact_match` and `f1` to stored replies, and extracts their `answers` too."""
    predictions = [task.extract(reply or "") for reply in table["reply"].to_pylist()]
    answers = [task.right_answers(written) for written in table["answers"].to_pylist()]
    grades = [grade(*pair, task.strict) for pair in zip(predictions, answers, strict=True)]
    for name, values in (("label", [right[0] for right in answers]), ("answers", answers)):
        table = table.set_column(table.column_names.index(name), name, pa.array(values, table[name].type))
    place = table.column_names.index("label") + 1
    table = table.add_column(place, "prediction", pa.array(predictions, pa.string()))
    table = table.add_column(place + 1, "exact_match", pa.array([exact for exact, _ in grades], pa.bool_()))
    return table.add_column(place + 2, "f1", pa.array([f1 for _, f1 in grades], pa.float64()))


def grade(prediction: str | None, answers: Sequence[str], strict: bool = False) -> tuple[bool, float]:
    """Returns whether the prediction matches some answer exactly, and its best token F1 with any."""
    if prediction is None:
        return False, 0.0
    pairs = [_comparable(prediction, answer, strict) for answer in answers]
    return any(ours == theirs for ours, theirs in pairs), max(_token_f1(*pair) for pair in pairs)


def _comparable(prediction: str, answer: str, strict: bool) -> tuple[str, str]:
    """Returns the two as they are compared: normalised as by SQuAD's script (Rajpurkar et al., 2016).

    That would take -5 for 5 and 1.5 for 15, and leave nothing of `A` or `?`, so those are kept from it.
    """
    if strict:
        return prediction, answer
    prediction, answer = (without_typography(text).strip() or text for text in (prediction, answer))
    ours, theirs = _number(prediction), _number(answer)
    if ours is not None and theirs is not None:
        return str(theirs if ours == theirs else ours), str(theirs)
    for normalise in (_without_articles, _without_punctuation):
        if normalise(answer):
            return normalise(prediction), normalise(answer)
    return prediction, answer


def _without_punctuation(text: str) -> str:
    return " ".join(text.lower().translate(_PUNCTUATION).split())


def _without_articles(text: str) -> str:
    return " ".join(_ARTICLE.sub(" ", _without_punctuation(text)).split())


def _number(text: str) -> Decimal | None:
    found = _NUMBER.fullmatch(text)
    return Decimal(found[1] + found[2].replace(",", "")) if found else None


def _token_f1(prediction: str, answer: str) -> float:
    ours, theirs = Counter(split_words(prediction)), Counter(split_words(answer))
    return 2 * (ours & theirs).total() / (ours.total() + theirs.total())
