"""Loads the examples that a job's entry names."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from ..core.errors import UserError
from ..core.formatting import counted
from ..core.records import Dataset, Example
from ..core.task import Task
from .advice import with_advice
from .answers.columns import choose_answer_columns
from .answers.free_form import read_answers
from .answers.multiple_choice import read_choices
from .column_hints import ColumnHints
from .columns import choose_columns
from .labels import map_labels
from .sampling import sample_examples
from .sources.resolve import read_table
from .spec import DataSpec
from .table import MAX_TEXT_CHARACTERS, TextTable

SkippedRows = dict[str, list[int]]
"""The rows that were left out, by reason."""
_ROWS_RECORDED = 1000


@with_advice
def load_dataset(spec: DataSpec, task: Task, default_split: str | None = "train") -> Dataset:
    """Loads the entry's examples, or its sample. `metadata["notes"]` holds what to tell the user."""
    return read_dataset(spec, task, default_split)


def read_dataset(spec: DataSpec, task: Task, default_split: str | None) -> Dataset:
    """Does the work of `load_dataset`, and raises each `Question` without advice."""
    hints = ColumnHints(spec, [task])
    if spec.choices and task.type != "multiple-choice":
        raise UserError(f"`choices` is for a task of `type: multiple-choice`. Remove it from {spec.name}.")
    table = read_table(hints, default_split)
    if task.type != "classification":
        return _dataset_with_answers(table, task, hints)
    texts, label = choose_columns(table, task.fields, hints)
    return make_dataset(table, texts, label, map_labels(table, label, task.labels, spec), spec)


def _dataset_with_answers(table: TextTable, task: Task, hints: ColumnHints) -> Dataset:
    """Makes the examples of a multiple-choice or free-form task."""
    spec = hints.spec
    columns = choose_answer_columns(table, task, hints)
    _refuse_long_texts(table, [*columns.texts, *columns.options, *columns.label], spec)
    if columns.options:
        outcomes = read_choices(table, columns, spec)
        table.metadata["option_columns"] = [table.key(column) for column in columns.options]
    else:
        outcomes = read_answers(table, columns, task, spec)
    skipped: SkippedRows = defaultdict(list)
    examples = []
    prefix = _id_prefix(table, spec)
    rows = zip(*(table.columns[column] for column in columns.texts), strict=True)
    for row, (fields, outcome) in enumerate(zip(rows, outcomes, strict=True)):
        if not all(text.strip() for text in fields):
            skipped["empty text"].append(row)
        elif isinstance(outcome, str):
            skipped[outcome].append(row)
        else:
            examples.append(Example(f"{prefix}-{row}", fields, **outcome))
    metadata = make_metadata(table, columns.texts, columns.label[0], skipped, len(examples), spec)
    if len(columns.label) > 1:
        metadata["label_column"] = table.names[columns.label[0]].rpartition(".")[0]
    return Dataset(spec.title, tuple(sample_examples(examples, spec.sample)), metadata)


def make_dataset(
    table: TextTable, texts: Sequence[int], label: int, words: Mapping[str, str | None], spec: DataSpec
) -> Dataset:
    skipped: SkippedRows = defaultdict(list)
    examples = list(make_examples(table, texts, table.columns[label], words, spec, skipped).values())
    metadata = make_metadata(table, texts, label, skipped, len(examples), spec)
    if len({example.label for example in examples}) == 1 < len(examples):
        metadata["notes"].append(f"Every row has the label {examples[0].label}.")
    return Dataset(spec.title, tuple(sample_examples(examples, spec.sample)), metadata)


def make_examples(
    table: TextTable,
    texts: Sequence[int],
    labels: Sequence[str],
    words: Mapping[str, str | None],
    spec: DataSpec,
    skipped: SkippedRows,
) -> dict[int, Example]:
    """Makes an example of each usable row, and adds the others to `skipped`."""
    _refuse_long_texts(table, texts, spec)
    prefix = _id_prefix(table, spec)
    rows = zip(*(table.columns[column] for column in texts), strict=True)
    examples = {}
    for row, (fields, cell) in enumerate(zip(rows, labels, strict=True)):
        if not all(text.strip() for text in fields):
            skipped["empty text"].append(row)
        elif cell not in words:
            skipped["missing label"].append(row)
        elif (word := words[cell]) is None:
            skipped["dropped label"].append(row)
        else:
            examples[row] = Example(f"{prefix}-{row}", fields, word)
    return examples


def make_metadata(
    table: TextTable, texts: Sequence[int], label: int, skipped: SkippedRows, usable: int, spec: DataSpec
) -> dict[str, Any]:
    """Records how the table was read, as JSON values. Refuses a table with no usable row."""
    reports = [f"{counted(len(rows), 'row')} ({why}): {table.where(rows)}" for why, rows in skipped.items()]
    if not usable:
        raise UserError(
            f"{spec.name} has no usable rows, with the text from {table.headings(texts)} and the label from "
            f"{table.heading(label)}. Skipped {'; '.join(reports)}. Check the file, or set `text`, `label`."
        )
    notes = [*table.notes, *(f"Skipped {report}." for report in reports)]
    if spec.sample and spec.sample > usable:
        notes.append(f"`sample` is {spec.sample:,}, but there are only {usable:,}; all are used.")
    # Rows that `labels` drops on purpose are no fault of the file, and results do not warn of them.
    faulty = {why: rows for why, rows in skipped.items() if why != "dropped label"}
    return table.metadata | {
        "columns": table.names[:100],
        "text_columns": [table.key(column) for column in texts],
        "label_column": table.key(label),
        "rows_read": len(table),
        "dropped": len(skipped.get("dropped label", ())),
        "skipped": {why: len(rows) for why, rows in faulty.items()},
        "skipped_rows": {
            why: [table.places[row] for row in rows[:_ROWS_RECORDED]] for why, rows in faulty.items()
        },
        "row_unit": table.unit,
        "notes": notes,
    }


def _id_prefix(table: TextTable, spec: DataSpec) -> str:
    """An id is this and the row's number. Skipped rows count, so that repairing one renames no other."""
    return "-".join(filter(None, (spec.title, table.metadata.get("split"))))


def _refuse_long_texts(table: TextTable, texts: Sequence[int], spec: DataSpec) -> None:
    for column in texts:
        cells = table.columns[column]
        if max(map(len, cells)) > MAX_TEXT_CHARACTERS:
            rows = [row for row, cell in enumerate(cells) if len(cell) > MAX_TEXT_CHARACTERS]
            raise UserError(
                f"{spec.name} has a text of {len(cells[rows[0]]):,} characters ({table.where(rows)}); the "
                f"limit is {MAX_TEXT_CHARACTERS:,}. Shorten or remove it, or look there for an open quote."
            )
