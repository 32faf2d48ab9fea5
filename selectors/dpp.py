"""`dpp`: one diverse set for all queries, by greedy MAP on the embeddings' Gram matrix."""

from collections.abc import Sequence

import numpy as np

from .base import Candidates, SelectorOptions, TaskSelector
from .random_order import shuffled
from .vectors.greedy_map import greedy_map, unit_rows


class Dpp(TaskSelector):
    """Picks a diverse set greedily. All unit vectors tie for the first pick, so the seed makes it."""

    cost = "low"
    needs_embeddings = True

    def __init__(self, candidates: Candidates, options: SelectorOptions) -> None:
        super().__init__(candidates, options)
        self._vectors = unit_rows(candidates.vectors)

    def choose(self, k: int, seed: int, banned: frozenset[int]) -> list[int]:
        shared = self._extend(k, [next(shuffled(len(self._vectors), seed))], frozenset())
        kept = [row for row in shared if row not in banned]
        return shared if kept == shared else self._extend(k, kept, banned)

    def _extend(self, k: int, start: Sequence[int], banned: frozenset[int]) -> list[int]:
        vectors = self._vectors
        squares = np.einsum("ij,ij->i", vectors, vectors)
        return greedy_map(squares, lambda row: vectors @ vectors[row], k, start, banned)
