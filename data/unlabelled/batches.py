"""A batch of a file's rows, in two forms: as text to choose columns from, and as the file had them."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from ..readers.json_files import JsonNumber
from ..table import TextTable

_JSON = {b"holds": b"json"}


class Batch(NamedTuple):
    table: TextTable
    original: pa.Table

    @classmethod
    def of_text(cls, table: TextTable) -> "Batch":
        """A batch whose cells were text in the file too."""
        return cls(table, pa.table([pa.array(cells, pa.string()) for cells in table.columns], table.names))

    @classmethod
    def of_records(cls, table: TextTable, records: Sequence[Mapping[str, Any]]) -> "Batch":
        """A batch of JSON objects. Each key is a column of JSON texts, so that no value changes its type."""
        keys = list(dict.fromkeys(key for record in records for key in record))
        columns = [[_json_text(row[key]) if key in row else None for row in records] for key in keys]
        fields = [pa.field(key.encode(errors="replace").decode(), pa.string(), True, _JSON) for key in keys]
        return cls(table, pa.table(columns, schema=pa.schema(fields)))


def holds_json(field: pa.Field) -> bool:
    return field.metadata == _JSON


def _json_text(value: Any) -> str:
    """As `json.dumps`, with each number as it was written."""
    if isinstance(value, JsonNumber):
        return str(value)
    if isinstance(value, list):
        return f"[{', '.join(map(_json_text, value))}]"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_json_text(key)}: {_json_text(item)}" for key, item in value.items()) + "}"
    # Half a character has no UTF-8, and goes back to its escape.
    return json.dumps(value, ensure_ascii=False).encode(errors="backslashreplace").decode()
