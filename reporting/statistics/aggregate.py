"""One difference per method over all of its settings, which is far more exact than any one setting's."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .estimates import OVERALL_KEYS, Overall, Summary
from .intervals import mean_difference

Differences = NDArray[np.float64]
"""Seeds x examples."""


@dataclass
class _Pool:
    sums: dict[str, Differences] = field(default_factory=dict)
    """By target."""
    seeds: list[Sequence[int]] = field(default_factory=list)
    """Of each setting."""
    is_whole: bool = True
    """An interval over some of the settings would pass for one over all."""


class Pooling:
    """Settings on one target meet the same examples and seeds, so they are summed before any variance."""

    def __init__(self) -> None:
        self._pools = defaultdict[tuple[Any, ...], _Pool](_Pool)

    def add(self, summary: Summary, seeds: Sequence[int], differences: Differences | None) -> None:
        """`differences` is None for a setting that has too few seeds to be tested."""
        pool = self._pools[summary.key(OVERALL_KEYS), summary.calibration]
        pool.seeds.append(seeds)
        pool.is_whole &= differences is not None and seeds == pool.seeds[0]
        if pool.is_whole and differences is not None:
            pool.sums[summary.target] = pool.sums.get(summary.target, 0) + differences

    def estimates(self) -> list[Overall]:
        found = []
        for (key, calibration), pool in self._pools.items():
            if pool.is_whole:
                gap = mean_difference(joined(list(pool.sums.values()), len(pool.seeds)))
                axes = dict(zip(OVERALL_KEYS, key, strict=True))
                found.append(Overall(axes, calibration, gap.mean, gap.low, gap.high))
        return found


def joined(sums: Sequence[Differences], settings: int) -> Differences:
    """Every setting weighs the same. The targets are chosen, not drawn, so their gaps are no variance."""
    examples = sum(part.shape[1] for part in sums)
    mean = sum(part.mean() for part in sums) / settings
    return np.hstack([(part - part.mean()) * examples / (settings * part.shape[1]) for part in sums]) + mean
