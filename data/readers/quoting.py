"""Splits a delimited file into rows, and decides whether `"` encloses cells or is part of the text."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ..column_hints import ColumnHints
from ..encoding import DecodedText
from ..questions import Question
from .header import Row, column_of, common_width, filled_rows


@dataclass(frozen=True)
class CsvDialect:
    delimiter: str
    spaced: bool = False
    """A space follows each delimiter."""
    quoted: bool = False
    escape: str | None = None

    def rows(self, lines: Iterable[str]) -> Iterator[Row]:
        """Splits the lines with the quoting that `read_rows` has settled."""
        if self.quoted:
            return self.quoted_rows(lines, strict=True, escapechar=self.escape)
        return self.plain_rows(lines)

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
            raise QuoteError(start) from None


class QuoteError(Exception):
    """A quote is not closed properly. The argument is the line on which its row begins."""


def read_rows(
    text: DecodedText, dialect: CsvDialect, hints: ColumnHints, origin: str
) -> tuple[list[Row], CsvDialect]:
    """Returns the filled rows, and the dialect with its quoting settled."""
    forced = hints.spec.quoted
    if forced is False:
        return filled_rows(dialect.plain_rows(text.lines())), dialect
    try:
        rows, quoted = _strict_rows(text, dialect)
    except QuoteError as broken:
        plain = filled_rows(dialect.plain_rows(text.lines()))
        uses = _uses_of_quotes(plain)
        if forced or uses["escaped"] > uses["stray"] or not _splits_plainly(plain, dialect):
            raise Question(
                f"A quote in the row at line {broken} of {origin} is not closed, or closes inside a cell. "
                'In a quoted text, write each " twice. If the file does not quote its cells, set '
                "`quoted: false`.",
                [{"quoted": False}],
            ) from None
    else:
        if forced or b'"' not in text.data or not _quotes_are_text(text, rows, dialect, hints):
            return rows, quoted
        plain = filled_rows(dialect.plain_rows(text.lines()))
    if any(cell.startswith('"') for _, cells in plain for cell in cells):
        text.notes.append("Kept quotes as part of the texts. If they enclose cells, set `quoted: true`.")
    return plain, dialect


def _strict_rows(text: DecodedText, dialect: CsvDialect) -> tuple[list[Row], CsvDialect]:
    dialect = replace(dialect, quoted=True)
    try:
        return filled_rows(dialect.rows(text.lines())), dialect
    except QuoteError:
        if b'\\"' not in text.data:
            raise
    # Spark, MySQL and R escape a quote with a backslash.
    dialect = replace(dialect, escape="\\")
    rows = filled_rows(dialect.rows(text.lines()))
    text.notes.append("Read backslashes as escapes, since the file writes a quote with one.")
    return rows, dialect


def _splits_plainly(plain: list[Row], dialect: CsvDialect) -> bool:
    return dialect.delimiter == "\t" or common_width(plain)[1] == 1


def _quotes_are_text(text: DecodedText, rows: list[Row], dialect: CsvDialect, hints: ColumnHints) -> bool:
    """Guesses whether a TSV file that parses with quoting was written without it, as many are.

    With any other delimiter the file is valid CSV, and a doubt only gets a note.
    """
    delimiter = dialect.delimiter
    needing_quotes = [cells for _, cells in rows if any("\n" in cell or delimiter in cell for cell in cells)]
    swallows = bool(needing_quotes) and _swallows_rows(needing_quotes, rows, delimiter, hints)
    if delimiter == "\t":
        return swallows if needing_quotes else _is_unquoted_tsv(text, dialect, common_width(rows)[0])
    if swallows:
        text.notes.append(
            "Read a quoted text of several lines as one text, though each line could be a row. "
            "If the file does not quote its cells, set `quoted: false`."
        )
    return False


def _swallows_rows(
    suspects: list[Sequence[str]], rows: list[Row], delimiter: str, hints: ColumnHints
) -> bool:
    """Whether a quoted cell holds whole rows, as when one text opens a quote and a later one closes it."""
    width = common_width(rows)[0]
    seen = [{cell for cell in column_of(rows[:1000], i) if 0 < len(cell) <= 40} for i in range(width)]
    for cells in suspects:
        inside = [line.split(delimiter) for line in delimiter.join(cells).split("\n") if line.strip()]
        if (
            len(inside) > 1
            and all(len(line) == width for line in inside)
            and any(all(hints.is_label(c[i]) or c[i] in seen[i] for c in inside) for i in range(width))
        ):
            return True
    return False


def _is_unquoted_tsv(text: DecodedText, dialect: CsvDialect, width: int) -> bool:
    """Whether the quotes stand where no program that quotes cells would put them."""
    plain = filled_rows(dialect.plain_rows(text.lines()))
    uses = _uses_of_quotes(plain)
    if uses["stray"] or uses["escaped"]:
        return uses["stray"] > uses["escaped"]
    columns = (column_of(plain[1:], column) for column in range(width))
    if any(all(cell[:1] in '"' for cell in cells) and any(cells) for cells in columns):
        return False
    if uses["with a comma"] and not uses["needless"]:
        text.notes.append("Removed the quotes around whole texts. To keep them, set `quoted: false`.")
        return False
    return True


def _uses_of_quotes(plain: list[Row]) -> Counter[str]:
    return Counter(_use_of_quotes(cell) for _, cells in plain for cell in cells if '"' in cell)


def _use_of_quotes(cell: str) -> str:
    inner = cell[1:-1]
    if len(cell) < 2 or cell[0] != '"' or cell[-1] != '"' or '"' in inner.replace('""', ""):
        return "stray"
    if '"' in inner or not inner:
        return "escaped"
    return "with a comma" if re.search("[,;]", inner) else "needless"  # Excel quotes these in a TSV too
