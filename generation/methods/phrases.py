"""Cuts a text into sentences and phrases, splices rewrites into it, and finds where two texts differ."""

import re
from collections.abc import Iterator, Sequence, Set
from itertools import groupby
from typing import NamedTuple

from rapidfuzz.distance import Levenshtein

from ...core.text import Span, sentence_spans, word_count

_WORD = re.compile(r"\S+")
_JOINTS = "but|and|although|even though|even if|because|which|while|whereas|however"
_GAP = re.compile(rf"(?:[,;:]|\.{{2,}})\s+|\.{{3,}}|\s+(?:-+|\u2013|\u2014)\s+|\s+(?=(?:{_JOINTS})\s|\()")
_INCOMPLETE = re.compile(r"(?:n't|\b(?:not?|never|hardly|an?|the|my|very|too))\Z", re.IGNORECASE)
_FEWEST_WORDS = 4
"""A shorter phrase says too little by itself, and stays with its neighbour."""
_MOST_WORDS = 32
"""For a text with no punctuation."""
_SENTENCE_WORDS, _SENTENCE_CHARACTERS = 60, 600
_SENTENCE_GAPS = [
    re.compile(gap)
    for gap in (r"(?<=[\u3002\uff01\uff1f])\s*|(?<=[a-z][.!?])(?=[A-Z])", r"(?<=[,;:])\s+", r"\s+", "")
]
"""Where to cut a sentence that is longer, best first."""


class MarkedPhrase(NamedTuple):
    """A phrase, in which `words` are to be replaced."""

    before: str
    words: str
    after: str

    @classmethod
    def of(cls, phrase: str, first: int, stop: int) -> "MarkedPhrase":
        """Marks words `first` up to `stop`, without the punctuation that ends them."""
        word_spans = [word.span() for word in _WORD.finditer(phrase)][max(first, 0) : stop]
        start, end = word_spans[0][0], word_spans[-1][1]
        end = start + (len(phrase[start:end].rstrip(".!?,;:")) or end - start)
        return cls(phrase[:start], phrase[start:end], phrase[end:])

    def completed(self) -> "MarkedPhrase":
        """Extends a mark that ends in a negation or an article over the word that follows."""
        following = re.match(r" [^\s.!?,;:]+", self.after)
        if not following or not _INCOMPLETE.search(self.words):
            return self
        return MarkedPhrase(self.before, self.words + following[0], self.after[following.end() :]).completed()

    def replaced(self, words: str) -> "MarkedPhrase":
        """Replaces the marked words, and makes an article before them agree."""
        article = "an" if re.match(r"(?!one|eu|us[eu]|uni)[aeiou]|hon[eo]|hour", words.lower()) else "a"
        before = re.sub(r"(?<!\S)([Aa])n? \Z", lambda old: f"{old[1]}{article[1:]} ", self.before)
        return MarkedPhrase(before, words, self.after)


def short_sentence_spans(text: str) -> list[Span]:
    """Finds the sentences, and cuts up any that is too long to rewrite at once."""
    return [part for span in sentence_spans(text) for part in _halved(text, *span)]


def phrase_spans(text: str, sentence: Span) -> list[Span]:
    """Finds the span of each clause of the sentence. The punctuation between two belongs to neither."""
    return [part for clause in _clauses(text, *sentence) for part in _bounded(text, *clause)]


def spliced(text: str, rewrites: dict[Span, str]) -> str:
    for (start, end), rewrite in sorted(rewrites.items(), reverse=True):
        text = text[:start] + rewrite + text[end:]
    return text


def differences(before: Sequence[str], after: Sequence[str]) -> list[tuple[slice, slice]]:
    """Finds each stretch of words or sentences that an edit replaced, and its replacement."""
    found = []
    old_start = new_start = 0
    for same in Levenshtein.opcodes(before, after).as_matching_blocks():
        if (old_start, new_start) != (same.a, same.b):
            found.append((slice(old_start, same.a), slice(new_start, same.b)))
        old_start = same.a + same.size
        new_start = same.b + same.size
    return found


def cuts(text: str, left_out: Set[Span]) -> list[Span]:
    """Finds the spans to delete to leave out these sentences. One must remain, and paragraph breaks do."""
    sentences = sentence_spans(text)
    found = []
    for goes, group in groupby(range(len(sentences)), lambda number: sentences[number] in left_out):
        if goes:
            numbers = list(group)
            first, last = numbers[0], numbers[-1]
            before = (sentences[first - 1][1], sentences[last][1]) if first else None
            after = (sentences[first][0], sentences[last + 1][0]) if last + 1 < len(sentences) else None
            found.append(min(filter(None, (before, after)), key=lambda span: _breaks(text, span)))
    return found


def _breaks(text: str, span: Span) -> int:
    return text.count("\n", *span) + text.count("<br", *span)


def _clauses(text: str, start: int, end: int) -> Iterator[Span]:
    for gap in _GAP.finditer(text, start, end):
        before, after = text[start : gap.start()], text[gap.end() : min(end, gap.end() + 200)]
        if min(len(before.split()), len(after.split())) >= _FEWEST_WORDS:
            yield start, gap.start()
            start = gap.end()
    yield start, end


def _bounded(text: str, start: int, end: int) -> Iterator[Span]:
    words = [word.span() for word in _WORD.finditer(text, start, end)]
    parts = -(-len(words) // _MOST_WORDS)
    for part in range(parts):
        yield words[part * len(words) // parts][0], words[(part + 1) * len(words) // parts - 1][1]


def _halved(text: str, start: int, end: int) -> list[Span]:
    if end - start <= _SENTENCE_CHARACTERS and word_count(text[start:end]) <= _SENTENCE_WORDS:
        return [(start, end)] if text[start:end].strip() else []
    margin = (end - start) // 5
    found = (list(gap.finditer(text, start + margin, end - margin)) for gap in _SENTENCE_GAPS)
    gaps = next(filter(None, found))
    gap = gaps[len(gaps) // 2]
    return _halved(text, start, gap.start()) + _halved(text, gap.end(), end)
