"""Reads plain text with one example a line: a label before or after its text, or fastText's form."""

import re
from collections.abc import Iterable
from itertools import islice

from ...core.errors import UserError
from ..column_hints import ColumnHints, is_categorical, is_number, label_key
from ..encoding import DecodedText
from ..questions import Question
from ..table import TextTable
from .header import Row, column_of, filled_rows, table_from_rows

_FASTTEXT_LABEL = re.compile(r"(?<!\S)__label__(\S+)")
_SEPARATORS = ("\t", "|||", "@", ",", ";", "|", " ")
_SAMPLE_LINES = 1000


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
        if hints.spec.label in ("1", "2") and (sides or hints.spec.delimiter):
            sides = [int(hints.spec.label) - 1]
        if len(sides) == 2:
            raise Question(
                f"The lines of {origin} both begin and end with what may be a label. Say which it is with "
                "`label`: 1 for the beginning or 2 for the end.",
                [{"label": 2}, {"label": 1}],
            )
        if sides:
            table = table_from_rows(_cut(text.filled_lines(), separator, sides[0]), hints, origin, "line")
            table.metadata |= {"format": "lines", "delimiter": separator}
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
