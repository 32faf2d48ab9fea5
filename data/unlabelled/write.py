"""Writes a file's rows again, as they were, with columns added."""

import csv
import io
import json
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import date
from decimal import Decimal
from functools import partial
from itertools import count
from pathlib import PurePath
from typing import Any, BinaryIO, TypeVar

import pyarrow as pa
import pyarrow.parquet as pq

from ...core.errors import UserError
from ...storage.spreadsheet import escape
from .batches import holds_json

T = TypeVar("T")
Writer = Callable[[BinaryIO, pa.Schema, Iterable[pa.Table]], None]
_SIGNED_NUMBER = re.compile(r" *[-+][.,]?\d[\d.,]*([eE][-+]?\d+)?%? *", re.ASCII)
_SHEET_ROWS = 1_048_575
"""Below the header."""
_CELL_CHARACTERS = 32_767
_SHEET_DIGITS = 15
_NOT_IN_XML = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")
"""A workbook spells these as `_x000D_`, and so must spell the `_` of a text that looks like that."""


def writer_for(path: PurePath) -> Writer:
    """Returns the writer that a file's ending asks for. Its tables must have the schema that it is given."""
    writers: dict[str, Writer] = {
        ".csv": partial(_write_delimited, ","),
        ".tsv": partial(_write_delimited, "\t"),
        ".xlsx": _write_workbook,
        ".jsonl": _write_json_lines,
        ".parquet": _write_parquet,
    }
    if path.suffix.lower() not in writers:
        raise UserError(f"Cannot tell how to write {path}. End its name in one of {', '.join(writers)}.")
    return writers[path.suffix.lower()]


def fitting(batches: Iterable[tuple[T, pa.Table]], path: PurePath) -> Iterator[tuple[T, pa.Table]]:
    """Passes the batches on, and refuses the first that a file of this kind would cut."""
    advice = "End the name in .csv, .jsonl or .parquet."
    rows = 0
    for batch in batches:
        table = batch[1]
        if path.suffix.lower() == ".xlsx":
            if rows + len(table) > _SHEET_ROWS:
                raise UserError(f"A workbook holds {_SHEET_ROWS:,} rows, and the data has more. {advice}")
            for row, cells in enumerate(_sheet_rows(table), rows + 1):
                if any(isinstance(cell, str) and len(cell) > _CELL_CHARACTERS for cell in cells):
                    raise UserError(
                        f"A workbook's cell holds {_CELL_CHARACTERS:,} characters, and row {row:,} has a "
                        f"longer text. {advice}"
                    )
        rows += len(table)
        yield batch


def joint_schema(schemas: Sequence[pa.Schema]) -> pa.Schema:
    """Returns a schema with the columns of all batches. Those of JSON files may differ."""
    if all(schema == schemas[0] for schema in schemas):
        return schemas[0]
    try:
        return pa.unify_schemas(schemas, promote_options="permissive")
    except pa.ArrowException as error:
        raise UserError(f"The data's files have different columns ({error}). Name one file.") from None


