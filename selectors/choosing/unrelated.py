"""`+unrelated`: the control that keeps a pair's labels and length, and takes away the minimal edit."""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import chain, islice

import numpy as np

from ...core.errors import UserError
from ...core.text import word_count, words
from ..base import Candidates
from ..random_order import shuffled

_NEAR_COPY = 0.5
_SHORTLIST = 16


class Unrelated:
    """Finds each example a partner with another label and the nearest word count. It uses no seed.

    If the candidates are a bank's edits, it finds each a stand-in, which has the same label.
    """

    def __init__(self, candidates: Candidates, are_edits: bool = False) -> None:
        self._are_edits = are_edits
        self._texts = candidates.texts
        self._labels = np.unique(candidates.labels, return_inverse=True)[1]
        self._lengths = np.array([word_count(text) for text in self._texts])
        self._places = np.fromiter(shuffled(len(candidates), seed=-1), np.int64)
        self._shortlist = cache(lambda original: list(islice(self._preferences(original), _SHORTLIST)))

    def partners(self, originals: Sequence[int], banned: frozenset[int]) -> list[int]:
        """Returns a partner for each original, so that no example appears twice in a prompt."""
        taken = {*originals, *banned}
        partners = []
        for original in originals:
            options = chain(self._shortlist(original), self._preferences(original))
            partner = next((row for row in options if row not in taken), None)
            if partner is None:
                wanted = "other edits with the label wanted" if self._are_edits else "of another label"
                raise UserError(
                    f"+unrelated cannot pair {len(originals)} example(s): the pool has too few {wanted}. "
                    "Add some, or lower `shots`."
                )
            taken.add(partner)
            partners.append(partner)
        return partners

    def _preferences(self, original: int) -> Iterator[int]:
        size = len(self._texts)
        others = np.flatnonzero((self._labels == self._labels[original]) == self._are_edits)
        # Ties are broken differently for each original, so that those of one length share no partner.
        ties = (self._places[others] - self._places[original]) % size
        order = others[np.argsort(abs(self._lengths[others] - self._lengths[original]) * size + ties)]
        # In a pool that holds edits, the nearest in length is often the original's own: those come last.
        own = set(words(self._texts[original]))
        near_copies = []
        for row in map(int, order):
            other = set(words(self._texts[row]))
            if len(own & other) > _NEAR_COPY * len(own | other):
                near_copies.append(row)
            else:
                yield row
        yield from near_copies
