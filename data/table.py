"""What every reader gives: columns of text, and a record of how they were read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from .messages import listed, shown

MAX_FILE_BYTES = 2 << 30
MAX_TEXT_CHARACTERS = 1_000_000


@dataclass
class TextTable:
    names: list[str]
    """One for each column; empty where the file gives none."""
    columns: list[list[str]]
    """Every cell as text, so that `NA` and `007` stay what they are. A missing cell is empty."""
    places: Sequence[int | str]
    """Where a user finds each row, in `unit`s."""
    unit: str
    metadata: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    classes: dict[int, Mapping[str, str | None]] = field(default_factory=dict)
    """What the data set itself says that a column's values mean, in its own order; `None` is left out."""

    def __len__(self) -> int:
        return len(self.places)

    def where(self, rows: Sequence[int], limit: int = 10) -> str:
        return f"{self.unit}{'s' * (len(rows) > 1)} {listed((self.places[row] for row in rows), limit)}"

    def key(self, column: int) -> str | int:
        """What a job writes to mean this column."""
        name = self.names[column]
        return name if name and self.names.count(name) == 1 else column + 1

    def heading(self, column: int) -> str:
        key = self.key(column)
        return shown(key) if isinstance(key, str) else f"column {key}"

    def headings(self, columns: Sequence[int] | None = None) -> str:
        return listed(map(self.heading, range(len(self.names)) if columns is None else columns), 20)

    def only(self, rows: Sequence[int]) -> "TextTable":
        columns = [[cells[row] for row in rows] for cells in self.columns]
        return replace(self, columns=columns, places=[self.places[row] for row in rows])


def cell_text(value: object) -> str:
    """A typed cell as a text file would hold it."""
    if isinstance(value, str):
        return value
    if value is None or value != value:
        return ""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)
