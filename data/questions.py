"""The refusal of a file that another key in the job could settle."""

from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any

from ..core.errors import UserError
from ..core.formatting import counted
from .messages import listed, visible
from .table import TextTable

Keys = Mapping[str, Any]
"""Keys to add to a job's entry."""
_COLUMNS_SHOWN = 30


class Question(UserError):
    """Asks the user for a key. The message stands alone, since `advice.py` may reject every suggestion."""

    def __init__(
        self, message: str, suggestions: Iterable[Keys] = (), table: TextTable | None = None
    ) -> None:
        super().__init__(message)
        self.suggestions = tuple(suggestions)
        self.columns = "" if table is None else _preview(table)


def _preview(table: TextTable) -> str:
    """Formats each column's first different values, a line for each column."""
    lines = [f"\nThe table has {counted(len(table.names), 'column')}:"]
    for column, name in enumerate(table.names[:_COLUMNS_SHOWN]):
        values = islice(filter(str.strip, dict.fromkeys(table.columns[column][:1000])), 3)
        heading = f"{column + 1} {visible(name, 100)}".strip()
        lines.append(f"  {heading}: {listed(repr(visible(value, 30)) for value in values)}")
    return "\n".join(lines)
