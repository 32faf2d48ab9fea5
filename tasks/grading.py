"""Grades what a model said when a cell is published, so that other rules need no model."""

from collections import Counter
from collections.abc import Mapping, Sequence

import pyarrow as pa

from ..core.engine import Reply
from ..core.records import Example, option_index
from ..core.replies.reader import read_reply
from ..core.text import split_words
from .task import Task
from .values import value_of

GRADING_VERSION = 3
"""Raise it when the same replies would get other grades."""
GRADING_KEYS = ("pattern", "strict")
"""The task's keys that change only the grades, so that changing them has no reply written again."""


def graded(table: pa.Table, task: Task) -> pa.Table:
    """Adds `prediction`, `exact_match` and `f1` to stored replies, and extracts their `answers` too."""
    # A reply that an earlier release stored may still hold reasoning, in tags that it did not know.
    readings = [read_reply(Reply(reply or "", "stop")) for reply in table["reply"].to_pylist()]
    stored = zip(table["reasoning"].to_pylist(), readings, strict=True)
    predictions = [_prediction(reading.answer, task) for reading in readings]
    answers = [task.right_answers(written) for written in table["answers"].to_pylist()]
    grades = [grade(*pair, task.strict) for pair in zip(predictions, answers, strict=True)]
    table = _replaced(
        table,
        label=[right[0] for right in answers],
        answers=answers,
        reply=[reading.answer for reading in readings],
        reasoning=[(before or "") + reading.reasoning or None for before, reading in stored],
    )
    place = table.column_names.index("label") + 1
    table = table.add_column(place, "prediction", pa.array(predictions, pa.string()))
    table = table.add_column(place + 1, "exact_match", pa.array([exact for exact, _ in grades], pa.bool_()))
    return table.add_column(place + 2, "f1", pa.array([f1 for _, f1 in grades], pa.float64()))


def grade(prediction: str | None, answers: Sequence[str], strict: bool = False) -> tuple[bool, float]:
    """Returns whether the prediction matches some answer exactly, and its best token F1 with any."""
    if prediction is None:
        return False, 0.0
    exact, f1 = zip(*(_compared(prediction, answer, strict) for answer in answers), strict=True)
    return any(exact), max(f1)


def repeats_its_answer(question: Example) -> bool:
    """Whether another option has the text of the right one."""
    return bool(question.options) and question.options.count(_option(question, question.label)) > 1


def with_equal_options_right(table: pa.Table, questions: Mapping[str, Example]) -> pa.Table:
    """Gives the right option's letter to each prediction that has that option's text."""
    asked = [questions[example_id] for example_id in table["example_id"].to_pylist()]

    def credited(letter: str | None, question: Example) -> str | None:
        is_right = letter and _option(question, letter) == _option(question, question.label)
        return question.label if is_right else letter

    names = ("prediction", "prediction_length")
    return _replaced(table, **{name: list(map(credited, table[name].to_pylist(), asked)) for name in names})


def _prediction(reply: str, task: Task) -> str | None:
    """A base model that skips its answer goes on to the next example, which is no answer either."""
    opening = task.template.partition("{")[0].strip()
    skips = opening and reply.lstrip(" ").startswith("\n") and reply.lstrip().startswith(opening)
    return None if skips else task.extract(reply)


def _compared(prediction: str, answer: str, strict: bool) -> tuple[bool, float]:
    if strict:
        return prediction == answer, _token_f1(split_words(prediction), split_words(answer))
    ours, theirs = value_of(prediction), value_of(answer)
    if ours.units and theirs.units and ours.units != theirs.units:  # One that is left out may be understood.
        return False, _token_f1([*ours.terms, *ours.units], [*theirs.terms, *theirs.units])
    return (True, 1.0) if ours.spelling == theirs.spelling else (False, _token_f1(ours.terms, theirs.terms))


def _token_f1(ours: Sequence[str], theirs: Sequence[str]) -> float:
    return 2 * (Counter(ours) & Counter(theirs)).total() / (len(ours) + len(theirs))


def _option(question: Example, letter: str) -> str:
    return question.options[option_index(letter)]


def _replaced(table: pa.Table, **columns: Sequence[object]) -> pa.Table:
    for name, values in columns.items():
        table = table.set_column(table.column_names.index(name), name, pa.array(values, table[name].type))
    return table
