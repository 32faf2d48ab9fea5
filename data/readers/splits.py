"""Recognises the names of splits, and chooses one."""

import re
from collections import Counter
from collections.abc import Sequence

from ...core.formatting import counted
from ..column_hints import ColumnHints, name_key
from ..messages import listed, quote, visible
from ..questions import Question
from ..spec import DataSpec
from ..table import TextTable

_HEADINGS = ("split", "datasplit", "set", "subset", "partition", "fold", "dataset")
_SYNONYMS = {
    "dev": "validation",
    "val": "validation",
    "valid": "validation",
    "training": "train",
    "testing": "test",
}
_SPLIT = re.compile(r"(train|training|test|testing|dev|val|valid|validation|eval)(_\w+)?", re.IGNORECASE)


def is_split(name: str) -> bool:
    return bool(_SPLIT.fullmatch(name))


def find_split(available: Sequence[str], wanted: str | None) -> str | None:
    """Finds a split by its name or a synonym, such as `dev`. By default `train`, or else the first."""
    if wanted is None:
        return find_split(available, "train") or next(iter(available), None)
    if wanted in available:
        return wanted
    return next((name for name in available if _key(name) == _key(wanted)), None)


def choose_split(available: Sequence[str], spec: DataSpec, default: str | None) -> str:
    """Returns the job's split or else the default, and refuses one that is not available."""
    wanted = spec.split or default
    if found := find_split(available, wanted):
        return found
    raise Question(
        f"{spec.name} has no split {quote(wanted or 'train')}; it has {listed(map(visible, available))}. "
        "Choose one with `split`.",
        ({"split": name} for name in reversed(available)),
    )


def rows_of_split(table: TextTable, hints: ColumnHints, default: str | None) -> TextTable:
    """Keeps the rows of the job's split, where a column names each row's. Rows to label are all wanted."""
    spec = hints.spec
    if spec.split is None and hints.to_label:
        return table
    keys = [name_key(name) for name in table.names]
    named = [keys.index(key) for key in _HEADINGS if key in keys]
    found = [column for column in named if _holds_splits(table, column, spec)]
    if not found and spec.split is None:
        return table
    if not named:
        raise Question(f"{spec.name} has no splits. Leave `split` out of the job.", [{"split": None}])
    column = (found or named)[0]
    cells = table.columns[column]
    first = {_spelling(cell): cell.strip() for cell in reversed(dict.fromkeys(cells))}
    name_of = {cell: first[_spelling(cell)] for cell in set(cells)}
    counts = Counter(name_of[cell] for cell in cells)
    splits = list(filter(None, counts))
    split = choose_split(splits, spec, default)
    table.metadata |= {"split": split, "splits": splits}
    taken = counts.pop(split)
    if counts:
        others = listed(f"{count:,} {quote(name) if name else 'blank'}" for name, count in counts.items())
        table.notes.append(
            f"Took {counted(taken, 'row')} with {quote(split)} in {table.heading(column)}, "
            f"and left out {counts.total():,}: {others}."
        )
    return table.select_rows([row for row, cell in enumerate(cells) if name_of[cell] == split])


def _holds_splits(table: TextTable, column: int, spec: DataSpec) -> bool:
    """Whether a column divides the rows. A `set` or `subset` may as well be a topic, but `split` is none."""
    values = set(map(_spelling, set(table.columns[column])))
    heading = name_key(table.names[column])
    if len(values) < 2 or heading == name_key(spec.label or ""):
        return False
    return any(map(is_split, values)) or (heading == "split" != name_key(spec.groups or ""))


def _key(name: str) -> str:
    return _SYNONYMS.get(_spelling(name), _spelling(name))


def _spelling(name: str) -> str:
    return "".join(name.lower().split())
