"""Removes line-break tags, splits sentences and recognises duplicate texts."""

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
    """Replaces each run of IMDB's `<br />` with one space."""
    return _replace_break_tags(text) if "<" in text else text


@lru_cache(maxsize=256)  # A demonstration is written again for every query.
def _replace_break_tags(text: str) -> str:
    return _BREAK_TAGS.sub(" ", text)


def duplicate_key(text: str) -> str:
    """Normalises a text, dropping case, punctuation, spacing, break tags and treebank brackets."""
    text = _TREEBANK_BRACKET.sub("", without_break_tags(text).lower())
    if text.isascii():  # Several times as fast, which shows on all of IMDB.
        return text.encode().translate(None, _ASCII_NOT_ALPHANUMERIC).decode()
    return _NOT_ALPHANUMERIC.sub("", text)


def sentence_spans(text: str) -> list[Span]:
    """Returns the start and end of each sentence. Only white space and break tags lie between two."""
    spans = []
    start = 0
    for gap in _SENTENCE_GAP.finditer(text):
        if gap.group() == " " and _ABBREVIATION.search(text, max(start, gap.start() - 5), gap.start()):
            continue
        if gap.start() > start:
            spans.append((start, gap.start()))
        start = gap.end()
    if text[start:].strip():
        spans.append((start, len(text.rstrip())))
    return spans
