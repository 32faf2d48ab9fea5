"""Reads CSV, TSV and similar files, and detects the delimiter."""

import re
from dataclasses import dataclass
from itertools import islice

from ...core.errors import UserError
from ..column_hints import ColumnHints, is_categorical, sample_cells
from ..encoding import DecodedText
from ..messages import quote
from ..questions import Question
from ..table import TextTable
from .header import HEADER_WITHIN, Row, column_of, common_width, filled_rows, table_from_rows
from .label_files import read_one_column
from .lines import read_fasttext, read_labelled_lines
from .patterns import suggest_patterns
from .quoting import CsvDialect, QuoteError, read_rows

_DELIMITERS = "\t,;|"
_SAMPLE_LINES = 300
_LOOK_AHEAD = 1000
EXCEL_HINT = re.compile(rb'"?sep=([ -~\t])"?(?=[\r\n])')


@dataclass(frozen=True, order=True)
class DelimiterFit:
    """How well a delimiter explains a sample of the file. A better fit compares as greater."""

    usual_names: int
    has_labels: bool
    regularity: float
    whole_rows: int
    """Decimal commas split every row evenly too, but leave the header whole, like a title."""
    has_repeating_column: bool

    @property
    def convincing(self) -> bool:
        return bool(self.usual_names) or self.has_labels


def read_delimited(text: DecodedText, hints: ColumnHints, origin: str) -> TextTable:
    given = hints.spec.delimiter
    if hint := EXCEL_HINT.match(text.data):
        given = given or hint[1].decode()
        text.data = text.data[hint.end() :]
    if not any(map(str.strip, islice(text.lines(), _SAMPLE_LINES))) and not text.data.strip():
        raise UserError(f"{origin} is empty.")
    if not given and (table := read_fasttext(text, origin)) is not None:
        return table
    fit, dialect = best_fit(text, given, hints)
    delimiter = dialect.delimiter
    if hints.spec.label_file and not (given or fit.usual_names or fit.regularity >= 0.9):
        return read_one_column(text)
    in_doubt = not (given or fit.convincing or _is_quoted_table(text, dialect))
    if (given == " " or in_doubt) and not hints.spec.label_file:
        table = read_labelled_lines(text, hints, origin)
        if table is not None:
            return table
    is_table = fit.regularity >= 0.8 and fit.has_repeating_column
    patterns = suggest_patterns(text, hints) if in_doubt and not is_table else []
    if (patterns or not fit.regularity) and not hints.spec.label_file:
        first = next(text.filled_lines(), (0, ""))[1]
        raise Question(
            f"Found no labels in {origin}: it is no table, and begins {quote(first)}. Give each text a "
            "label, or say where the labels are with `delimiter`, `pattern` or `label_file`.",
            ({"pattern": pattern} for pattern in patterns),
        )
    rows, dialect = read_rows(text, dialect, hints, origin)
    table = table_from_rows(rows, hints, origin, "line", delimiter + " " * dialect.spaced)
    table.metadata |= {
        "format": "tsv" if delimiter == "\t" else "csv",
        "delimiter": delimiter,
        "quoted": dialect.quoted,
    }
    return table


def best_fit(text: DecodedText, given: str | None, hints: ColumnHints) -> tuple[DelimiterFit, CsvDialect]:
    """Tries the given delimiter, or else the usual ones, on the first lines."""
    sample = list(islice(text.lines(), _SAMPLE_LINES))
    return max((_fit(sample, delimiter, hints) for delimiter in given or _DELIMITERS), key=lambda one: one[0])


def _is_quoted_table(text: DecodedText, dialect: CsvDialect) -> bool:
    """Whether the file begins as valid CSV, with rows of one width and some cell in quotes."""
    try:
        rows = filled_rows(islice(dialect.quoted_rows(text.lines(), strict=True), _LOOK_AHEAD))
    except QuoteError:
        return False
    plain = dialect.plain_rows(islice(text.lines(), _LOOK_AHEAD))
    has_quotes = any(cell.startswith('"') for _, cells in plain for cell in cells)
    return has_quotes and common_width(rows)[1] >= 0.9


def _fit(sample: list[str], delimiter: str, hints: ColumnHints) -> tuple[DelimiterFit, CsvDialect]:
    """Scores a delimiter on a sample of lines, with and without quoting, and returns the better fit."""
    dialect = CsvDialect(delimiter)
    plain = filled_rows(dialect.plain_rows(sample))
    split = [cells for _, cells in plain if len(cells) > 1]
    telling = [cells for cells in split[:HEADER_WITHIN] if hints.names_in(cells) > 1][:1] or split
    if telling and all(cell[:1] in " " for cells in telling for cell in cells[1:]):
        dialect = CsvDialect(delimiter, spaced=True)
    quoted = filled_rows(dialect.quoted_rows(sample))
    return max(_fit_of(quoted, hints), _fit_of(plain, hints)), dialect


def _fit_of(rows: list[Row], hints: ColumnHints) -> DelimiterFit:
    width, regularity = common_width(rows)
    names = max((hints.names_in(cells) for _, cells in rows[:HEADER_WITHIN]), default=0)
    whole = [row for row in rows if len(row[1]) == width]
    columns = [sample_cells(column_of(whole[len(whole) > 1 :], i)) for i in range(min(width, 100))]
    # Commas in prose make some columns that begin with a space and some that do not.
    cuts_prose = len({all(cell[0] == " " for cell in cells) for cells in columns[1:] if cells}) > 1
    regular = regularity >= 0.8 and not cuts_prose
    if names == 1 and not (regular or (hints.names_in(rows[0][1]) and len(rows[0][1]) <= width)):
        names = 0
    labelled = regular and any(map(hints.are_labels, columns))
    return DelimiterFit(names, labelled, regularity, len(whole), any(map(is_categorical, columns)))
