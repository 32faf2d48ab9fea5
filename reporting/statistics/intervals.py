"""Intervals and tests for a mean that varies with both the seed and the examples.

These are crossed random effects, since every seed meets the same examples. So the mean's variance has a part
from the seeds and a cluster-robust part from the examples, which `_margin` joins.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, special

from .estimates import ALPHA, Estimate, Gap
from .sample import Sample, Scores

Part = tuple[float, float]
"""A variance, and its degrees of freedom."""

_UNSEEN_SEED = 0.1
"""Set by simulation: see benchmarks/intervals.py."""
_Z = float(special.ndtri(1 - ALPHA / 2))
_EVEN_STEPS = (np.arange(1000) + 0.5) / 1000


@dataclass(frozen=True)
class Choice:
    """The candidates from which a winner was picked."""

    count: int = 1
    correlation: float = 0.0
    """Of their scores over the examples, on average."""
    seed_variance: float = 0.0
    """What the seeds give to their means, on average."""


def score_interval(
    scores: NDArray[Any],
    sample: Sample | None = None,
    among: Choice | None = None,
    rights: Scores | None = None,
) -> Estimate:
    """A result from 0 to 1, with its 95% interval. By default, examples are independent.

    One seed gives Wilson's interval, and more seeds never give a narrower one. For the best `among` several,
    luck has only helped, so only the lower limit moves (Benjamini, Hechtlinger and Stark, 2019).
    """
    scores = scores.astype(float)
    sample = sample or Sample.of(np.arange(scores.shape[1]))
    among = among or Choice()
    mean = float(scores.mean())
    size = _effective_size(scores, sample)
    if rights is not None:
        size = min(size, _size_if_balanced(mean, sample, rights))
    size /= _widening(sample)
    z = _normal_maximum(among.count, round(among.correlation, 2))
    low = wilson(mean, size, z)[0]
    high = wilson(mean, size)[1]
    if len(scores) == 1:
        return Estimate(mean, low, high, few_seeds=False)
    examples = example_variance(scores, sample)
    seeds = seed_variance(scores, sample, rights)
    seeds_below = max(
        seeds[0] ** 0.5 * _student_maximum(among.count, seeds[1]),
        among.seed_variance**0.5 * _normal_maximum(among.count, 0.0),
    )
    below = np.hypot(seeds_below, _margin([examples]) * z / _Z)
    return Estimate(
        mean,
        max(min(low, mean - float(below)), 0.0),
        min(max(high, mean + _margin([seeds, examples])), 1.0),
        few_seeds=bool(seeds_below + _margin([seeds]) >= 1),
    )


def _widening(sample: Sample) -> float:
    """What the examples' variance is multiplied by, so that an interval holds wherever a race stopped.

    This is Bonferroni's correction over the looks. The seeds are the same at each, and need none.
    """
    return float(special.ndtri(1 - ALPHA / 2 / sample.looks) / _Z) ** 2


def _effective_size(scores: Scores, sample: Sample) -> float:
    """How many independent rights and wrongs would be as precise (Korn and Graubard, 1998), at most."""
    mean = float(scores.mean())
    variance = float(sample.by_unit(scores.mean(0, keepdims=True)).var()) / sample.unit_count
    if min(variance, mean * (1 - mean)) < 1e-15:
        return sample.size
    return min(sample.size, round(mean * (1 - mean) / variance, 6))


def _size_if_balanced(mean: float, sample: Sample, rights: Scores) -> float:
    """The size at which a score has the variance that its labels' recalls would have, were they equal.

    A rare label's few examples can all be right by luck, and then show no variance. It is the recalls that
    are binomial. Macro-F1 can lie far below them, where a share's variance is greater than its own.
    """
    recall = float(sample.by_label(rights)[0].mean())
    own, of_recalls = mean * (1 - mean), recall * (1 - recall)
    return sample.balanced_size * (max(own / of_recalls, 1) if of_recalls > 1e-12 else 1)


def mean_difference(differences: Scores, sample: Sample | None = None, rights: Scores | None = None) -> Gap:
    """Tests a seeds x examples matrix of paired differences. By default, examples are independent.

    One row gives the paired t-test. More rows never give a narrower interval than that test of their mean.
    """
    sample = sample or Sample.of(np.arange(differences.shape[1]))
    mean = float(differences.mean())
    tests = [_margin_and_p(differences, sample, mean, rights)]
    if len(differences) > 1:
        # Seeds that err on opposite examples can have equal means, and cancel the examples' variance as well.
        tests.append(_margin_and_p(differences.mean(0, keepdims=True), sample, mean))
    margin = max(margin for margin, _ in tests)
    return Gap(mean, max(mean - margin, -1.0), min(mean + margin, 1.0), max(p for _, p in tests))


def _margin_and_p(
    differences: Scores, sample: Sample, mean: float, rights: Scores | None = None
) -> tuple[float, float]:
    """Half the interval's width, and the p-value."""
    parts = (seed_variance(differences, sample, rights), example_variance(differences, sample))
    if parts := [(variance, freedom) for variance, freedom in parts if variance > 1e-18]:
        return _margin(parts), _p_value(parts, abs(mean))
    # There is no variance to estimate, so this bounds the share of examples that could differ.
    if abs(mean) < 1e-12:
        return wilson(0, sample.size / _widening(sample))[1], 1.0
    # Clopper and Pearson's bound is the one that agrees with the sign test.
    share = 1 - (ALPHA / 2 / sample.looks) ** (1 / sample.size)
    return 2 * abs(mean) * share, min(1.0, 2 * sample.looks * 0.5**sample.size)


