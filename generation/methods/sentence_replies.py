"""Reads one rewritten sentence from a reply.

It is spliced into the user's text, so nothing else that a chat model says may pass for it. The sentence
itself tells them apart: an edit keeps most of its words.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import combinations_with_replacement
from typing import Any

from rapidfuzz.distance import LCSseq, Levenshtein

from ...core.engine import Reply
from ...core.text import Span, split_words, word_count
from ..attempts import distance, is_unchanged
from ..replies import AN_EDIT, UnusableReply, parse_edit, unquoted, whole_lines
from .drafts import Draft

TAGS = "<edit> and </edit>"
_TAGGED = re.compile(r"<edit>(.*?)</edit>", re.IGNORECASE | re.DOTALL)
_MARKUP = [re.compile(mark) for mark in (r"</?[|\w]+>", r"~~.*?~~ ?", r"\*", "`")]
_BRACKETS = re.compile(r"(?<=\w )\[(.+?)\]")
_BREAK = re.compile(
    r"(?<=[.!?:])\s+|(?<=[.!?][\"\u201d)])\s+|\s+(?=[(\[\"\u201c])|(?:^|\s+)(?:->|[->\u2013\u2014])\s+"
)
"""Where a remark may join the sentence on its line."""
_ABOUT_THE_REQUEST = re.compile(
    r"\b(?:request|change[sd]?|edit\w*|text|sentence|polic\w+|guidelines|try again|error)\b", re.IGNORECASE
)
_SPARE_WORDS = 6
_SHORT = 8
"""In words. So short a sentence may be replaced whole."""
_MOST_PIECES = 40


def read_rewrite(
    reply: Reply, draft: Draft[Any], sentence: str, lists_changes: bool, named: Sequence[str] = ()
) -> str:
    """Returns the rewritten sentence, or raises UnusableReply. `named` are the words that were to go."""
    text = "\n".join(whole_lines(reply, sentence))
    if draft.asks_in_words:
        text = _from_chat(text, sentence, named, draft.labels)
    else:
        text = f"\n{text}".partition(f"\n{draft.new}:")[2] if lists_changes else text
        text = text.strip().partition("\n")[0].rstrip()
    # What is left of a reply that ran out of tokens may be only the words that announce the edit.
    if reply.finish == "length" and distance(sentence, text) > AN_EDIT:
        raise UnusableReply("cut_off")
    if is_unchanged(sentence, text):
        raise UnusableReply("unchanged")
    if not text:
        raise UnusableReply("malformed" if draft.asks_in_words else "empty")
    length = word_count(sentence)
    if abs(word_count(text) - length) > max(_SPARE_WORDS, length // 2):
        raise UnusableReply("too_distant")
    # The check of the whole edit would reject a long text for this one sentence.
    if draft.request_text.is_in(text, draft.text):
        raise UnusableReply("copied_request")
    return text


def _from_chat(text: str, sentence: str, named: Sequence[str], labels: Sequence[str]) -> str:
    """Finds the stretch that is nearest to the sentence. Empty if none is an edit of it."""
    if tagged := _TAGGED.search(text):
        text = tagged[1]
    elif text.lstrip("`json \n").startswith("{"):
        with suppress(UnusableReply):
            text = parse_edit(text, sentence, labels)[0]
    text = _without_markup(text, sentence)
    echo = rf"(?:^|(?<=: )|(?<=[\"\u201c])){re.escape(sentence.strip())}(?!\w)"
    text, echoes = re.subn(echo, "\n", text, flags=re.MULTILINE)
    before = _words(sentence)
    pieces = len(_pieces(sentence))

    def rank(stretch: tuple[str, int]) -> tuple[int, int]:
        return Levenshtein.distance(before, _words(stretch[0])), abs(stretch[1] - pieces)

    lines = [line.strip() for line in text.split("\n") if line.strip()]
    nearest = min((one for line in lines for one in _stretches(line)), key=rank, default=("", 0))[0]
    unnamed = len(before) - sum(len(_words(words)) for words in named)
    if LCSseq.similarity(before, _words(nearest)) >= max(2, unnamed / 2):
        is_abridged = nearest.endswith(("...", "\u2026")) and not re.search(r"\.\.|\u2026", sentence)
        return "" if is_abridged else unquoted(nearest, sentence)
    if echoes or any(is_unchanged(line, sentence) for line in lines):
        return sentence
    if len(lines) == 1 and (tagged or _could_replace(lines[0], sentence, labels)):
        return unquoted(_without_label(lines[0], sentence, labels), sentence)
    return ""


def _could_replace(line: str, sentence: str, labels: Sequence[str]) -> bool:
    """Whether a line that shares nothing with a short sentence has its shape, and is no remark."""
    line = _without_label(line, sentence, labels)
    is_alike = len(_pieces(line)) <= len(_pieces(sentence)) and word_count(line) <= word_count(sentence) + 4
    is_remark = _ABOUT_THE_REQUEST.search(line) and not _ABOUT_THE_REQUEST.search(sentence)
    is_label = any(is_unchanged(line, label) for label in labels)
    return word_count(sentence) <= _SHORT and is_alike and not is_remark and not is_label


def _without_label(line: str, sentence: str, labels: Sequence[str]) -> str:
    heading = re.compile(rf"(?:{'|'.join(map(re.escape, labels))}):\s*", re.IGNORECASE)
    found = heading.match(line)
    return line[found.end() :] if found and not heading.match(sentence) else line


def _without_markup(text: str, sentence: str) -> str:
    """Removes each kind that the sentence has none of."""
    for mark in _MARKUP:
        text = text if mark.search(sentence) else mark.sub("", text)
    return text if "[" in sentence else _BRACKETS.sub(r"\1", text)


def _pieces(line: str) -> list[Span]:
    ends = [0, *(end for gap in _BREAK.finditer(line) for end in gap.span()), len(line)]
    return [(start, end) for start, end in zip(ends[::2], ends[1::2], strict=True) if start < end]


def _stretches(line: str) -> Iterator[tuple[str, int]]:
    """Yields each run of the line's pieces, with their number. The whole line comes first."""
    pieces = _pieces(line)
    yield line, len(pieces) + bool(pieces and pieces[0][0])
    for first, last in combinations_with_replacement(range(min(len(pieces), _MOST_PIECES)), 2):
        yield line[pieces[first][0] : pieces[last][1]], last + 1 - first


def _words(text: str) -> list[str]:
    """Punctuation around a word does not count, but an emoji is a word."""
    return [word.strip("\"'.,;:!?()\u201c\u201d").casefold() for word in split_words(text)]
