"""Intervals and tests for a mean that varies with both the seed and the examples."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import special

_UPPER_QUANTILE = 0.975


@dataclass(frozen=True)
class Estimate:
    mean: float
    low: float
    high: float
    p: float | None = None


def accuracy_interval(correct: NDArray[np.bool_] | NDArray[np.float64]) -> Estimate:
    """Accuracy and its 95% interval, from a seeds x examples matrix.

    One seed gives Wilson's interval, and more seeds never give a narrower one.
    """
    mean = float(correct.mean())
    seeds, examples = correct.shape
    low, high = wilson(mean, examples)
    if seeds > 1:
        margin = _margin(variance_parts(correct.astype(float)), _UPPER_QUANTILE)
        low, high = min(low, mean - margin), max(high, mean + margin)
    return Estimate(mean, max(low, 0.0), min(high, 1.0))


def mean_difference(differences: NDArray[np.float64]) -> Estimate:
    """Tests a seeds x examples matrix of paired differences.

    One row gives the paired t-test. More rows never give a narrower interval than that test of their mean.
    """
    mean = float(differences.mean())
    # Seeds that err on opposite examples can have equal means, and cancel the examples' variance as well.
    tests = [_margin_and_p(values, mean) for values in (differences, differences.mean(0, keepdims=True))]
    margin = max(margin for margin, _ in tests)
    return Estimate(mean, max(mean - margin, -1.0), min(mean + margin, 1.0), max(p for _, p in tests))


def _margin_and_p(differences: NDArray[np.float64], mean: float) -> tuple[float, float]:
    """Half the interval's width, and the p-value."""
    if parts := variance_parts(differences):
        return _margin(parts, _UPPER_QUANTILE), _p_value(parts, abs(mean))
    # There is no variance to estimate, so this bounds the share of examples that could differ.
    examples = differences.shape[1]
    if abs(mean) < 1e-12:
        return wilson(0, examples)[1], 1.0
    # Clopper and Pearson's bound is the one that agrees with the sign test.
    share = 1 - (1 - _UPPER_QUANTILE) ** (1 / examples)
    return 2 * abs(mean) * share, min(1.0, 2 * 0.5**examples)


def variance_parts(values: NDArray[np.float64]) -> list[tuple[float, int]]:
    """The variance of the grand mean under crossed random effects, as (variance, degrees of freedom) parts.

    One is the spread of the seeds' means. The other comes from the examples, which all seeds share.
    """
    seeds, examples = values.shape
    by_seed, by_example = values.mean(1), values.mean(0)
    parts = [(float(by_seed.var(ddof=1)) / seeds, seeds - 1)] if seeds > 1 else []
    if examples > 1:
        shared = float(by_example.var(ddof=1))
        if seeds > 1:
            residuals = values - by_seed[:, None] - by_example + values.mean()
            shared -= float(np.square(residuals).sum()) / ((seeds - 1) * (examples - 1) * seeds)
        parts.append((shared / examples, examples - 1))
    return [(variance, freedom) for variance, freedom in parts if variance > 1e-18]


def wilson(share: float, count: int) -> tuple[float, float]:
    """Wilson's 95% interval. scipy's needs a whole number of successes, which a mean over seeds is not."""
    z = float(special.ndtri(_UPPER_QUANTILE))
    centre = share + z * z / (2 * count)
    margin = z * (share * (1 - share) / count + z * z / (4 * count * count)) ** 0.5
    low, high = ((centre + sign * margin) / (1 + z * z / count) for sign in (-1, 1))
    return min(max(low, 0.0), share), max(min(high, 1.0), share)


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjusts p-values by Holm's step-down method, keeping their order."""
    order = np.argsort(p_values, kind="stable")
    scaled = np.asarray(p_values, float)[order] * np.arange(len(order), 0, -1)
    adjusted = np.empty(len(order))
    adjusted[order] = np.minimum(np.maximum.accumulate(scaled), 1)
    return adjusted.tolist()


def _margin(parts: Sequence[tuple[float, int]], quantile: float) -> float:
    """Half the interval's width, with each variance under its own t quantile.

    A single quantile by Satterthwaite's rule covers too little with few seeds.
    """
    return float(
        sum(variance * special.stdtrit(freedom, quantile) ** 2 for variance, freedom in parts) ** 0.5
    )


def _p_value(parts: Sequence[tuple[float, int]], distance: float) -> float:
    """Finds the level at which the interval just reaches zero, so that p and the interval always agree."""
    t = distance / sum(variance for variance, _ in parts) ** 0.5
    # It lies between the t-tests with the most and the fewest degrees of freedom.
    tails = [max(float(special.stdtr(freedom, -t)), 1e-100) for _, freedom in parts]
    low, high = min(tails), max(tails)
    while high > low * (1 + 1e-6):
        middle = (low * high) ** 0.5
        low, high = (middle, high) if _margin(parts, middle) > distance else (low, middle)
    return min(2 * high, 1.0)
