"""Reads one example a line: a text alone or beside its label, in fastText's form, or by a job's pattern."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import dropwhile, islice

from ...core.errors import UserError
from ..column_hints import ColumnHints, is_categorical, is_number, label_key, sample_cells
from ..messages import quote
from ..questions import Question
from ..table import TextTable
from .encoding import DecodedText
from .header import Row, column_of, filled_rows, row_batches, table_from_rows
from .quoting import CsvDialect, QuoteError

_FASTTEXT_LABEL = re.compile(r"(?<!\S)__label__(\S+)")
_SEPARATORS = ("\t", "|||", "@", ",", ";", "|", " ")
_SAMPLE_LINES = 1000
_EVERYDAY = {"yes", "no", "maybe", "good", "bad", "great", "terrible", "true", "false"}
"""Labels with which a sentence may well begin or end."""
_TITLE_LINES = 5
_HEADING = re.compile(r"[\w.-]{1,60}")
_TWO_LEVELS = r"(?P<label>[^\s:]+):(\S+)\s+(?P<text>.+)"
_USUAL_PATTERNS = (
    _TWO_LEVELS,
    r"(?P<label>[^:]+):\s*(?P<text>.+)",
    r"\[(?P<label>[^]]+)\]\s*(?P<text>.+)",
    r"(?P<label>.+?) - (?P<text>.+)",
    r"(?P<text>.+) - (?P<label>.+)",
    r"(?P<text>.+):\s*(?P<label>[^:]+)",
    r"(?P<text>.+?)\s*\((?P<label>[^()]+)\)",
)


def read_fasttext(text: DecodedText, origin: str) -> TextTable | None:
    """Reads lines with a `__label__`. Returns None if the file has another form."""
    sample = [line for _, line in islice(text.filled_lines(), 20)]
    found = [label for line in sample if (label := _FASTTEXT_LABEL.search(line))]
    if len(found) * 2 < len(sample) or not found or not _FASTTEXT_LABEL.search(sample[0]):
        return None
    places, labels, texts = [], [], []
    for number, line in text.filled_lines():
        before, label, after, *more = [*_FASTTEXT_LABEL.split(line), "", ""]
        if more[:1] and more[0]:
            raise UserError(f"Line {number} of {origin} has several labels. Keep one for each text.")
        if "," in label:  # a CSV whose labels carry the prefix
            return None
        places.append(number)
        labels.append(label)
        texts.append(" ".join(filter(None, (before.strip(), after.strip().removeprefix(", ")))))
    return TextTable(["label", "text"], [labels, texts], places, "line", {"format": "fastText"})


def read_labelled_lines(text: DecodedText, hints: ColumnHints, origin: str) -> TextTable | None:
    """Cuts each line once, at its first or last separator, so that the text may hold more of them.

    Returns None if the file has another form.
    """
    sample = list(islice(text.filled_lines(), _SAMPLE_LINES))
    for separator in hints.spec.delimiter or _SEPARATORS:
        if separator != " " and _is_a_table(sample, separator):
            return None
        sides = [
            side for side in (0, 1) if _has_labels(_cut(sample, separator, side), side, separator, hints)
        ]
        if hints.to_label and not hints.spec.delimiter:
            sides = [
                side for side in sides if _are_no_words(_cut(sample, separator, side), side, separator, hints)
            ]
        if hints.spec.label in ("1", "2") and (sides or hints.spec.delimiter):
            sides = [int(hints.spec.label) - 1]
        if len(sides) == 2 and hints.to_label:
            return None
        if len(sides) == 2:
            raise Question(
                f"The lines of {origin} both begin and end with what may be a label. Say which it is with "
                "`label`: 1 for the beginning or 2 for the end.",
                [{"label": 2}, {"label": 1}],
            )
        if sides:
            table = table_from_rows(_cut(text.filled_lines(), separator, sides[0]), hints, origin, "line")
            table.metadata |= {"format": "lines", "delimiter": separator}
            if hints.to_label:
                table.notes.append(
                    f"Took each line for a text and a label, with {quote(separator)} between them."
                )
            return table
    return None


def _is_a_table(sample: list[tuple[int, str]], separator: str) -> bool:
    """Whether the lines are a regular table. Cutting one only once would run columns into the text."""
    rows = [(number, line.split(separator)) for number, line in sample]
    widths = {len(cells) for _, cells in rows}
    if separator in ("|||", "@") or len(widths) != 1 or widths == {1}:
        return False
    spaced = all(cell.startswith(" ") for _, cells in rows for cell in cells[1:])
    return separator == "\t" or (not spaced and any(is_categorical(column_of(rows, i)) for i in (0, -1)))


def _cut(lines: Iterable[tuple[int, str]], separator: str, side: int) -> list[Row]:
    rows: list[Row] = []
    for number, line in lines:
        line = line.strip(" ")
        first, _, last = line.rpartition(separator) if side else line.partition(separator)
        rows.append((number, [first.strip(" "), last.strip(" ")]))
    return filled_rows(rows)


def _has_labels(rows: list[Row], side: int, separator: str, hints: ColumnHints) -> bool:
    labels = [cells[side] for _, cells in rows[len(rows) > 2 :] if all(cells)]
    if not labels or len(labels) < 0.5 * len(rows):
        return False
    if hints.are_labels(labels):
        return True
    # Many sentences begin with one word, so after a mere space only numbers pass for unknown labels.
    distinctive = separator != " " or all(is_number(label_key(label)) for label in labels)
    return distinctive and is_categorical(labels) and len(set(labels)) > 1


def _are_no_words(rows: list[Row], side: int, separator: str, hints: ColumnHints) -> bool:
    """Whether what looks like labels cannot be the first or last words of sentences that have none."""
    cells = sample_cells(column_of(rows[len(rows) > 2 :], side))
    labels = set(map(label_key, cells))
    if separator == " ":
        return hints.are_labels(cells) and all(map(is_number, labels))
    return hints.are_labels(cells) and not (separator in ",;" and labels & _EVERYDAY)


def read_one_column(
    text: DecodedText, hints: ColumnHints, is_named_table: bool, streams: bool
) -> Iterator[TextTable]:
    """Reads a text from each line, or from each row of a CSV file. A blank line among them stays a row."""
    may_be_csv = is_named_table if hints.spec.quoted is None else hints.spec.quoted
    # With one column, only what is quoted tells which delimiter the file was saved with.
    dialects = (CsvDialect(mark, quoted=True) for mark in ",;\t" if may_be_csv)
    dialect = next((one for one in dialects if _has_one_column(text, one)), CsvDialect("\n"))
    rows: Iterator[Row] = ((line, cells or [""]) for line, cells in dialect.rows(text.lines()))
    if hints.to_label:
        rows = _without_blank_end(rows)
    name = "text"
    header, notes = _header_line(text, hints, is_named_table)
    if header:
        rows = dropwhile(lambda row: row[0] < header, rows)
        name = next(rows, (0, [name]))[1][0].strip()
    for batch in row_batches(rows, streams):
        texts = [cells[0] if dialect.quoted else cells[0].strip(" ") for _, cells in batch]
        metadata = {"format": "csv" if dialect.quoted else "lines", "header": header or None}
        yield TextTable([name], [texts], [line for line, _ in batch], "line", metadata, [*notes])


def _header_line(text: DecodedText, hints: ColumnHints, is_named_table: bool) -> tuple[int, list[str]]:
    """Returns the line that heads a single column, or 0, and notes on what was guessed."""
    if hints.spec.header is not None:
        return hints.spec.header, []
    first_line, first = text.first_line()
    if hints.is_column_name(first) and (is_named_table or hints.to_label):
        return first_line, []
    if not (is_named_table and hints.to_label):  # Beside a label file, each line has a label to keep.
        return 0, []
    below = islice(text.filled_lines(), 1, 1 + _TITLE_LINES)
    if line := next((number for number, other in below if hints.is_column_name(other)), 0):
        return line, [f"Took line {line} for the header, under a title. If it is a text, set `header: 0`."]
    if _HEADING.fullmatch(first.strip('" ')):
        return first_line, [f"Took line {first_line} for the header. If it is a text, set `header: 0`."]
    return 0, []


def _has_one_column(text: DecodedText, dialect: CsvDialect) -> bool:
    try:
        return all(len(cells) <= 1 for _, cells in dialect.rows(text.lines()))
    except QuoteError:
        return False


def _without_blank_end(rows: Iterable[Row]) -> Iterator[Row]:
    blank = []
    for row in rows:
        blank.append(row)
        if row[1][0].strip():
            yield from blank
            blank = []


def read_by_pattern(text: DecodedText, hints: ColumnHints, origin: str) -> TextTable:
    """Makes a column of each named group. Every line below the header must match, from end to end."""
    pattern = re.compile(hints.spec.pattern or "")
    columns: dict[str, list[str]] = {name: [] for name in pattern.groupindex}
    places = []
    for number, line in text.filled_lines():
        if number <= (hints.spec.header or 0):
            continue
        if not (found := pattern.fullmatch(line) or pattern.fullmatch(line.strip())):
            raise UserError(
                f"Line {number} of {origin} does not match `pattern`: {quote(line)}. The pattern must "
                "match each whole line. To skip lines at the top, set `header` to the last of them."
            )
        places.append(number)
        for name, cells in columns.items():
            cells.append((found[name] or "").strip(" "))
    metadata = {"format": "lines", "pattern": pattern.pattern, "header": hints.spec.header or None}
    return TextTable(list(columns), list(columns.values()), places, "line", metadata)


def suggest_patterns(text: DecodedText, hints: ColumnHints) -> list[str]:
    """Returns the usual patterns that match the first lines and find labels in them."""
    lines = [line.strip() for _, line in islice(text.filled_lines(), 1000)]
    fitting = []
    for pattern in _USUAL_PATTERNS:
        matches = [found for line in lines if (found := re.fullmatch(pattern, line))]
        labels = [found["label"] for found in matches]
        if len(matches) < len(lines) or not (hints.are_labels(labels) or is_categorical(labels)):
            continue
        if pattern != _TWO_LEVELS:
            fitting.append(pattern)
        elif _are_finer_labels(matches):
            return [pattern]  # Any other would leave the finer label in the text.
    return fitting


def _are_finer_labels(matches: Sequence[re.Match[str]]) -> bool:
    """Whether the word after the colon is a label too, as in `LOC:city Which ...`, and not the first word."""
    words = [found[2] for found in matches]
    before_a_sentence = sum(found[2].islower() and found["text"][0].isupper() for found in matches)
    under_one_label = len({(found["label"], found[2]) for found in matches}) <= 1.2 * len(set(words))
    return before_a_sentence >= 0.8 * len(matches) or (is_categorical(words) and under_one_label)
