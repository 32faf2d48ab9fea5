"""Reads any data set for its texts alone, and keeps its other columns."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

import pyarrow as pa

from ...core.errors import UserError
from ...tasks.task import Task
from ..column_hints import ColumnHints
from ..columns import choose_text_columns, joined_cells
from ..questions import Question
from ..readers.arrow import original_batches
from ..readers.files import read_tables
from ..sources.resolve import local_path, read_table
from ..spec import DataSpec
from ..table import BATCH_ROWS, TextTable
from .batches import Batch

Fields = tuple[str, ...]


class UnlabelledRows:
    """Yields a data set in batches: each row's texts, one for each field, and the rows as they were."""

    def __init__(self, spec: DataSpec, task: Task, usual_columns: Sequence[str] = ()) -> None:
        """`usual_columns` hold the texts if the data has them all, and the entry names none."""
        if spec.sample:
            raise UserError(f"`sample` would leave rows of {spec.name} out. Remove it.")
        self._hints = ColumnHints(spec, [task], to_label=True)
        self._fields = task.fields
        self._usual_columns = tuple(usual_columns)
        self.notes: list[str] = []
        """What to tell the user about guesses."""

    def __iter__(self) -> Iterator[tuple[list[Fields], pa.Table]]:
        keys = None
        try:
            for table, original in chain.from_iterable(map(_batches_of, self._tables())):
                keys = keys or self._choose(table)
                self.notes += [note for note in table.notes if note not in self.notes]
                columns = [_cells(table, key) for key in keys]
                columns = [joined_cells(columns)] if len(columns) > len(self._fields) else columns
                yield list(zip(*columns, strict=True)), original
        except Question as question:
            raise UserError(f"{question}{question.columns}") from None
        except OSError as error:
            raise UserError(f"Cannot read {self._hints.spec.name}: {error.strerror or error}.") from None
        if keys is None:
            raise UserError(f"{self._hints.spec.name} has no rows.")

    def _choose(self, table: TextTable) -> list[str | int]:
        hints = self._hints
        if not hints.spec.text and set(table.names) >= set(self._usual_columns):
            hints = hints.for_entry(hints.spec.model_copy(update={"text": self._usual_columns}))
        return [table.key(column) for column in choose_text_columns(table, self._fields, hints)]

    def _tables(self) -> Iterable[TextTable]:
        spec = self._hints.spec
        path = local_path(spec)
        if path and path.is_file() and not (spec.split or spec.label_file or spec.config or spec.revision):
            return read_tables(path, self._hints, "test", streams=True)
        return [read_table(self._hints, "test")]


def _cells(table: TextTable, key: str | int) -> Sequence[str]:
    """Returns a column by its name or position. A batch of JSON objects may lack a name."""
    if isinstance(key, int):
        return table.columns[key - 1]
    return table.columns[table.names.index(key)] if key in table.names else [""] * len(table)


def _batches_of(table: TextTable) -> Iterator[Batch]:
    if table.records:
        yield Batch.of_records(table, table.records)
    elif table.parts:
        for part, original in original_batches(table, BATCH_ROWS):
            yield Batch(part, original)
    else:
        for start in range(0, len(table), BATCH_ROWS):
            yield Batch.of_text(table.select_rows(range(start, min(start + BATCH_ROWS, len(table)))))
