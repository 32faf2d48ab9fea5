"""CSV that is safe to open in a spreadsheet, and that reads back unchanged."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

# A text that looks escaped is escaped too, or `'@user` would come back as `@user`.
_NEEDS_ESCAPE = re.compile(r"'* *[-=+@\t\r]")


def to_csv(columns: Sequence[str], rows: Iterable[Mapping[str, Any]], encoding: str = "utf-8") -> bytes:
    """A text that a spreadsheet would run as a formula gets an apostrophe first. None is left blank."""
    sink = io.StringIO()
    writer = csv.writer(sink)
    writer.writerow(map(escape, columns))
    writer.writerows([escape(row.get(column)) for column in columns] for row in rows)
    return sink.getvalue().encode(encoding, "replace")


def csv_rows(lines: Iterable[str], delimiter: str = ",") -> Iterator[list[str]]:
    """Splits CSV into rows, however long a cell is. Raises `csv.Error` for a quote that is not closed."""
    csv.field_size_limit(max(csv.field_size_limit(), (1 << 31) - 1))
    return csv.reader(lines, delimiter=delimiter, strict=True)


def unescape(cell: str) -> str:
    """Returns the text that `to_csv` wrote as this cell. An apostrophe that it did not add stays."""
    return cell[1:] if cell.startswith("'") and _NEEDS_ESCAPE.match(cell) else cell


def escape(value: Any) -> Any:
    """Puts an apostrophe before a text that a spreadsheet would run as a formula."""
    return f"'{value}" if isinstance(value, str) and _NEEDS_ESCAPE.match(value) else value
