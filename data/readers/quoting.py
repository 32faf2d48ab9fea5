"""Splits a delimited file into rows, and decides whether `"` encloses cells or is part of the text."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from ..column_hints import ColumnHints
from ..questions import Question
from .encoding import DecodedText
from .header import LOOK_AHEAD, Row, column_of, common_width, is_filled


@dataclass(frozen=True)
class CsvDialect:
    delimiter: str
    spaced: bool = False
    """A space follows each delimiter."""
    quoted: bool = False
    escape: str | None = None

    def rows(self, lines: Iterable[str]) -> Iterator[Row]:
        """Splits the lines with the quoting that `settle_quoting` has settled."""
        if self.quoted:
            return self.quoted_rows(lines, strict=True, escapechar=self.escape)
        return self.plain_rows(lines)

    def plain_rows(self, lines: Iterable[str]) -> Iterator[Row]:
        for number, line in enumerate(lines, 1):
            cells = line.rstrip("\r\n").split(self.delimiter)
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
            raise QuoteError(start) from None


class QuoteError(Exception):
    """A quote is not closed properly. The argument is the line on which its row begins."""


def settle_quoting(
    text: DecodedText, dialect: CsvDialect, forced: bool | None, hints: ColumnHints, origin: str
) -> CsvDialect:
    """Returns the dialect that reads the whole file. One quote in its last row may decide that."""
    if forced is False:
        return dialect
    if not text.holds('"'):
        return replace(dialect, quoted=True)
    try:
        quoted, needing_quotes = _valid_quoting(text, dialect, hints)
    except QuoteError as broken:
        uses = _uses_of_quotes(_rows(text, dialect))
        splits_plainly = dialect.delimiter == "\t" or common_width(_rows(text, dialect))[1] == 1
        if forced or uses["escaped"] > uses["stray"] or not splits_plainly:
            raise Question(
                f"A quote in the row at line {broken} of {origin} is not closed, or closes inside a cell. "
                'In a quoted text, write each " twice. If the file does not quote its cells, set '
                "`quoted: false`.",
                [{"quoted": False}],
            ) from None
    else:
        if forced or not _quotes_are_text(text, dialect, needing_quotes):
            return quoted
    if any(cell.startswith('"') for _, cells in _rows(text, dialect) for cell in cells):
        text.notes.append("Kept quotes as part of the texts. If they enclose cells, set `quoted: true`.")
    return dialect


def _rows(text: DecodedText, dialect: CsvDialect) -> Iterator[Row]:
    return filter(is_filled, dialect.rows(text.lines()))


def _valid_quoting(
    text: DecodedText, dialect: CsvDialect, hints: ColumnHints
) -> tuple[CsvDialect, set[bool]]:
    """Returns a quoting with which every row parses, and what `_rows_needing_quotes` finds with it."""
    dialect = replace(dialect, quoted=True)
    try:
        return dialect, _rows_needing_quotes(text, dialect, hints)
    except QuoteError:
        if not text.holds('\\"'):
            raise
    # Spark, MySQL and R escape a quote with a backslash.
    dialect = replace(dialect, escape="\\")
    found = _rows_needing_quotes(text, dialect, hints)
    text.notes.append("Read backslashes as escapes, since the file writes a quote with one.")
    return dialect, found


def _rows_needing_quotes(text: DecodedText, dialect: CsvDialect, hints: ColumnHints) -> set[bool]:
    """Says of each such row whether it holds whole rows, as between two texts that each have one quote."""
    delimiter = dialect.delimiter
    head = list(islice(_rows(text, dialect), LOOK_AHEAD))
    width = common_width(head)[0]
    seen = [{cell for cell in column_of(head, i) if 0 < len(cell) <= 40} for i in range(width)]

    def swallows_rows(joined: str) -> bool:
        inside = [line.split(delimiter) for line in joined.split("\n") if line.strip()]
        return (
            len(inside) > 1
            and all(len(line) == width for line in inside)
            and any(all(hints.is_label(c[i]) or c[i] in seen[i] for c in inside) for i in range(width))
        )

    return {
        "\n" in joined and swallows_rows(joined)
        for _, cells in _rows(text, dialect)
        if "\n" in (joined := delimiter.join(cells)) or any(delimiter in cell for cell in cells)
    }


def _quotes_are_text(text: DecodedText, dialect: CsvDialect, needing_quotes: set[bool]) -> bool:
    """Guesses whether a TSV file that parses with quoting was written without it, as many are.

    With any other delimiter the file is valid CSV, and a doubt only gets a note.
    """
    swallows = any(needing_quotes)
    if dialect.delimiter == "\t":
        return swallows if needing_quotes else _is_unquoted_tsv(text, dialect)
    if swallows:
        text.notes.append(
            "Read a quoted text of several lines as one text, though each line could be a row. "
            "If the file does not quote its cells, set `quoted: false`."
        )
    return False


def _is_unquoted_tsv(text: DecodedText, dialect: CsvDialect) -> bool:
    """Whether the quotes stand where no program that quotes cells would put them."""
    uses = _uses_of_quotes(_rows(text, dialect))
    if uses["stray"] or uses["escaped"]:
        return uses["stray"] > uses["escaped"]
    head = list(islice(_rows(text, dialect), LOOK_AHEAD))
    columns = (column_of(head[1:], column) for column in range(common_width(head)[0]))
    if any(all(cell[:1] in '"' for cell in cells) and any(cells) for cells in columns):
        return False
    if uses["with a comma"] and not uses["needless"]:
        text.notes.append("Removed the quotes around whole texts. To keep them, set `quoted: false`.")
        return False
    return True


def _uses_of_quotes(plain: Iterable[Row]) -> Counter[str]:
    return Counter(_use_of_quotes(cell) for _, cells in plain for cell in cells if '"' in cell)


def _use_of_quotes(cell: str) -> str:
    inner = cell[1:-1]
    if len(cell) < 2 or cell[0] != '"' or cell[-1] != '"' or '"' in inner.replace('""', ""):
        return "stray"
    if '"' in inner or not inner:
        return "escaped"
    return "with a comma" if re.search("[,;]", inner) else "needless"  # Excel quotes these in a TSV too
