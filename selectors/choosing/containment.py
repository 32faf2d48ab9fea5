"""Finds the texts that are part of other texts, without comparing every pair.

The containing texts are indexed by a window of bytes at every `_STRIDE`-th position. Of any `_STRIDE`
consecutive windows of a contained text, one is then in the index. Every hit is checked in full.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import regex

from ...core.records import Key

MIN_LENGTH = 20
"""Letters and digits that a contained text must have. Shorter ones are mostly stock phrases.

Of SST-2's training sentences with 15 to 19, 23% occur in IMDB by chance, against 7% of those with 20 to 24.
"""

_WINDOW = 16
_STRIDE = MIN_LENGTH - _WINDOW + 1
_PLACES = 4
_SYLLABLE = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}]")


def find_contained(parts: Sequence[Key], wholes: Sequence[Key]) -> Iterator[tuple[Key, Key]]:
    """Yields each part and whole where every field of the part lies in that of the whole.

    One of the part's fields must have `MIN_LENGTH`.
    """
    longest = max((len(field) for whole in wholes for field in whole), default=0)
    parts = [part for part in parts if max(map(len, part)) <= longest and any(map(_is_long, part))]
    if not parts:
        return
    index, rows = _index(wholes)
    starts, stops = _look_up(parts, index)
    for at in np.flatnonzero((stops > starts).any(axis=1)).tolist():
        part = parts[at]
        hits = np.concatenate([rows[start:stop] for start, stop in zip(starts[at], stops[at], strict=True)])
        for row in set(hits.tolist()):
            if len(part) == len(wholes[row]) and all(map(str.__contains__, wholes[row], part)):
                yield part, wholes[row]


def _is_long(text: str) -> bool:
    """Whether a text has `MIN_LENGTH`. A Chinese, Japanese or Korean character counts as three letters."""
    return len(text) >= MIN_LENGTH or len(text) + 2 * len(_SYLLABLE.findall(text)) >= MIN_LENGTH


def _index(wholes: Sequence[Key]) -> tuple[np.ndarray, np.ndarray]:
    """Returns the sorted hashes of the windows, and the row that each starts in."""
    texts = ["".join(whole).encode() for whole in wholes]
    sizes = np.array([len(text) for text in texts])
    ends = np.cumsum(sizes)
    rows = np.arange(len(texts), dtype=np.uint32).repeat(np.diff(-(-ends // _STRIDE), prepend=0))
    entries = _hashes(b"".join(texts), slice(0, ends[-1], _STRIDE))
    # A hash and its row share one number, since sorting is several times as fast as argsort.
    entries <<= np.uint64(32)
    entries |= rows
    entries.sort()
    return (entries >> np.uint64(32)).astype(np.uint32), entries.astype(np.uint32)


def _look_up(parts: Sequence[Key], index: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns each part's ranges in the index. Of several places in it, the one with fewest hits is used."""
    texts = [max((field.encode() for field in part), key=len) for part in parts]
    sizes = np.array([len(text) for text in texts])[:, None]
    places = np.cumsum(sizes, axis=0) - sizes + (sizes - MIN_LENGTH) * np.arange(_PLACES) // (_PLACES - 1)
    hashes = _hashes(b"".join(texts), places[:, :, None] + np.arange(_STRIDE))
    distinct, inverse = np.unique(hashes.astype(np.uint32), return_inverse=True)  # Sorted, so quick to find.
    starts = index.searchsorted(distinct, "left")[inverse].reshape(hashes.shape)
    stops = index.searchsorted(distinct, "right")[inverse].reshape(hashes.shape)
    rarest = (np.arange(len(parts)), (stops - starts).sum(axis=2).argmin(axis=1))
    return starts[rarest], stops[rarest]


def _hashes(data: bytes, positions: slice | np.ndarray) -> np.ndarray:
    """Hashes the window at each position to 32 bits."""
    eights = np.ndarray(len(data) + 8, np.uint64, data + bytes(_WINDOW), strides=(1,))
    hashes = eights[positions] * np.uint64(0x9E3779B97F4A7C15)
    hashes ^= hashes >> np.uint64(32)
    hashes += eights[8:][positions]
    hashes *= np.uint64(0xC2B2AE3D27D4EB4F)
    hashes >>= np.uint64(32)
    return hashes
