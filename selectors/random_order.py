"""`random`: the first k of one seeded permutation, so that fewer shots are a prefix of more."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from ..core.hashing import derived_seed
from .base import TaskSelector


def shuffled(size: int, seed: int, banned: frozenset[int] = frozenset()) -> Iterator[int]:
    # RandomState's stream is frozen across NumPy releases, and Generator's is not (NEP 19).
    order = np.random.RandomState(derived_seed("random", seed)).permutation(size)
    return (position for position in map(int, order) if position not in banned)


class Random(TaskSelector):
    cost = "trivial"

    def choose(self, k: int, seed: int, banned: frozenset[int]) -> list[int]:
        return list(islice(shuffled(len(self.candidates), seed, banned), k))
