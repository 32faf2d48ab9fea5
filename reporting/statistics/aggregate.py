"""Each method's mean difference from the baseline over all settings, which is more precise than any one."""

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
class _Totals:
    """One method's differences so far, under one condition and calibration."""

    sums: dict[str, Differences] = field(default_factory=dict)
    """The sum over settings, for each target."""
    seeds: list[Sequence[int]] = field(default_factory=list)
    """The seeds of each setting."""
    is_complete: bool = True
    """False once a setting is untested or has other seeds. An interval over the rest would mislead."""


class Aggregator:
    """Collects the differences of each setting, and estimates each method's mean.

    Settings on one target share examples and seeds, so they are summed before any variance is taken.
    """

    def __init__(self) -> None:
        self._totals = defaultdict[tuple[Any, ...], _Totals](_Totals)

    def add(self, summary: Summary, seeds: Sequence[int], differences: Differences | None) -> None:
        """Adds one setting. `differences` is None if it has too few seeds to be tested."""
        totals = self._totals[summary.key(OVERALL_KEYS), summary.calibration]
        totals.seeds.append(seeds)
        totals.is_complete &= differences is not None and seeds == totals.seeds[0]
        if totals.is_complete and differences is not None:
            totals.sums[summary.target] = totals.sums.get(summary.target, 0) + differences

    def estimates(self) -> list[Overall]:
        """The mean difference and its interval, for each method whose settings all have the same seeds."""
        found = []
        for (key, calibration), totals in self._totals.items():
            if totals.is_complete:
                gap = mean_difference(join_targets(list(totals.sums.values()), len(totals.seeds)))
                axes = dict(zip(OVERALL_KEYS, key, strict=True))
                found.append(Overall(axes, calibration, gap.mean, gap.low, gap.high))
        return found


def join_targets(sums: Sequence[Differences], settings: int) -> Differences:
    """Joins the targets' sums into one matrix in which every setting has the same weight.

    Each target is centred first: targets are not a random sample, so their gaps are not variance.
    """
    examples = sum(matrix.shape[1] for matrix in sums)
    mean = sum(matrix.mean() for matrix in sums) / settings
    return (
        np.hstack([(matrix - matrix.mean()) * examples / (settings * matrix.shape[1]) for matrix in sums])
        + mean
    )