def seed_variance(scores: Scores, sample: Sample, rights: Scores | None = None) -> Part:
    """The variance that the choice of seeds gives the mean.

    Label bias makes a few seeds look steadier than they are. A seed that favours a label gains on its
    examples about what it loses on the others, until the bias is large. So the covariance of the labels'
    means is shrunk toward its diagonal (Schäfer and Strimmer, 2005), the more the fewer the seeds. And
    seeds that all give one label hide how well a fairer one would do, so a small part of one is counted.

    Pseudo-values do not show how each label fares. So they come with `rights`, the rights and wrongs of the
    same predictions, in which the labels are taken to weigh the same.
    """
    seeds = len(scores)
    if seeds == 1:
        return 0.0, 1
    means, shares = sample.by_label(scores if rights is None else rights)
    seen = (means @ shares).var(ddof=1)
    mean, spread, own = scores.mean(), scores.var(), seen
    if rights is not None:
        shares = np.ones(len(shares)) / len(shares)
        seen, own = (means @ shares).var(ddof=1), scores.mean(1).var(ddof=1)
        mean = means.mean()
        spread = sample.by_label(np.square(rights))[0].mean() - mean * mean
    unrelated = means.var(0, ddof=1) @ np.square(shares)
    lean = np.square(means.mean(0) - mean) @ shares
    # The share of the variance that the label explains is 1 where every example gets the same answer.
    unseen = lean * lean / max(spread, 1e-12)
    variance = own + max(unrelated - seen, 0) / (seeds + 2) + _UNSEEN_SEED * unseen / seeds
    return float(variance) / seeds, seeds - 1


def example_variance(scores: Scores, sample: Sample) -> Part:
    """The variance that the choice of examples gives the mean, which all seeds share (crossed effects)."""
    values = sample.by_unit(scores)
    seeds, units = values.shape
    if units == 1:
        return 0.0, 1
    by_unit = values.mean(0)
    shared = float(by_unit.var(ddof=1))
    for_looks = (_widening(sample) - 1) * shared
    if seeds > 1:
        residuals = values - values.mean(1, keepdims=True) - by_unit + values.mean()
        shared -= float(np.square(residuals).sum()) / ((seeds - 1) * (units - 1) * seeds)
    return (max(shared, 0.0) + for_looks) / units, max(sample.size - 1, 1)


def wilson(share: float, count: float, z: float = _Z) -> tuple[float, float]:
    """Wilson's interval. scipy's needs a whole number of successes, which a mean over seeds is not."""
    centre = share + z * z / (2 * count)
    margin = z * (max(share * (1 - share), 0) / count + z * z / (4 * count * count)) ** 0.5
    low, high = ((centre + sign * margin) / (1 + z * z / count) for sign in (-1, 1))
    return min(max(low, 0.0), share), max(min(high, 1.0), share)


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjusts p-values by Holm's step-down method, keeping their order."""
    order = np.argsort(p_values, kind="stable")
    scaled = np.asarray(p_values, float)[order] * np.arange(len(order), 0, -1)
    adjusted = np.empty(len(order))
    adjusted[order] = np.minimum(np.maximum.accumulate(scaled), 1)
    return adjusted.tolist()


def corrected(gaps: Sequence[Gap | None]) -> list[Gap | None]:
    """Gives each gap Holm's p-value. One that could not be tested still counts."""
    adjusted = holm([gap.p if gap else 1.0 for gap in gaps])
    return [gap and replace(gap, p=p) for gap, p in zip(gaps, adjusted, strict=True)]


@cache
def _normal_maximum(count: int, correlation: float) -> float:
    """The 95% point of the greatest of equally correlated normals (Dunnett, 1955), or else 1.96."""
    shared = special.ndtri(_EVEN_STEPS) * correlation**0.5
    own = max(1 - correlation, 1e-6) ** 0.5
    return max(_Z, _solve(lambda q: special.ndtr((q - shared) / own) ** count))


@cache
def _student_maximum(count: int, freedom: float) -> float:
    """The 95% point of the studentised maximum, or else Student's two-sided one."""
    ratios = np.sqrt(special.chdtri(freedom, _EVEN_STEPS) / freedom)
    return max(_margin([(1, freedom)]), _solve(lambda q: special.ndtr(q * ratios) ** count))


def _solve(chances: Callable[[float], Any]) -> float:
    """Finds where the mean of some chances reaches 95%."""
    root: Any = optimize.brentq(lambda q: chances(q).mean() - (1 - ALPHA), 0, 1000)
    return root


def _margin(parts: Sequence[Part], tail: float = ALPHA / 2) -> float:
    """Half an interval's width, with each variance under its own t quantile (Banerjee, 1961).

    A single quantile by Satterthwaite's rule covers too little with few seeds.
    """
    return float(sum(variance * special.stdtrit(freedom, tail) ** 2 for variance, freedom in parts) ** 0.5)


def _p_value(parts: Sequence[Part], distance: float) -> float:
    """Finds the level at which the interval just reaches zero, so that p and the interval always agree."""
    t = distance / sum(variance for variance, _ in parts) ** 0.5
    # It lies between the t-tests with the most and the fewest degrees of freedom.
    tails = [max(float(special.stdtr(freedom, -t)), 1e-100) for _, freedom in parts]
    low, high = min(tails), max(tails)
    while high > low * (1 + 1e-6):
        middle = (low * high) ** 0.5
        low, high = (middle, high) if _margin(parts, middle) > distance else (low, middle)
    return min(2 * high, 1.0)