def conformed(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """Gives a batch the joint schema."""
    if table.schema == schema:
        return table
    names = table.column_names
    columns = [table[field.name] if field.name in names else pa.nulls(len(table)) for field in schema]
    return pa.table(columns, schema.names).cast(schema)


def free_name(name: str, taken: Sequence[str]) -> str:
    """Returns the name, with a number after it if it is taken."""
    numbered = (f"{name}_{number}" for number in count(2))
    return next(other for other in numbered if other not in taken) if name in taken else name


def _write_delimited(delimiter: str, file: BinaryIO, schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
    text = io.TextIOWrapper(file, encoding="utf-8", errors="backslashreplace", newline="")
    writer = csv.writer(text, delimiter=delimiter)
    writer.writerow(map(escape, _named(schema.names)))
    for table in tables:
        columns = [map(_unless_number, cells) for cells in map(_as_cells, schema, table.columns)]
        writer.writerows(zip(*columns, strict=True))
    text.detach()


def _unless_number(value: Any) -> Any:
    """Escapes a formula. In a CSV file `-1.5` is only a text too, but no spreadsheet runs it."""
    escaped = escape(value)
    return value if escaped is value or _SIGNED_NUMBER.fullmatch(value) else escaped


def _write_workbook(file: BinaryIO, schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell

    book = Workbook(write_only=True)
    sheet = book.create_sheet("predictions")

    def cell(value: Any) -> Any:
        if not isinstance(value, str):
            return value
        text = WriteOnlyCell(sheet, value)
        text.data_type = "s"  # Else `=1+1` would be a formula, and `#N/A` an error.
        return text

    sheet.append([cell(_in_sheet(name)) for name in _named(schema.names)])
    for table in tables:
        for row in _sheet_rows(table):
            sheet.append(list(map(cell, row)))
    book.save(file)


def _sheet_rows(table: pa.Table) -> Iterator[tuple[Any, ...]]:
    def values(field: pa.Field, column: pa.ChunkedArray) -> list[Any]:
        cells = _as_cells(field, column)
        if holds_json(field):
            cells = list(map(_typed, column.to_pylist(), cells))
        return list(map(_in_sheet, cells))

    return zip(*map(values, table.schema, table.columns), strict=True)


def _typed(json_text: str | None, plain: Any) -> Any:
    """Gives a JSON number or truth value its type. Any other value stays as `plain` has it."""
    if json_text in ("true", "false"):
        return json_text == "true"
    return json.loads(json_text) if json_text and json_text.lstrip("-")[0].isdigit() else plain


def _in_sheet(value: Any) -> Any:
    """Returns what a cell is to hold. A value that a spreadsheet would round or misread becomes text."""
    if value is None or value != value or value == "":
        return None
    if isinstance(value, float) and math.isfinite(value):
        return value
    if isinstance(value, int | Decimal) and len(Decimal(value).as_tuple().digits) <= _SHEET_DIGITS:
        return value
    if isinstance(value, date) and value.year >= 1900 and not getattr(value, "tzinfo", None):
        return value
    return _NOT_IN_XML.sub(lambda found: f"_x{ord(found[0]):04X}_", str(value))


def _write_json_lines(file: BinaryIO, schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
    keys = [_to_json(name) for name in _distinct(schema.names)]
    for table in tables:
        for row in zip(*map(_as_json, schema, table.columns), strict=True):
            members = (f"{key}: {value}" for key, value in zip(keys, row, strict=True) if value is not None)
            file.write(f"{{{', '.join(members)}}}\n".encode())


def _write_parquet(file: BinaryIO, schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
    names = _distinct(schema.names)
    fields = [field.with_name(name) for field, name in zip(schema, names, strict=True)]
    stored = pa.schema([f.remove_metadata() if holds_json(f) else f for f in fields], schema.metadata)
    with pq.ParquetWriter(file, stored, compression="zstd") as writer:
        for table in tables:
            columns = zip(schema, table.columns, strict=True)
            arrays = [_plain_texts(column) if holds_json(field) else column for field, column in columns]
            writer.write_table(pa.table(arrays, schema=stored))


def _named(names: Sequence[str]) -> list[str]:
    """Numbers the columns of a file that had no header."""
    unnamed = len(names) - len([*filter(None, names)])
    is_index = unnamed == 1 and not names[0]  # As pandas and R write one.
    return [name or ("" if is_index else f"column_{number}") for number, name in enumerate(names, 1)]


def _distinct(names: Sequence[str]) -> list[str]:
    distinct: list[str] = []
    for name in _named(names):
        distinct.append(free_name(name, [*distinct, *names]) if name in distinct else name)
    return distinct


def _as_cells(field: pa.Field, column: pa.ChunkedArray) -> list[Any]:
    if holds_json(field):
        return _plain_texts(column)
    values = column.to_pylist()
    if pa.types.is_nested(field.type):
        return [None if value is None else _to_json(value) for value in values]
    return list(map(_decoded, values)) if "binary" in str(field.type) else values


def _as_json(field: pa.Field, column: pa.ChunkedArray) -> Iterator[str | None]:
    """Yields each value as JSON, or None where the row had no such key."""
    values = column.to_pylist()
    return iter(values) if holds_json(field) else (_to_json(None if v != v else v) for v in values)


def _plain_texts(column: pa.ChunkedArray) -> list[str | None]:
    """Takes the quotes off JSON strings. Numbers, lists and objects stay as they were written."""
    return [
        json.loads(text).encode(errors="backslashreplace").decode()
        if text and text[0] == '"'
        else (None if text == "null" else text)
        for text in column.to_pylist()
    ]


def _to_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=lambda other: str(_decoded(other)))


def _decoded(value: Any) -> Any:
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else value
