"""Token ids of a text from the ids of its words, so that a word is tokenised only once.

A BPE tokenizer joins characters only into tokens of its vocabulary. If none of those spans the gap between
two words, the words are tokenised apart from each other, and looking them up gives the same ids.
"""

import re
from collections.abc import Callable, Sequence, Set
from functools import lru_cache
from itertools import filterfalse, pairwise
from typing import Any

from .block_encoder import Ids

Encode = Callable[[str], Ids]

_GAP = re.compile(r" (?<=[!-~\w] )(?=[!-~\w])")
"""One space between two visible characters."""
_PLAIN = re.compile(r"[!-~]+")
_SPACE_MARK = re.compile("[ Ġ▁]")
"""How vocabularies write a space."""
_SPANS_A_GAP = re.compile(r"[^\sĠ▁][ Ġ▁]")
_PROBE = "It's 1,234567 o'clock ... (naïve) 日本語 end.\n\nSentence: a b\tc , 's 12 345 A-z!"
_MOST_WORDS = 400_000


class WordEncoder:
    def __init__(self, encode: Encode, word_starts: Set[int], added_tokens: Sequence[str]) -> None:
        self._encode = encode
        self._word_starts = word_starts
        self._added = re.compile("|".join(map(re.escape, added_tokens)) or "(?!)")
        self._context_length = len(encode("a"))
        self._at_start = lru_cache(maxsize=65_536)(encode)
        self._words: dict[str, Ids] = {}

    def encode(self, text: str) -> Ids | None:
        """Returns the text's ids, or None if it holds an added token, which may swallow a space beside it."""
        if self._added.search(text):
            return None
        first, *words = _GAP.split(text)
        if not words:
            return None
        if len(self._words) > _MOST_WORDS:
            self._words.clear()
        if new := set(filterfalse(self._words.__contains__, words)):
            self._learn(new)
        ids = list(self._at_start(first))
        for word in words:  # Twice as fast as `chain`, which makes an iterator for each.
            ids += self._words[word]
        return tuple(ids)

    def _learn(self, words: Set[str]) -> None:
        """Tokenises the plain words in one call, since a call costs as much as ten words."""
        plain = [word for word in words if _PLAIN.fullmatch(word)]
        ids = self._after_a_letter(" ".join(plain))
        cuts = [place for place, token in enumerate(ids) if token in self._word_starts]
        if len(cuts) == len(plain):
            self._words.update(zip(plain, (ids[a:b] for a, b in pairwise([*cuts, len(ids)])), strict=True))
        self._words.update({word: self._after_a_letter(word) for word in words if word not in self._words})

    def _after_a_letter(self, words: str) -> Ids:
        """Many tokenizers treat the start of a text specially."""
        return self._encode("a " + words)[self._context_length :] if words else ()


def word_encoder(backend: Any, encode: Encode) -> WordEncoder | None:
    """Returns an encoder for this `tokenizers.Tokenizer`, or None if its words depend on each other."""
    if type(backend.model).__name__ != "BPE":
        return None
    vocabulary = backend.get_vocab(with_added_tokens=False)
    # Each follows a letter here, since a decoder may drop the spaces in its first token.
    letter = encode("a")
    spaced = [[*letter, id_] for token, id_ in vocabulary.items() if _SPACE_MARK.search(token, 1)]
    start = len(backend.decode(letter))
    if any(_SPANS_A_GAP.search(text, start) for text in backend.decode_batch(spaced)):
        return None
    word_starts = {id_ for token, id_ in vocabulary.items() if _SPACE_MARK.match(token)}
    added_tokens = [token.content for token in backend.get_added_tokens_decoder().values()]
    encoder = WordEncoder(encode, word_starts, added_tokens)
    # A normalizer or pre-tokenizer could still look across a gap.
    return encoder if encoder.encode(_PROBE) == encode(_PROBE) else None
