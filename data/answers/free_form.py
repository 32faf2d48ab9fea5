"""Reads each row's right answers."""

import json
import re
from typing import Any

from ...core.errors import UserError
from ...core.formatting import counted
from ...core.text import without_typography
from ...tasks.task import Task
from ..messages import quote
from ..questions import Question
from ..spec import DataSpec
from ..table import TextTable
from .columns import AnswerColumns
from .nested import cell_values, texts_in

_WITHOUT_LISTS = ("csv", "tsv", "xlsx")
_LIST_OF_TEXTS = re.compile(r"""\s*(\[\s*(\]\s*$|['"{])|\{\s*['"])""")


def read_answers(
    table: TextTable, columns: AnswerColumns, task: Task, spec: DataSpec
) -> list[dict[str, Any] | str]:
    """Returns each row's `answers` and its `label`, which is the first of them, or the reason to skip it."""
    if spec.labels is not None:
        raise UserError(f"A {task.type} task has no labels to map. Remove `labels` from {spec.name}.")
    values = cell_values(table, columns.label, spelt_out=False)
    if table.metadata.get("format") in _WITHOUT_LISTS:
        # `[1, 2]` and `{"x": 1}` may well be what the model should write.
        parsed = cell_values(table, columns.label)
        values = [
            new if not isinstance(old, str) or (_LIST_OF_TEXTS.match(old) and _holds_answers(new)) else old
            for old, new in zip(values, parsed, strict=True)
        ]
        _note_broken_lists(table, parsed)
    if names := table.classes.get(columns.label[0]):
        values = [names.get(value) for value in values]
    rows = [tuple(dict.fromkeys(filter(None, map(str.strip, texts_in(value))))) for value in values]
    unanswerable = [row for row, value in enumerate(values) if not rows[row] and _is_empty_list(value)]
    if spec.no_answer:
        # Where some rows say so with an empty list, an empty cell is only unfinished.
        for row in unanswerable or [row for row, value in enumerate(values) if value == ""]:
            rows[row] = (spec.no_answer,)
    elif unanswerable and spec.no_answer is None and any(rows):
        raise Question(
            f"{spec.name} has {counted(len(unanswerable), 'question')} with an empty list of answers "
            f"({table.where(unanswerable, 3)}). Name the right reply to those with `no_answer`, or set "
            "`no_answer: false` to leave them out.",
            [{"no_answer": "unanswerable"}],
        )
    _check_stops(table, {row: answers[0] for row, answers in enumerate(rows) if answers}, task, spec)
    reason = "no answer" if spec.no_answer is False else "missing label"
    return [{"label": answers[0], "answers": answers} if answers else reason for answers in rows]


def _is_empty_list(value: Any) -> bool:
    return value == [] or (isinstance(value, dict) and [] in value.values())


def _holds_answers(value: Any) -> bool:
    return not isinstance(value, dict) or bool(texts_in(value)) or [] in value.values()


def _note_broken_lists(table: TextTable, parsed: list[Any]) -> None:
    """Notes the cells that look like a list of texts and are none, as after an editor curled their quotes."""
    texts = ((row, without_typography(value)) for row, value in enumerate(parsed) if isinstance(value, str))
    if rows := [row for row, text in texts if _LIST_OF_TEXTS.match(text)]:
        table.notes.append(
            f"Took {quote(parsed[rows[0]])} as one answer, since it is no valid list "
            f'({table.where(rows, 3)}). Write several answers as ["one", "two"], with straight quotes and '
            "ordinary spaces."
        )


def _check_stops(table: TextTable, answers: dict[int, str], task: Task, spec: DataSpec) -> None:
    """Refuses a stop string that would cut most right answers short, and notes one that cuts a few."""
    following = (task.separator, task.template.partition("{")[0].strip())
    safe = [stop for stop in following if stop and not any(stop in answer for answer in answers.values())]
    example = f", such as {json.dumps(safe[0], ensure_ascii=False)}" if safe else ""
    for stop in task.kind.stops:
        if rows := [row for row, answer in answers.items() if stop in answer]:
            problem = (
                f"Replies stop at {quote(stop)}, which stands inside {counted(len(rows), 'answer')} "
                f"of {spec.title} ({table.where(rows, 3)}). Set the task's `stop` to what follows an answer"
                f"{example}."
            )
            if len(rows) > len(answers) / 2:
                raise UserError(problem)
            table.notes.append(problem)
