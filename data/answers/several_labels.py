"""Refuses rows that have several labels, which no type of task can use."""

import re
from collections.abc import Sequence

from ...core.errors import UserError
from ..column_hints import label_key
from ..messages import quote
from ..spec import DataSpec
from ..table import JoinedCell, TextTable
from .nested import parse_cell


def refuse_several_labels(table: TextTable, column: int, labels: Sequence[str], spec: DataSpec) -> None:
    """Finds lists, and cells such as `bug;shipping` whose parts are labels. The job may map any of them."""
    cells = table.lists.get(column, table.columns[column])
    distinct = set(cells)
    named = set(map(label_key, (*labels, *(spec.labels or ()))))
    known = named | set(map(label_key, distinct))

    def has_several(cell: str) -> bool:
        if isinstance(items := parse_cell(cell), list):
            return len(items) > 1
        parts = set(map(label_key, re.split("[;|]|,(?![0-9])", cell)))
        return isinstance(cell, JoinedCell) or (len(parts) > 1 and parts <= known)

    if several := {cell for cell in distinct if label_key(cell) not in named and has_several(cell)}:
        rows = [row for row, cell in enumerate(cells) if cell in several]
        raise UserError(
            f"{spec.name} has several labels for one text in {table.heading(column)} "
            f"({table.where(rows, 3)}), such as {quote(cells[rows[0]])}. Multi-label data is not supported. "
            "Give each text one label, or make a yes-or-no column for each label and run a job for each."
        )
