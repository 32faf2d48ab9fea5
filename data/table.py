"""The table that every reader returns: columns of text, and a record of how they were read."""

import json
from collections import UserList
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar, cast

from ..core.grouping import batched
from .messages import listed, quote

MAX_FILE_BYTES = 2 << 30
MAX_ROWS = 50_000_000
MAX_TEXT_CHARACTERS = 1_000_000
BATCH_ROWS = 8192
_BATCH_CHARACTERS = 16 << 20
T = TypeVar("T")


class ListCell(str):
    """A typed file's list or mapping, written as JSON. Its class tells it from a text that looks alike."""

    __slots__ = ()

    @classmethod
    def of(cls, items: list[Any] | dict[str, Any]) -> "ListCell":
        return cls(json.dumps(items, ensure_ascii=False, default=str))


class JoinedCell(str):
    """The items of a JSON list, joined. That suits the sentences of a text, but not several labels."""

    __slots__ = ()


class LazyColumn(UserList[str]):
    """A list of cells that is read on first use. Until then, a slice reads only its own rows."""

    def __init__(self, read: Callable[[Sequence[int]], list[str]], length: int) -> None:
        """`read` returns the cells of some rows, which it is given in ascending order."""
        self._read = read
        self._length = length

    @cached_property
    def data(self) -> list[str]:  # pyright: ignore[reportIncompatibleVariableOverride]
        return self._read(range(self._length))

    def __len__(self) -> int:
        return len(self.data) if "data" in vars(self) else self._length

    def __iter__(self) -> Iterator[str]:
        return iter(self.data)

    def __getitem__(self, index: Any) -> Any:
        return self._cells(range(len(self))[index]) if isinstance(index, slice) else self.data[index]

    def select(self, rows: Sequence[int]) -> "LazyColumn":
        return LazyColumn(lambda some: self._cells([rows[i] for i in some]), len(rows))

    def _cells(self, rows: Sequence[int]) -> list[str]:
        if "data" in vars(self):
            return [self.data[row] for row in rows]
        ascending = sorted(set(rows))
        cells = dict(zip(ascending, self._read(ascending), strict=True))
        return [cells[row] for row in rows]


@dataclass
class TextTable:
    names: list[str]
    """One for each column; empty where the file gives none."""
    columns: list[list[str]]
    """Every cell as text, so that `NA` and `007` stay what they are. A missing cell is empty.

    A column may be a `LazyColumn`: to look at every column, take a slice of each.
    """
    places: Sequence[int | str]
    """Each row's line number, row number or file name, for messages."""
    unit: str
    """What `places` counts: line, row, record or file."""
    metadata: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    classes: dict[int, Mapping[str, str | None]] = field(default_factory=dict)
    """By column, the class name of each value, in the data set's own order. `None` drops the class."""
    label_column: int | None = None
    """The labels' column, if they came from a file of their own."""
    lists: dict[int, list[str]] = field(default_factory=dict)
    """By column, the `ListCell`s that an Arrow file has where `columns` is empty. Most tasks ignore them."""
    parts: Sequence[Any] = ()
    """The Parquet or Arrow files that it was read from, whose rows `places` counts."""
    records: Sequence[Mapping[str, Any]] = ()
    """In a batch of a JSON file, the object that each row was made of."""

    def __len__(self) -> int:
        return len(self.places)

    def where(self, rows: Sequence[int], limit: int = 10) -> str:
        """Says where a user finds these rows, as in `lines 3, 7`."""
        unit = f"{self.unit}s" if len(rows) > 1 else self.unit
        return f"{unit} {listed((self.places[row] for row in rows), limit)}"

    def key(self, column: int) -> str | int:
        """Returns what a job writes for this column: its name if that is unique, else its position."""
        name = self.names[column]
        return name if name and self.names.count(name) == 1 else column + 1

    def heading(self, column: int) -> str:
        key = self.key(column)
        return quote(key) if isinstance(key, str) else f"column {key}"

    def headings(self, columns: Sequence[int] | None = None) -> str:
        return listed(map(self.heading, range(len(self.names)) if columns is None else columns), 20)

    def copy(self) -> "TextTable":
        """Returns a table of the same cells, to which columns, notes and metadata can be added."""
        parts = ("names", "columns", "metadata", "notes", "classes")
        return replace(self, **{name: getattr(self, name).copy() for name in parts})

    def select_rows(self, rows: Sequence[int]) -> "TextTable":
        columns = [_select(cells, rows) for cells in self.columns]
        lists = {column: _select(cells, rows) for column, cells in self.lists.items()}
        return replace(self, columns=columns, lists=lists, places=[self.places[row] for row in rows])


def in_batches(items: Iterable[T], characters: Callable[[T], int]) -> Iterator[list[T]]:
    return batched(items, characters, _BATCH_CHARACTERS, BATCH_ROWS)


def _select(cells: Sequence[str], rows: Sequence[int]) -> list[str]:
    if isinstance(cells, LazyColumn):
        return cast(list[str], cells.select(rows))
    return [cells[row] for row in rows]


def cell_text(value: object) -> str:
    """Converts a typed cell to the text that a CSV file would hold."""
    if isinstance(value, str):
        return str(value)  # Without the subclass that a reader may have marked it with.
    if value is None or value != value:
        return ""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)
