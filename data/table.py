"""The table that every reader returns: columns of text, and a record of how they were read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from .messages import listed, quote

MAX_FILE_BYTES = 2 << 30
MAX_TEXT_CHARACTERS = 1_000_000


@dataclass
class TextTable:
    names: list[str]
    """One for each column; empty where the file gives none."""
    columns: list[list[str]]
    """Every cell as text, so that `NA` and `007` stay what they are. A missing cell is empty."""
    places: Sequence[int | str]
    """Each row's line number, row number or file name, for messages."""
    unit: str
    """What `places` counts: line, row, record or file."""
    metadata: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    classes: dict[int, Mapping[str, str | None]] = field(default_factory=dict)
    """By column, the class name of each value, in the data set's own order. `None` drops the class."""

    def __len__(self) -> int:
        return len(self.places)

    def where(self, rows: Sequence[int], limit: int = 10) -> str:
        """Says where a user finds these rows, as in `lines 3, 7`."""
        return f"{self.unit}{'s' * (len(rows) > 1)} {listed((self.places[row] for row in rows), limit)}"

    def key(self, column: int) -> str | int:
        """Returns what a job writes for this column: its name if that is unique, else its position."""
        name = self.names[column]
        return name if name and self.names.count(name) == 1 else column + 1

    def heading(self, column: int) -> str:
        key = self.key(column)
        return quote(key) if isinstance(key, str) else f"column {key}"

    def headings(self, columns: Sequence[int] | None = None) -> str:
        return listed(map(self.heading, range(len(self.names)) if columns is None else columns), 20)

    def select_rows(self, rows: Sequence[int]) -> "TextTable":
        columns = [[cells[row] for row in rows] for cells in self.columns]
        return replace(self, columns=columns, places=[self.places[row] for row in rows])


def cell_text(value: object) -> str:
    """Converts a typed cell to the text that a CSV file would hold."""
    if isinstance(value, str):
        return value
    if value is None or value != value:
        return ""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)
