"""Token ids of a prompt from the ids of its blocks, so that a demonstration is tokenised only once.

A block is tokenised after the word that precedes it. No tokenizer promises that one word of context is
enough, so each kind of join is checked once against the whole text. Where that fails, the whole text is used.
"""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from os.path import commonprefix
from typing import NamedTuple

from ..core.engine import TokenIds

Ids = tuple[int, ...]
_END_OF_A_WORD = re.compile(r"(?<=\S) |\Z")


class _EncodedBlock(NamedTuple):
    ids: Ids | None
    """None where a token spans a join."""
    joins: frozenset[str]
    """The characters around each place where it was cut."""
    last_word: str | None


_SPANNED = _EncodedBlock(None, frozenset(), None)


class BlockEncoder:
    def __init__(self, encode: Callable[[str], Ids], bos: Ids) -> None:
        self._encode = encode
        self._bos = bos
        self._after = lru_cache(maxsize=32_768)(self._encode_after)
        self._block = lru_cache(maxsize=8192)(self._encode_block)
        self._leading = lru_cache(maxsize=32)(self._encode_leading)
        self._labels_after = lru_cache(maxsize=1024)(self._split_labels)
        self._exact_joins: set[str] = set()
        self._inexact_joins: set[str] = set()
        self._exact_label_joins: set[tuple[str, str]] = set()
        self._inexact_label_joins: set[tuple[str, str]] = set()

    def scoring_ids(self, blocks: Sequence[str], continuations: tuple[str, ...]) -> TokenIds:
        """The ids of the joined blocks, and of each continuation after them, as if tokenised whole."""
        prompt, prefix = self._prompt_ids(blocks)
        ending = _last_word(blocks[-1])
        if ending is not None:
            absorbed, labels = self._labels_after(ending, continuations)
            kept = len(prompt) - absorbed
            ids = TokenIds(prompt[:kept], labels, prefix if len(prefix) <= kept else ())
            kinds = _label_joins(ending if absorbed else ending[-1:], continuations)
            if kinds <= self._exact_label_joins:
                return ids
            whole = self._by_whole_texts(blocks, continuations)
            if kinds.isdisjoint(self._inexact_label_joins):
                verdict = self._exact_label_joins if whole == ids else self._inexact_label_joins
                verdict |= kinds - self._exact_label_joins
            return whole
        return self._by_whole_texts(blocks, continuations)

    def length(self, block: str, after: str) -> int:
        """The number of tokens that a block adds after a word. The work is kept for `scoring_ids`."""
        return len(self._block(after, block).ids or self._after("", block) or ())

    def _prompt_ids(self, blocks: Sequence[str]) -> tuple[Ids, Ids]:
        """Returns the prompt's ids, and the beginning of them that other queries share, if it is known."""
        leading = self._leading(tuple(blocks[:-1]))
        last = _SPANNED if leading.last_word is None else self._block(leading.last_word, blocks[-1])
        if leading.ids is None or last.ids is None:
            return self._whole("".join(blocks)), ()
        ids = leading.ids + last.ids
        if leading.joins <= self._exact_joins and last.joins <= self._exact_joins:
            return ids, leading.ids
        joins = leading.joins | last.joins
        whole = self._whole("".join(blocks))
        if joins.isdisjoint(self._inexact_joins):
            verdict = self._exact_joins if whole == ids else self._inexact_joins
            verdict |= joins - self._exact_joins
        return whole, ()

    def _encode_leading(self, blocks: Sequence[str]) -> _EncodedBlock:
        """All blocks before the query as one, which many queries share."""
        ids = list(self._bos)
        joins: set[str] = set()
        context = ""
        for text in blocks:
            block = _SPANNED if context is None else self._block(context, text)
            if block.ids is None:
                return _SPANNED
            ids += block.ids
            joins |= block.joins
            context = block.last_word
        return _EncodedBlock(tuple(ids), frozenset(joins), context)

    def _encode_block(self, context: str, text: str) -> _EncodedBlock:
        """Only the first word is tokenised again when the block follows another label."""
        cut = _END_OF_A_WORD.search(text).start()  # pyright: ignore[reportOptionalMemberAccess]
        head, body = text[:cut], text[cut:]
        head_ids = self._after(context, head)
        body_ids = self._after(head.lstrip(), body) if body else ()
        ids = None if head_ids is None or body_ids is None else head_ids + body_ids
        joins = frozenset({context[-1:] + head[:3], head[-1:] + body[:1]})
        return _EncodedBlock(ids, joins, _last_word(text))

    def _encode_after(self, context: str, text: str) -> Ids | None:
        """None where a token spans the join."""
        before = self._after("", context) or () if context else ()
        both = self._encode(context + text)
        return both[len(before) :] if both[: len(before)] == before else None

    def _split_labels(self, ending: str, continuations: tuple[str, ...]) -> tuple[int, tuple[Ids, ...]]:
        """How many of the ending's tokens the labels absorb, and the labels' ids."""
        before = self._encode(ending)
        ids = split_at_labels(before, [self._encode(ending + answer) for answer in continuations])
        return len(before) - len(ids.prompt), ids.continuations

    def _by_whole_texts(self, blocks: Sequence[str], continuations: Sequence[str]) -> TokenIds:
        text = "".join(blocks)
        return split_at_labels(self._whole(text), [self._whole(text + answer) for answer in continuations])

    def _whole(self, text: str) -> Ids:
        return self._bos + self._encode(text)


def split_at_labels(prompt: Ids, wholes: Sequence[Ids]) -> TokenIds:
    """Cuts each whole after the prompt. A token that spans the prompt's end counts as the label's."""
    shared = min([len(commonprefix([prompt, *wholes])), *(len(whole) - 1 for whole in wholes)])  # pyright: ignore
    return TokenIds(prompt[:shared], tuple(whole[shared:] for whole in wholes))


@lru_cache(maxsize=1024)
def _label_joins(ending: str, continuations: tuple[str, ...]) -> frozenset[tuple[str, str]]:
    """The characters around each join, and no more, since every query may have continuations of its own."""
    return frozenset((ending, text[:3]) for text in continuations)


def _last_word(text: str) -> str | None:
    """With the white space around it. None where the text has no white space to start from."""
    parts = text.rsplit(None, 1)
    if len(parts) == 2:
        return text[len(parts[0]) :]
    return text if parts and text[0].isspace() else None
