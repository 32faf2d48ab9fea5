"""Reads CSV, TSV and similar files, and detects the delimiter."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

from ...core.errors import UserError
from ..column_hints import ColumnHints, is_categorical, sample_cells
from ..messages import quote
from ..questions import Question
from ..table import TextTable
from .encoding import DecodedText
from .exported import is_export_header, unescape_table
from .header import (
    HEADER_WITHIN,
    LOOK_AHEAD,
    Row,
    column_of,
    common_width,
    filled_rows,
    is_filled,
    tables_from_rows,
)
from .lines import read_fasttext, read_labelled_lines, read_one_column, suggest_patterns
from .quoting import CsvDialect, QuoteError, settle_quoting

_DELIMITERS = "\t,;|"
_SAMPLE_LINES = 300
_EXCEL_HINT = re.compile(r'"?sep=([ -~\t])"?\n')


@dataclass(frozen=True, order=True)
class DelimiterFit:
    """How well a delimiter explains a sample of the file. A better fit compares as greater."""

    usual_names: int
    has_labels: bool
    regularity: float
    whole_rows: int
    """Decimal commas split every row evenly too, but leave the header whole, like a title."""
    has_repeating_column: bool


def read_delimited(
    text: DecodedText, hints: ColumnHints, origin: str, is_named_table: bool, streams: bool
) -> Iterator[TextTable]:
    """Decides how a text file is laid out, and yields its rows as `read_tables` does."""
    given = hints.spec.delimiter
    if hint := _EXCEL_HINT.fullmatch(next(text.lines(), "")):
        given = given or hint[1]
        text = text.with_line(1, "")
    first = text.first_line()[1]
    if not first:
        raise UserError(f"{origin} is empty.")
    if not given and (table := read_fasttext(text, origin)) is not None:
        return iter([table])
    fit, dialect = _best_fit(text, given, hints)
    is_table = given != " " if given else _is_table(text, fit, dialect, hints, is_named_table)
    table = None if is_table or hints.spec.label_file else read_labelled_lines(text, hints, origin)
    if table is not None:
        return iter([table])
    if not (hints.needs_labels or given or is_table):
        return read_one_column(text, hints, is_named_table, streams)
    in_doubt = not (given or is_table or (fit.regularity >= 0.8 and fit.has_repeating_column))
    patterns = suggest_patterns(text, hints) if in_doubt else []
    if hints.needs_labels and (patterns or not fit.regularity):
        raise Question(
            f"Found no labels in {origin}: it is no table, and begins {quote(first)}. Give each text a "
            "label, or say where the labels are with `delimiter`, `pattern` or `label_file`.",
            ({"pattern": pattern} for pattern in patterns),
        )
    return _tables(text, dialect, hints, origin, streams)


def _is_table(
    text: DecodedText, fit: DelimiterFit, dialect: CsvDialect, hints: ColumnHints, is_named_table: bool
) -> bool:
    """Whether the file is clearly a table. One that needs no labels could as well be a single column."""
    if hints.needs_labels:
        return bool(fit.usual_names) or fit.has_labels or _is_quoted_table(text, dialect)
    first = text.first_line()[1]
    if dialect.delimiter not in first and hints.is_column_name(first):
        return False
    if fit.usual_names or (fit.has_labels and not dialect.spaced) or _is_quoted_table(text, dialect):
        return True
    # In plain text, a comma on every line is only prose.
    return fit.regularity >= 0.9 and (is_named_table or dialect.delimiter == "\t")


def _tables(
    text: DecodedText, dialect: CsvDialect, hints: ColumnHints, origin: str, streams: bool
) -> Iterator[TextTable]:
    forced = hints.spec.quoted
    if forced is None and is_export_header(text.first_line()[1]):
        text = replace(text, keeps_line_ends=True)  # An exported text may hold a CR.
        forced = True
    dialect = settle_quoting(text, dialect, forced, hints, origin)
    delimiter = dialect.delimiter
    # A blank line is no row. One of empty cells is, where the rows are to be written again with labels.
    rows = (row for row in dialect.rows(text.lines()) if is_filled(row) or (hints.to_label and row[1][1:]))
    between_cells = f"{delimiter} " if dialect.spaced else delimiter
    for table in tables_from_rows(rows, hints, origin, "line", between_cells, streams):
        form = "tsv" if delimiter == "\t" else "csv"
        table.metadata |= {"format": form, "delimiter": delimiter, "quoted": dialect.quoted}
        yield unescape_table(table, is_csv=True)


def _best_fit(text: DecodedText, given: str | None, hints: ColumnHints) -> tuple[DelimiterFit, CsvDialect]:
    """Tries the given delimiter, or else the usual ones, on the first lines."""
    sample = list(islice(text.lines(), _SAMPLE_LINES))
    return max((_fit(sample, delimiter, hints) for delimiter in given or _DELIMITERS), key=lambda one: one[0])


def _is_quoted_table(text: DecodedText, dialect: CsvDialect) -> bool:
    """Whether the file begins as valid CSV, with rows of one width and some cell in quotes."""
    try:
        rows = filled_rows(islice(dialect.quoted_rows(text.lines(), strict=True), LOOK_AHEAD))
    except QuoteError:
        return False
    plain = dialect.plain_rows(islice(text.lines(), LOOK_AHEAD))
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
