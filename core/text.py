"""Line-break tags, sentences and duplicates."""

import re
from functools import lru_cache

Span = tuple[int, int]
"""Where a part of a text starts and ends."""

_BREAK_TAGS = re.compile(r"(?:<br\s*/?>)+", re.IGNORECASE)
_TREEBANK_BRACKET = re.compile(r"-[lr][rsc]b-")
_NOT_ALPHANUMERIC = re.compile(r"[\W_]+")
_ASCII_NOT_ALPHANUMERIC = bytes(code for code in range(128) if not chr(code).isalnum())
_SENTENCE_GAP = re.compile(r"(?:(?<=[.!?])|(?<=[.!?][\"')\]]))\s+|\s*(?:<br\s*/?>|\n)(?:<br\s*/?>|\s)*")
_ABBREVIATION = re.compile(r"(?:\b(?:Mr|Mrs|Ms|Dr|St|Jr|Sr|vs|e\.g|i\.e)|(?<![\w'])[A-HJ-Z])\.$")


def without_break_tags(text: str) -> str:
    """Each run of IMDB's `<br />` as one space."""
    return _spaced(text) if "<" in text else text


@lru_cache(maxsize=256)  # A demonstration is written again for every query.
def _spaced(text: str) -> str:
    return _BREAK_TAGS.sub(" ", text)


def duplicate_key(text: str) -> str:
    """Equal for two texts that differ only in case, punctuation, spacing, tags or treebank brackets."""
    text = _TREEBANK_BRACKET.sub("", without_break_tags(text).lower())
    if text.isascii():  # Several times as fast, which shows on all of IMDB.
        return text.encode().translate(None, _ASCII_NOT_ALPHANUMERIC).decode()
    return _NOT_ALPHANUMERIC.sub("", text)


def sentence_spans(text: str) -> list[Span]:
    """Start and end of each sentence. What lies between two is white space or break tags."""
    spans, start = [], 0
    for gap in _SENTENCE_GAP.finditer(text):
        if gap.group() == " " and _ABBREVIATION.search(text, max(start, gap.start() - 5), gap.start()):
            continue
        if gap.start() > start:
            spans.append((start, gap.start()))
        start = gap.end()
    if text[start:].strip():
        spans.append((start, len(text.rstrip())))
    return spans
