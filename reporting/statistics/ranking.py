"""Ranks configurations that were scored on the same queries, allowing for the choice of the best of many."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from .estimates import ALPHA
from .intervals import Estimate, accuracy_interval, holm, mean_difference

K = TypeVar("K", bound=Hashable)
_RESAMPLES = 200


@dataclass(frozen=True)
class Candidate(Generic[K]):
    """One configuration, with what it got right."""

    key: K
    """The caller's name for it, such as a cell with a calibration."""
    correct: Mapping[int, NDArray[Any]]
    """For each seed, whether each query was right. All candidates have the same queries in the same order."""
    deterministic: bool = True
    """Whether its one row is all there is to it. If not, its seeds are a sample, and a test needs two."""

    def matrix(self, seeds: Sequence[int] | None = None) -> NDArray[np.float64]:
        """Seeds x queries. A deterministic candidate has one row, which stands for every seed."""
        chosen = self.correct if seeds is None or self.deterministic else seeds
        return np.array([self.correct[seed] for seed in chosen], float)


@dataclass(frozen=True)
class Standing(Generic[K]):
    """A candidate's place in a ranking."""

    key: K
    accuracy: Estimate
    gap: Estimate | None = None
    """The leader's lead over it: the interval is uncorrected, and `p` is Holm-corrected over all the others.
    None for the leader, and where too few seeds allow no test."""

    @property
    def is_behind(self) -> bool:
        """Whether it is clearly worse than the leader."""
        return self.gap is not None and self.gap.mean > 0 and self.gap.p is not None and self.gap.p < ALPHA


@dataclass(frozen=True)
class Ranking(Generic[K]):
    standings: list[Standing[K]]
    """Best first. Equal accuracies keep the order in which they were given."""
    optimism: float
    """By how much the leader's accuracy is estimated to flatter it, since these queries chose it."""

    @property
    def leader(self) -> Standing[K]:
        return self.standings[0]

    @property
    def contenders(self) -> list[Standing[K]]:
        """The others that are within noise of the leader, or could not be tested."""
        return [standing for standing in self.standings[1:] if not standing.is_behind]

    @property
    def is_clear(self) -> bool:
        """Whether the leader has rivals, and clearly beats every one."""
        return len(self.standings) > 1 and not self.contenders


def rank(candidates: Sequence[Candidate[K]]) -> Ranking[K]:
    """Orders one or more candidates by accuracy, and tests the leader against each of the others."""
    by_query = np.array([candidate.matrix().mean(0) for candidate in candidates], np.float32)
    standings = [Standing(one.key, accuracy_interval(one.matrix())) for one in candidates]
    # Rounding lets equal accuracies tie, whatever the order of their sums.
    order = sorted(range(len(candidates)), key=lambda i: -round(standings[i].accuracy.mean, 12))
    gaps = {i: paired_gap(candidates[order[0]], candidates[i]) for i in order[1:]}
    # One that cannot be tested still counts among those that the leader was picked from.
    corrected = holm([1.0 if gap is None or gap.p is None else gap.p for gap in gaps.values()])
    for (i, gap), p in zip(gaps.items(), corrected, strict=True):
        standings[i] = replace(standings[i], gap=gap and replace(gap, p=p))
    return Ranking([standings[i] for i in order], _optimism(by_query))


def shared_seeds(first: Candidate[Any], second: Candidate[Any]) -> list[int]:
    """The seeds on which two candidates can be paired. Empty if both are deterministic."""
    seeded = [set(side.correct) for side in (first, second) if not side.deterministic]
    return sorted(set.intersection(*seeded)) if seeded else []


def paired_differences(first: Candidate[Any], second: Candidate[Any]) -> NDArray[np.float64] | None:
    """First less second, as seeds x queries. None if seeds matter and the two share fewer than two.

    A test on queries alone would mistake one lucky seed for a better method.
    """
    seeds = shared_seeds(first, second)
    if len(seeds) < 2 and not (first.deterministic and second.deterministic):
        return None
    return first.matrix(seeds) - second.matrix(seeds)


def paired_gap(first: Candidate[Any], second: Candidate[Any]) -> Estimate | None:
    """By how much the first is better, with an uncorrected interval and p-value."""
    differences = paired_differences(first, second)
    return None if differences is None else mean_difference(differences)


def _optimism(by_query: NDArray[np.float32]) -> float:
    """The best accuracy, less what the best of a resample of the queries scores on those left out of it."""
    candidates, queries = by_query.shape
    if candidates < 2 or queries < 2:
        return 0.0
    rng = np.random.default_rng(0)
    means = by_query.mean(1)
    leader = means.argmax()
    losses = []
    for _ in range(_RESAMPLES):
        counts = np.bincount(rng.integers(queries, size=queries), minlength=queries)
        if (left_out := counts == 0).any():
            chosen = (by_query @ counts.astype(np.float32)).argmax()
            # Taking the leader on the same queries cancels the luck of which ones were left out.
            losses.append(float((by_query[leader, left_out] - by_query[chosen, left_out]).mean()))
    return max(float(np.mean(losses)), 0.0)
