"""Writes a file's rows again, as they were, with columns added."""

import csv
import io
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import count
from pathlib import PurePath
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from ...core.errors import UserError
from .batches import holds_json

Writer = Callable[[BinaryIO, pa.Schema, Iterable[pa.Table]], None]


def writer_for(path: PurePath) -> Writer:
    """Returns the writer that a file's ending asks for. Its tables must have the schema that it is given."""
    writers: dict[str, Writer] = {
        ".csv": partial(_write_delimited, ","),
        ".tsv": partial(_write_delimited, "\t"),
        ".jsonl": _write_json_lines,
        ".parquet": _write_parquet,
    }
    if path.suffix.lower() not in writers:
        raise UserError(f"Cannot tell how to write {path}. End its name in one of {', '.join(writers)}.")
    return writers[path.suffix.lower()]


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
    writer.writerow(_named(schema.names))
    for table in tables:
        writer.writerows(zip(*map(_as_cells, schema, table.columns), strict=True))
    text.detach()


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
