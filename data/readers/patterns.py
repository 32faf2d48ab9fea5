"""Reads each line with the job's regular expression, and suggests one for lines that no reader knows."""

import re
from collections.abc import Sequence
from itertools import islice

from ...core.errors import UserError
from ..column_hints import ColumnHints, is_categorical
from ..messages import quote
from ..table import TextTable
from .encoding import DecodedText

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
