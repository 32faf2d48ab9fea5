"""Describes a data set and how it is read, for `contrast-icl data`."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean, median
from typing import Any

from ..core.errors import UserError
from ..core.grouping import grouped
from ..core.records import Dataset, Example
from ..core.text import duplicate_key, word_count
from ..tasks.task import BUILT_IN_TASKS, Task
from .advice import advise
from .column_hints import ColumnHints
from .columns import choose_columns, columns_named
from .labels import LabelMismatch, map_labels
from .load import advice_on_type, labelled_dataset, load_dataset, read_dataset
from .questions import Question
from .sources.resolve import read_table
from .spec import DataSpec
from .table import TextTable

_SECOND_FIELDS = {"hypothesis", "sentence2"}


def describe(spec: DataSpec, task: Task | None = None, first: int = 5) -> dict[str, Any]:
    """Returns the description as JSON values.

    Without a task, it takes the built-in one that fits. If none does, the value of `task` is null.
    """
    if task is None:
        try:
            data, task = _load_with_any_task(spec, explain=True)
        except Question as question:
            if advice := advice_on_type(spec, None):
                raise UserError(f"{advice} Then name the job with --task.") from None
            raise UserError(advise(question, spec, lambda other: _load_with_any_task(other)[0])) from None
    else:
        data = load_dataset(spec, task, None)
    examples = data.examples
    counts = Counter(example.label for example in examples)
    labels = task.kind.counted_labels(examples) if task else sorted(counts)
    words = sorted(word_count(example.text) for example in examples)
    built_in = next((name for name in BUILT_IN_TASKS if task == Task.model_validate(name)), None)
    return {
        "name": data.name,
        "task": built_in or (task and task.name),
        "rows": len(examples),
        "labels": {label: counts[label] for label in labels},
        **_counts_per_row(examples),
        "words": {
            "min": words[0],
            "median": median(words),
            "mean": round(fmean(words), 1),
            "p95": words[(len(words) * 95 - 1) // 100],
            "max": words[-1],
        },
        **_duplicates(examples),
        "pairs": len(data.pairs) or None,
        **data.metadata,
        "first_rows": [_row(example, task) for example in examples[:first]],
    }


def _row(example: Example, task: Task | None) -> dict[str, Any]:
    row = {"id": example.id, "text": example.text, "fields": list(example.fields), "label": example.label}
    return row | task.kind.described(example) if task else row


def _counts_per_row(examples: Sequence[Example]) -> dict[str, dict[str, int]]:
    """The fewest and the most options or answers in a row, for the tasks that have them."""
    counts = {name: {len(getattr(example, name)) for example in examples} for name in ("options", "answers")}
    return {name: {"min": min(found), "max": max(found)} for name, found in counts.items() if any(found)}


def _load_with_any_task(spec: DataSpec, explain: bool = False) -> tuple[Dataset, Task | None]:
    """Reads the entry with the built-in task that fits, if any. With `explain`, a note says why none does."""
    sentiment = Task.model_validate("sentiment")
    nli = Task.model_validate("nli")
    hints = ColumnHints(spec, [sentiment, nli])
    table = read_table(hints, None)
    two_fields = _is_nli(table, nli, hints) if spec.text else len(columns_named(table, _SECOND_FIELDS)) == 1
    relations = not spec.text and any(set(nli.labels) <= set(cells[:1000]) for cells in table.columns)
    task = nli if two_fields or relations else sentiment
    try:
        return labelled_dataset(table, task, hints), task
    except LabelMismatch as mismatch:
        if spec.labels is not None:
            raise
        if explain and (advice := advice_on_type(spec, None)):
            table.notes.append(f"{advice} Then name the job with --task.")
        elif explain:
            advice = advise(mismatch, spec, lambda other: read_dataset(other, task, None))
            table.notes.append(f"The labels fit no built-in task. Tried as `sentiment`: {advice}")
    return labelled_dataset(table, task, hints, as_written=True), None


def _is_nli(table: TextTable, nli: Task, hints: ColumnHints) -> bool:
    """Whether the two columns that `text` names are the fields of `nli`, going by the labels."""
    if len(hints.spec.text) != 2:
        return False
    trial = table.copy()
    try:
        map_labels(trial, choose_columns(trial, nli.fields, hints)[1], nli.labels, hints.spec)
    except UserError:
        return False
    return True


def _duplicates(examples: Sequence[Example]) -> dict[str, int]:
    copies = grouped(examples, lambda one: tuple(map(duplicate_key, one.fields + one.options))).values()
    return {
        "duplicates": len(examples) - len(copies),
        "conflicting_duplicates": sum(len({one.label for one in same}) > 1 for same in copies),
    }
