"""Reads Parquet and Arrow files without pandas or `datasets`, which take seconds to import."""

import json
from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from ...core.errors import UserError
from ..table import TextTable, cell_text


def read_arrow(paths: Sequence[Path]) -> TextTable:
    """Reads a data set's files into one table."""
    try:
        whole = pa.concat_tables(map(_read_part, paths), promote_options="permissive")
        while any(pa.types.is_struct(field.type) for field in whole.schema):
            whole = whole.flatten()
        columns = [_cells(column) for column in whole.columns]
    except (pa.ArrowException, OSError, ValueError) as error:
        origin = paths[0] if len(paths) == 1 else paths[0].parent
        raise UserError(f"{origin} is damaged or cut short ({error}). Save or copy it again.") from None
    table = TextTable(whole.column_names, columns, range(whole.num_rows), "row")
    table.metadata["format"] = "parquet" if _magic(paths[0]).startswith(b"PAR1") else "arrow"
    for name, classes in _class_names(whole.schema).items():
        if name in table.names:
            table.classes[table.names.index(name)] = {str(i): word for i, word in enumerate(classes)}
    return table


def _magic(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(6)


def _read_part(path: Path) -> pa.Table:
    magic = _magic(path)
    with path.open("rb") as file:
        if magic.startswith(b"PAR1") or path.suffix.lower() == ".parquet":
            return pq.ParquetFile(file).read(use_threads=False)
        return (pa.ipc.open_file if magic == b"ARROW1" else pa.ipc.open_stream)(file).read_all()


def _cells(column: pa.ChunkedArray) -> list[str]:
    kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    if pa.types.is_nested(kind) or pa.types.is_temporal(kind):
        return [""] * len(column)  # embeddings, token lists and times are neither a text nor a label
    if pa.types.is_binary(kind) or pa.types.is_large_binary(kind):
        try:
            return [(value or b"").decode() for value in column.to_pylist()]
        except UnicodeDecodeError:
            return [""] * len(column)
    return [cell_text(value) for value in column.to_pylist()]


def _class_names(schema: pa.Schema) -> dict[str, list[str]]:
    """Returns the names of each ClassLabel column, which `datasets` stores in the schema."""
    try:
        features = json.loads((schema.metadata or {})[b"huggingface"])["info"]["features"]
        return {name: [str(n) for n in kind["names"]] for name, kind in features.items() if "names" in kind}
    except (KeyError, TypeError, ValueError, AttributeError):
        return {}
