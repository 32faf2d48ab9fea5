"""Loads the examples that a job's entry names."""

from collections import defaultdict
from dataclasses import replace

from ..core.errors import UserError
from ..core.records import Dataset, Example
from ..core.task import Task
from .advice import with_advice
from .answers.columns import choose_answer_columns
from .answers.free_form import read_answers
from .answers.multiple_choice import read_choices
from .column_hints import ColumnHints
from .columns import choose_columns
from .examples import SkippedRows, id_prefix, make_examples, make_metadata, refuse_long_texts
from .halves import find_halves, named_pair_columns
from .labels import labels_as_written, map_labels
from .sampling import sample_examples
from .sources.resolve import read_table
from .spec import DataSpec
from .table import TextTable


@with_advice
def load_dataset(spec: DataSpec, task: Task, default_split: str | None = "train") -> Dataset:
    """Loads the entry's examples, or its sample. `metadata["notes"]` holds what to tell the user.

    `default_split` is `test` for a target, which takes both halves of any pairs.
    """
    return read_dataset(spec, task, default_split)


def read_dataset(spec: DataSpec, task: Task, default_split: str | None) -> Dataset:
    """Does the work of `load_dataset`, and raises each `Question` without advice."""
    hints = ColumnHints(spec, [task])
    if spec.choices and task.type != "multiple-choice":
        raise UserError(f"`choices` is for a task of `type: multiple-choice`. Remove it from {spec.name}.")
    if spec.halves and task.type != "classification":
        raise UserError(f"`halves` is for pairs, which need a task with labels. Remove it from {spec.name}.")
    table = read_table(hints, default_split)
    if task.type != "classification":
        return _dataset_with_answers(table, task, hints)
    return labelled_dataset(table, task, hints, is_target=default_split == "test")


def _dataset_with_answers(table: TextTable, task: Task, hints: ColumnHints) -> Dataset:
    """Makes the examples of a multiple-choice or free-form task."""
    spec = hints.spec
    columns = choose_answer_columns(table, task, hints)
    refuse_long_texts(table, [*columns.texts, *columns.options, *columns.label], spec)
    if columns.options:
        outcomes = read_choices(table, columns, spec)
        table.metadata["option_columns"] = [table.key(column) for column in columns.options]
    else:
        outcomes = read_answers(table, columns, task, spec)
    skipped: SkippedRows = defaultdict(list)
    examples = []
    prefix = id_prefix(table, spec)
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


def labelled_dataset(
    table: TextTable, task: Task, hints: ColumnHints, *, is_target: bool = False, as_written: bool = False
) -> Dataset:
    """Makes the examples of a classification task. With `as_written`, the labels need not be the task's."""
    spec = hints.spec
    table = table.copy()
    as_read = table.copy()
    texts, label = choose_columns(table, task.fields, hints, named_pair_columns(table, hints))
    words = (
        labels_as_written(table, label, spec) if as_written else map_labels(table, label, task.labels, spec)
    )
    skipped: SkippedRows = defaultdict(list)
    by_row = make_examples(table, texts, table.columns[label], words, spec, skipped)
    halves = find_halves(as_read, task, hints, by_row, [*texts, label], is_target)
    metadata = make_metadata(table, texts, label, skipped, len(halves.examples), spec)
    metadata["notes"] += halves.notes
    if len({example.label for example in halves.examples}) == 1 < len(halves.examples):
        metadata["notes"].append(f"Every row has the label {halves.examples[0].label}.")
    whole = Dataset(spec.title, halves.examples, metadata, halves.pairs)
    return replace(whole, examples=tuple(sample_examples(whole.examples, spec.sample, whole.pair_ids)))
