"""Reads any data set for its texts alone, and keeps its other columns."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa

from ...core.errors import UserError
from ...core.task import Task
from ..column_hints import ColumnHints
from ..columns import choose_text_columns, joined_cells
from ..questions import Question
from ..readers import json_files
from ..readers.arrow import original_batches
from ..readers.files import binary_format, is_json
from ..sources.resolve import local_path, read_table
from ..spec import DataSpec
from ..table import TextTable
from .batches import BATCH_ROWS, Batch, in_batches
from .delimited import delimited_batches
from .text_stream import TextStream, open_text

Fields = tuple[str, ...]


class UnlabelledRows:
    """Yields a data set in batches: each row's texts, one for each field, and the rows as they were."""

    def __init__(self, spec: DataSpec, task: Task, usual_columns: Sequence[str] = ()) -> None:
        """`usual_columns` hold the texts if the data has them all, and the entry names none."""
        if spec.sample:
            raise UserError(f"`sample` would leave rows of {spec.name} out. Remove it.")
        self._hints = ColumnHints(spec, [task])
        self._fields = task.fields
        self._usual_columns = tuple(usual_columns)
        self.notes: list[str] = []
        """What to tell the user about guesses."""

    def __iter__(self) -> Iterator[tuple[list[Fields], pa.Table]]:
        keys = None
        try:
            for table, original in self._batches():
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

    def _batches(self) -> Iterator[Batch]:
        hints = self._hints
        spec = hints.spec
        path = local_path(spec)
        needs_whole = spec.pattern or spec.split or spec.label_file or spec.config or spec.revision
        if not path or not path.is_file() or needs_whole or binary_format(path, spec):
            return _batches_of(read_table(hints, "test"))
        stream = open_text(path, spec)
        self.notes = stream.head.notes  # Reading the head adds to them.
        if is_json(path, stream.head, spec):
            return _json_batches(stream, hints, path)
        return delimited_batches(stream, hints, path)


def _cells(table: TextTable, key: str | int) -> Sequence[str]:
    """Returns a column by its name or position. A batch of JSON objects may lack a name."""
    if isinstance(key, int):
        return table.columns[key - 1]
    return table.columns[table.names.index(key)] if key in table.names else [""] * len(table)


def _batches_of(table: TextTable) -> Iterator[Batch]:
    if table.parts:
        for part, original in original_batches(table, BATCH_ROWS):
            yield Batch(part, original)
    else:
        for start in range(0, len(table), BATCH_ROWS):
            yield Batch.of_text(table.select_rows(range(start, min(start + BATCH_ROWS, len(table)))))


def _json_batches(stream: TextStream, hints: ColumnHints, path: Path) -> Iterator[Batch]:
    origin = str(path)
    with json_files.refusing_depth(origin):
        if json_files.is_one_value_a_line(stream.head):
            batches = in_batches(stream.filled_lines(), lambda line: len(line[1]))
            parsed = ([(n, json_files.parse(line, origin, n)) for n, line in batch] for batch in batches)
            yield from _record_batches(parsed, hints, origin, "line")
        else:
            whole = json_files.parse("".join(stream.lines()), origin, 1)
            records = json_files.document_records(whole, hints, origin, "test")[0]
            yield from _record_batches(
                in_batches(enumerate(records, 1), lambda _: 0), hints, origin, "record"
            )


def _record_batches(
    batches: Iterable[list[tuple[int, Any]]], hints: ColumnHints, origin: str, unit: str
) -> Iterator[Batch]:
    batches = iter(batches)
    for batch in batches:
        if isinstance(batch[0][1], list):  # Rows as arrays, under a header that only the first batch has.
            rows = chain(batch, chain.from_iterable(batches))
            table = json_files.table_from_records(rows, hints, origin, unit)
            json_files.replace_half_characters(table)
            yield from _batches_of(table)
            return
        # A plain list of texts.
        batch = [
            (place, {"text": row} if row is None or isinstance(row, str) else row) for place, row in batch
        ]
        table = json_files.table_from_records(batch, hints, origin, unit)
        json_files.replace_half_characters(table)
        yield Batch.of_records(table, [record for _, record in batch])
