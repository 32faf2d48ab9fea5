"""Finds the columns of the question, the options and the answer: as the job says, else by name."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from ...tasks.task import Task
from ..column_hints import ANSWER_NAMES, OPTION_NAMES, QUESTION_NAMES, ColumnHints, name_key
from ..columns import columns_named, find_column, given_texts, join_columns
from ..questions import Question
from ..table import ListCell, TextTable
from .nested import as_text, cell_values, find_nested, scores_in

_ONE_OPTION = re.compile(r"(|op|opt|option|ans|choice|ending|answer|sol)([a-z]|[0-9]{1,3})")


@dataclass(frozen=True)
class AnswerColumns:
    texts: list[int]
    """One for each field of the task."""
    label: list[int]
    """One, or the parts of a mapping. The same as `options`, if those come with scores."""
    options: list[int]
    """Empty for a free-form task."""
    one_for_each_option: bool
    """Else `options` is one column of lists, or the parts of a mapping."""


def choose_answer_columns(
    table: TextTable, task: Task, hints: ColumnHints, has_options: bool
) -> AnswerColumns:
    """Chooses the columns. Without a header, the fields come first, then any options, and the answer last."""
    spec = hints.spec
    has_header = any(table.names)
    if not (texts := given_texts(table, task.fields, hints)):
        texts = _texts_by_name(table, task.fields) if has_header else list(range(len(task.fields)))
    if not texts or max(texts) >= len(table.names):
        raise _not_found(table, hints, " and ".join(task.fields), "text")

    options = _options(table, hints, texts) if has_options else ([], False)
    taken = [*texts, *options[0]]
    if spec.label is not None:
        label = _named(table, spec.label, hints)
    elif table.label_column is not None:
        label = [table.label_column]
    elif has_header:
        named = columns_named(table, ANSWER_NAMES, taken)
        empty = [column for column in named if not any(map(as_text, table.columns[column]))]
        label = find_nested(table, ANSWER_NAMES, [*taken, *empty]) or find_nested(table, ANSWER_NAMES, taken)
        is_big_bench = any(name_key(table.names[column]) == "targetscores" for column in options[0])
        if (is_big_bench or not label) and not options[1] and _are_scored(table, options[0]):
            label, taken = options[0], texts
    else:
        last = _last_filled(table)
        label = [last] if options[0] or last == len(texts) else []
    if not label or set(label) & set(taken) or (len(label) > 1 and options[0] not in ([], label)):
        raise _not_found(table, hints, "the answer", "label")
    if not has_header and not (spec.text and spec.label):
        table.notes.append(
            f"With no header, took the text from {table.headings(texts)} and the answer from "
            f"{table.headings(label)}. To change that, set `text` and `label`."
        )
    for column in texts:
        cells = table.columns[column]
        table.columns[column] = [as_text(cell) if isinstance(cell, ListCell) else cell for cell in cells]
    return AnswerColumns(
        [join_columns(table, texts)] if len(texts) > len(task.fields) else texts, label, *options
    )


def _are_scored(table: TextTable, options: list[int]) -> bool:
    first = cell_values(table.select_rows(range(min(len(table), 20))), options) if options else []
    return any(map(scores_in, first))


def _last_filled(table: TextTable) -> int:
    """Returns the last column that holds anything. Some programs end each line with a delimiter."""
    return max((index for index, cells in enumerate(table.columns) if any(map(str.strip, cells))), default=0)


def _texts_by_name(table: TextTable, fields: Sequence[str]) -> list[int]:
    found = []
    for field in fields:
        # ARC's own files have `question.stem`, and OpenBookQA has `question_stem`.
        names = [name_key(field), name_key(field) + "stem", *(QUESTION_NAMES if len(fields) == 1 else ())]
        columns = next(filter(None, (columns_named(table, {name}) for name in names)), [])
        if len(columns) != 1:
            return []
        if name_key(field) not in name_key(table.names[columns[0]]):
            table.notes.append(f"Took the text from {table.headings(columns)}. To change that, set `text`.")
        found += columns
    return found


def _options(table: TextTable, hints: ColumnHints, texts: list[int]) -> tuple[list[int], bool]:
    """Returns the options' columns, and whether each holds one option."""
    names = hints.choices
    if not any(table.names) and not (names and all(name.isdecimal() for name in names)):
        between = [column for column in range(_last_filled(table)) if column not in texts]
        if not between:
            raise _not_found(table, hints, "the options", "choices")
        return between, len(between) > 1
    if len(names) > 1:
        return [find_column(table, name, hints) for name in names], True
    if names:
        # The letters or numbers that ARC's labels refer to stand beside the options' texts.
        whole = names[0].removesuffix(".text")
        return find_nested(table, [whole]) or _named(table, names[0], hints), False
    if found := find_nested(table, OPTION_NAMES, texts):
        return found, False
    series: dict[str, dict[str, int]] = {}
    for column, name in enumerate(table.names):
        if column not in texts and (match := _ONE_OPTION.fullmatch(name_key(name))):
            series.setdefault(match[1], {})[match[2].zfill(3)] = column
    complete = [one for one in series.values() if len(one) > 1 and min(one) in ("000", "001", "00a")]
    if len(complete) != 1:
        raise _not_found(table, hints, "the options", "choices")
    return [column for _, column in sorted(complete[0].items())], True


def _named(table: TextTable, name: str, hints: ColumnHints) -> list[int]:
    """Finds the column that a job names, or the parts of the mapping of that name."""
    is_nested = name not in table.names and not name.isdecimal()
    return (is_nested and find_nested(table, [name])) or [find_column(table, name, hints)]


def _not_found(table: TextTable, hints: ColumnHints, what: str, key: str) -> Question:
    example = "[COLUMN, COLUMN]" if key == "choices" else "COLUMN"
    return Question(
        f"Found no column for {what} in {hints.spec.name}; it has {table.headings()}. Name it with `{key}`, "
        f"beside the file's name: {{name: {hints.spec.name}, {key}: {example}}}.",
        [{"header": 0}] if table.metadata.get("header") and not hints.names_in(table.names) else (),
        table,
    )
