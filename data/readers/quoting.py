"""Rows of a delimited file, in which `"` may enclose cells or be part of the text."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from ...core.errors import UserError
from ..column_hints import ColumnHints
from ..encoding import DecodedText
from ..messages import entry
from .header import Row, column_of, filled_rows, usual_width


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    spaced: bool = False
    """A space follows each delimiter."""

    def plain_rows(self, lines: Iterable[str]) -> Iterator[Row]:
        for number, line in enumerate(lines, 1):
            cells = line.rstrip("\n").split(self.delimiter)
            yield number, [cell.lstrip(" ") for cell in cells] if self.spaced else cells

    def quoted_rows(self, lines: Iterable[str], **options: Any) -> Iterator[Row]:
        # The module's own limit is below a long review; ours is checked later, with a clear message.
        csv.field_size_limit(max(csv.field_size_limit(), (1 << 31) - 1))
        reader = csv.reader(lines, delimiter=self.delimiter, skipinitialspace=self.spaced, **options)
        start = 1
        try:
            for cells in reader:
                yield start, cells
                start = reader.line_num + 1
        except csv.Error:
            raise BrokenQuote(start) from None


class BrokenQuote(Exception):
    """Its argument is the line on which the row begins."""


def read_rows(text: DecodedText, dialect: Dialect, hints: ColumnHints, origin: str) -> tuple[list[Row], bool]:
    """The filled rows, and whether quotes enclose cells."""
    told = hints.spec.quoted
    if told is False:
        return filled_rows(dialect.plain_rows(text.lines())), False
    try:
        rows = _strict_rows(text, dialect)
    except BrokenQuote as broken:
        plain = filled_rows(dialect.plain_rows(text.lines()))
        uses = _uses_of_quotes(plain)
        if told or uses["escaped"] > uses["stray"] or not _splits_plainly(plain, dialect):
            raise UserError(
                f"A quote in the row at line {broken} of {origin} is not closed, or closes inside a cell. "
                'In a quoted text, write each " twice. If the file does not quote its cells, say so in the '
                f"job:{entry(hints.spec, quoted=False)}"
            ) from None
    else:
        if told or b'"' not in text.data or not _quotes_are_text(text, rows, dialect, hints):
            return rows, True
        plain = filled_rows(dialect.plain_rows(text.lines()))
    if any(cell.startswith('"') for _, cells in plain for cell in cells):
        text.notes.append("Kept quotes as part of the texts. If they enclose cells, set `quoted: true`.")
    return plain, False


def _strict_rows(text: DecodedText, dialect: Dialect) -> list[Row]:
    try:
        return filled_rows(dialect.quoted_rows(text.lines(), strict=True))
    except BrokenQuote:
        if b'\\"' not in text.data:
            raise
    # Spark, MySQL and R escape a quote with a backslash.
    rows = filled_rows(dialect.quoted_rows(text.lines(), strict=True, escapechar="\\"))
    text.notes.append("Read backslashes as escapes, since the file writes a quote with one.")
    return rows


def _splits_plainly(plain: list[Row], dialect: Dialect) -> bool:
    return dialect.delimiter == "\t" or usual_width(plain)[1] == 1


def _quotes_are_text(text: DecodedText, rows: list[Row], dialect: Dialect, hints: ColumnHints) -> bool:
    """Whether a file that parses as CSV was never written as such."""
    delimiter, width = dialect.delimiter, usual_width(rows)[0]
    needing_quotes = [cells for _, cells in rows if any("\n" in cell or delimiter in cell for cell in cells)]
    if needing_quotes:
        # A quote that opens one text and another that ends a later one would swallow the rows between.
        seen = [{cell for cell in column_of(rows[:1000], i) if 0 < len(cell) <= 40} for i in range(width)]
        for cells in needing_quotes:
            inside = [line.split(delimiter) for line in delimiter.join(cells).split("\n") if line.strip()]
            if (
                len(inside) > 1
                and all(len(line) == width for line in inside)
                and any(all(hints.is_label(c[i]) or c[i] in seen[i] for c in inside) for i in range(width))
            ):
                return True
        return False
    if delimiter != "\t":
        return False
    plain = filled_rows(dialect.plain_rows(text.lines()))
    uses = _uses_of_quotes(plain)
    if uses["stray"] or uses["escaped"]:
        return uses["stray"] > uses["escaped"]
    if any(all(cell[:1] in '"' for cell in cells) and any(cells) for cells in _columns(plain[1:], width)):
        return False
    if uses["with a comma"] and not uses["needless"]:
        text.notes.append("Removed the quotes around whole texts. To keep them, set `quoted: false`.")
        return False
    return True


def _columns(rows: list[Row], width: int) -> Iterator[list[str]]:
    return (column_of(rows, column) for column in range(width))


def _uses_of_quotes(plain: list[Row]) -> Counter[str]:
    return Counter(_use_of_quotes(cell) for _, cells in plain for cell in cells if '"' in cell)


def _use_of_quotes(cell: str) -> str:
    inner = cell[1:-1]
    if len(cell) < 2 or cell[0] != '"' or cell[-1] != '"' or '"' in inner.replace('""', ""):
        return "stray"
    if '"' in inner or not inner:
        return "escaped"
    return "with a comma" if re.search("[,;]", inner) else "needless"  # Excel quotes these in a TSV too
