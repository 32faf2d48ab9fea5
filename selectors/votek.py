"""`votek`: one set for all queries, by fast vote-k (Su et al., 2022)."""

from collections.abc import Sequence

import numpy as np
from pydantic import PositiveInt

from .base import Candidates, SelectorOptions, TaskSelector
from .vectors.neighbours import Neighbours

_DISCOUNT = 10
_TIE = 1e-12


class VoteKOptions(SelectorOptions):
    neighbours: PositiveInt = 150
    """How many of its nearest neighbours each example votes for. By default at most half of the pool."""

    def is_lowered_for(self, pool_size: int) -> bool:
        """Whether the default is too many. The more of the pool each votes for, the more the votes tie."""
        return "neighbours" not in self.model_fields_set and pool_size // 2 < self.neighbours

    def warning_for(self, pool_size: int) -> str | None:
        if pool_size > self.neighbours + 1 or self.is_lowered_for(pool_size):
            return None
        return (
            f"in a pool of {pool_size}, every example votes for all others, so votek picks the first rows. "
            "Lower selectors.votek.neighbours"
        )


class VoteK(TaskSelector):
    """Picks the example with most votes, again and again. Each pick weakens those who voted for it."""

    Options = VoteKOptions
    needs_embeddings = True
    uses_encoder_gpus = True
    deterministic = True
    version = 2

    def __init__(self, candidates: Candidates, options: VoteKOptions) -> None:
        from scipy.sparse import csc_array

        super().__init__(candidates, options)
        size = len(candidates)
        count = size // 2 if options.is_lowered_for(size) else min(options.neighbours, size - 1)
        # As in its authors' code. Without this, the texts nearest the mean are everyone's neighbours.
        vectors = candidates.vectors - candidates.vectors.mean(axis=0)
        vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
        search = Neighbours(vectors, candidates.may_use_gpu)
        themselves = [frozenset([row]) for row in range(size)]
        ballots = np.concatenate(search.nearest(vectors, count, themselves))
        # A row for each candidate, and a column for each voter.
        votes = csc_array((np.ones(len(ballots)), ballots, np.arange(size + 1) * count), (size, size))
        self._votes = votes.tocsr()

    def choose(self, k: int, seed: int, banned: frozenset[int]) -> list[int]:
        shared = self._extend(k, [], frozenset())
        kept = [row for row in shared if row not in banned]
        return shared if kept == shared else self._extend(k, kept, banned)

    def _extend(self, k: int, start: Sequence[int], banned: frozenset[int]) -> list[int]:
        weights = np.ones(len(self.candidates))
        chosen: list[int] = []
        while len(chosen) < k:
            pick = (
                start[len(chosen)] if len(chosen) < len(start) else self._winner(weights, [*banned, *chosen])
            )
            chosen.append(pick)
            weights[self._votes[[pick]].indices] /= _DISCOUNT
            weights[pick] = 0
        return chosen

    def _winner(self, weights: np.ndarray, excluded: list[int]) -> int:
        scores = self._votes @ weights
        scores[excluded] = -1
        return int((scores >= scores.max() * (1 - _TIE)).argmax())  # Equal sums may round differently.
