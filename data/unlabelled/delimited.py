"""Reads a text file without labels: a table, or a text on each line."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, dropwhile, islice
from pathlib import Path

from ...core.errors import UserError
from ..column_hints import ColumnHints, is_number, label_key, sample_cells
from ..encoding import DecodedText
from ..messages import quote
from ..readers.delimited import EXCEL_HINT, best_fit
from ..readers.files import TABLE_SUFFIXES, has_suffix
from ..readers.header import Row, table_from_rows
from ..readers.lines import read_fasttext, read_labelled_lines
from ..readers.quoting import CsvDialect, QuoteError, read_rows
from ..table import TextTable
from .batches import Batch, in_batches
from .text_stream import TextStream

_EVERYDAY = {"yes", "no", "maybe", "good", "bad", "great", "terrible", "true", "false"}
"""Labels with which a sentence may well begin or end."""
_TITLE_LINES = 5
_HEADING = re.compile(r"[\w.-]{1,60}")


def delimited_batches(stream: TextStream, hints: ColumnHints, path: Path) -> Iterator[Batch]:
    head = stream.head
    spec = hints.spec
    first = next(head.filled_lines(), (0, ""))[1]
    if not first:
        raise UserError(f"{path} is empty.")
    excel = EXCEL_HINT.match(head.data)
    given = spec.delimiter or (excel[1].decode() if excel else None)
    if excel:
        head = DecodedText(head.data[excel.end() :], head.encoding, head.notes)
    is_named_table = spec.format in ("csv", "tsv") if spec.format else has_suffix(path, TABLE_SUFFIXES)
    fit, dialect = best_fit(head, given, hints)
    # In plain text, a comma on every line is only prose.
    is_regular = fit.regularity >= 0.9 and (is_named_table or dialect.delimiter == "\t")
    has_columns = dialect.delimiter in first or not hints.is_column_name(first)
    if given not in (None, " ") or (not given and has_columns and (fit.usual_names or is_regular)):
        lines = stream.lines()
        return _table(chain(["\n"], islice(lines, 1, None)) if excel else lines, head, dialect, hints, path)
    if _labelled_lines(head, hints, path):
        whole = DecodedText("".join(stream.lines()).encode(), head.encoding)
        if table := _labelled_lines(whole, hints, path):
            return iter([Batch.of_text(table)])
    return _one_column(stream, hints, is_named_table)


def _labelled_lines(text: DecodedText, hints: ColumnHints, path: Path) -> TextTable | None:
    """Reads lines that do have labels, which must not reach the prompt. A word of a sentence is no label."""
    if table := read_fasttext(text, str(path)):
        return table
    if hints.spec.delimiter:
        return read_labelled_lines(text, hints, str(path))
    try:
        table = read_labelled_lines(text, hints, str(path))
    except UserError:  # It could not tell where labels would be.
        return None
    if table is None:
        return None
    labels = set(map(label_key, next(filter(hints.are_labels, map(sample_cells, table.columns)), [])))
    delimiter = table.metadata["delimiter"]
    if (delimiter == " " and not all(map(is_number, labels))) or (delimiter in ",;" and labels & _EVERYDAY):
        return None
    table.notes.append(f"Took each line for a text and a label, with {quote(delimiter)} between them.")
    return table if labels else None


def _table(
    lines: Iterable[str], head: DecodedText, dialect: CsvDialect, hints: ColumnHints, path: Path
) -> Iterator[Batch]:
    """Settles quoting and the header on the head, and then reads every row that way."""
    origin = str(path)
    delimiter = dialect.delimiter + " " * dialect.spaced
    filled, dialect = read_rows(head, dialect, hints, origin)
    start = table_from_rows(filled, hints, origin, "line", delimiter)
    line = start.metadata["header"]
    header = [row for row in filled if row[0] == line]
    settled = hints.for_entry(hints.spec.model_copy(update={"header": line or 0}))
    first_line = int(line + 1 if line else start.places[0])
    # A blank line is no row, but one of empty cells is.
    rows = (
        row for row in dialect.rows(lines) if row[0] >= first_line and (row[1][1:] or "".join(row[1]).strip())
    )
    try:
        for number, batch in enumerate(in_batches(rows, _characters)):
            table = table_from_rows([*header, *batch], settled, origin, "line", delimiter)
            if len(table.names) != len(start.names):
                raise UserError(f"The number of columns of {path} changes at line {batch[0][0]}.")
            yield Batch.of_text(table if number else replace(table, notes=start.notes))
    except QuoteError as broken:
        raise UserError(
            f"A quote in the row at line {broken} of {path} is not closed, or closes inside a cell. In a "
            'quoted text, write each " twice. If the file does not quote its cells, set `quoted: false`.'
        ) from None


def _one_column(stream: TextStream, hints: ColumnHints, is_named_table: bool) -> Iterator[Batch]:
    """Reads a text from each line, or from each row of a CSV file. A blank line among them stays a row."""
    spec = hints.spec
    may_be_csv = is_named_table if spec.quoted is None else spec.quoted
    # With one column, only what is quoted tells which delimiter the file was saved with.
    dialects = (CsvDialect(mark, quoted=True) for mark in ",;\t" if may_be_csv)
    dialect = next((one for one in dialects if _has_one_column(stream, one)), CsvDialect("\n"))
    rows = dialect.rows(stream.lines())
    rows = _without_blank_end((line, cells or [""]) for line, cells in rows)
    name = "text"
    line, notes = _header_line(stream.head, hints, is_named_table)
    if line:
        rows = dropwhile(lambda row: row[0] < line, rows)
        name = next(rows, (0, [name]))[1][0].strip()
    for batch in in_batches(rows, _characters):
        texts = [cells[0] for _, cells in batch]
        original = Batch.of_text(TextTable([name], [texts], [line for line, _ in batch], "line", notes=notes))
        trimmed = texts if dialect.quoted else [text.strip(" ") for text in texts]  # As a job reads lines.
        yield original._replace(table=replace(original.table, columns=[trimmed]))


def _header_line(head: DecodedText, hints: ColumnHints, is_named_table: bool) -> tuple[int, list[str]]:
    """Returns the line that heads a single column, or 0, and notes on what was guessed."""
    if hints.spec.header is not None:
        return hints.spec.header, []
    (first_line, first), *others = islice(head.filled_lines(), _TITLE_LINES + 1 if is_named_table else 1)
    if hints.is_column_name(first):
        return first_line, []
    line = next((number for number, text in others if hints.is_column_name(text)), 0)
    if not line and is_named_table and _HEADING.fullmatch(first.strip('" ')):
        line = first_line
    above = ", and ignored what is above it" if line > first_line else ""
    return line, [f"Took line {line} for the header{above}. If it is a text, set `header: 0`."] * bool(line)


def _has_one_column(stream: TextStream, dialect: CsvDialect) -> bool:
    try:
        return all(len(cells) <= 1 for _, cells in dialect.rows(stream.lines()))
    except QuoteError:
        return False


def _without_blank_end(rows: Iterable[Row]) -> Iterator[Row]:
    blank = []
    for row in rows:
        blank.append(row)
        if row[1][0].strip():
            yield from blank
            blank = []


def _characters(row: Row) -> int:
    return sum(map(len, row[1]))
