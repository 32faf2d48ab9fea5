"""Trimming texts to a number of tokens: at sentence ends, or at a word where one sentence is too long."""

import re
from bisect import bisect_right
from collections.abc import Callable, Sequence
from difflib import SequenceMatcher
from itertools import groupby, takewhile

from ..core.text import Span, sentence_spans

CountTokens = Callable[[str], int]
Aligned = tuple[Span, Span]
_WORD = re.compile(r"\S+")


def longest_prefix(text: str, fits: Callable[[str], bool]) -> str:
    """Returns the leading sentences that fit; failing that words, and failing that characters."""
    if fits(text):
        return text
    sentence_ends = [end for _, end in sentence_spans(text)]
    word_ends = [word.end() for word in _WORD.finditer(text)]
    for ends in (sentence_ends, word_ends, range(1, len(text))):
        if count := bisect_right(ends, False, key=lambda end: not fits(text[:end])):
            return text[: ends[count - 1]]
    return ""


def shorten_text(text: str, limit: int, count: CountTokens) -> str:
    if count(text) <= limit:
        return text
    kept = 0
    used = 0
    for start, end in sentence_spans(text):
        used += count(text[start:end])
        if used > limit:
            break
        kept = end
    return text[:kept] or longest_prefix(text, lambda part: count(part) <= limit)


def shorten_pair(original: str, edited: str, limit: int, count: CountTokens) -> tuple[str, str]:
    """Trims both halves to the same sentences, edited ones first, so that the contrast survives."""
    halves = (original, edited)
    if original == edited or not original.strip() or not edited.strip() or max(map(count, halves)) <= limit:
        return shorten_text(original, limit, count), shorten_text(edited, limit, count)
    units = _align(original, edited)
    texts = [(original[slice(*left)], edited[slice(*right)]) for left, right in units]
    changed = [index for index, (left, right) in enumerate(texts) if left != right]
    kept: list[int] = []

    def keep(index: int) -> bool:
        fits = all(sum(count(texts[i][half]) for i in [*kept, index]) <= limit for half in (0, 1))
        if fits:
            kept.append(index)
        return fits

    if not sum(map(keep, changed)) and changed:
        return _around_first_edit(*texts[changed[0]], limit, count)
    unchanged = (index for index in range(len(units)) if index not in changed)
    if not list(takewhile(keep, unchanged)) and not kept:
        return shorten_text(original, limit, count), shorten_text(edited, limit, count)
    kept.sort()
    return _join(original, [u[0] for u in units], kept), _join(edited, [u[1] for u in units], kept)


def _align(original: str, edited: str) -> list[Aligned]:
    """Pairs up the two texts' sentences. One that only one half has goes with its neighbour."""
    left, right = sentence_spans(original), sentence_spans(edited)
    if not left or not right:
        return [((0, len(original)), (0, len(edited)))]
    sentences = [original[slice(*span)] for span in left], [edited[slice(*span)] for span in right]
    starts = []
    for _, i, i_end, j, j_end in SequenceMatcher(None, *sentences, autojunk=False).get_opcodes():
        shared = min(i_end - i, j_end - j)
        starts += [(i + step, j + step) for step in range(shared)]
    starts[:1] = [(0, 0)]
    ends = [*starts[1:], (len(left), len(right))]
    return [
        ((left[i][0], left[i_end - 1][1]), (right[j][0], right[j_end - 1][1]))
        for (i, j), (i_end, j_end) in zip(starts, ends, strict=True)
    ]


def _join(text: str, spans: Sequence[Span], kept: Sequence[int]) -> str:
    runs = [[index for _, index in run] for _, run in groupby(enumerate(kept), lambda at: at[1] - at[0])]
    return " ".join(text[spans[run[0]][0] : spans[run[-1]][1]] for run in runs)


def _around_first_edit(original: str, edited: str, limit: int, count: CountTokens) -> tuple[str, str]:
    """Drops leading words until the first edit stands in the first half of what is kept."""
    left, right = original.split(), edited.split()
    same = sum(1 for _ in takewhile(lambda words: words[0] == words[1], zip(left, right, strict=False)))
    same = min(same, len(left) - 1, len(right) - 1)
    start = bisect_right(range(same), False, key=lambda at: count(" ".join(left[at:same])) <= limit // 2)
    first, second = (
        longest_prefix(" ".join(words[start:]), lambda part: count(part) <= limit) for words in (left, right)
    )
    return first, second
