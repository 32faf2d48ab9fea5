"""Simulates jobs whose true scores are known, and prints how far to trust the statistics (docs/report.md).

Usage: python benchmarks/intervals.py [TRIALS] [ranking] [drop] [settling]
"""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from contrast_icl.reporting.statistics.candidates import Candidate, paired_gap
from contrast_icl.reporting.statistics.estimates import Size
from contrast_icl.reporting.statistics.intervals import corrected
from contrast_icl.reporting.statistics.ranking import rank
from contrast_icl.reporting.statistics.robustness import drop_interval
from contrast_icl.reporting.statistics.sample import Sample, join_targets, pseudo_values
from contrast_icl.reporting.statistics.settling import sizes_to_settle
from contrast_icl.tasks.metrics import LABEL_METRICS, METRICS

OWN_NOISE = 0.5
"""Of each prediction. The noise of an example, which all configurations share, is 1, as is its evidence."""
REAL_LEAD = 0.1


@dataclass(frozen=True)
class Scenario:
    seeds: int
    """One stands for `choose`, to which each seed is a configuration."""
    examples: int
    bias: float
    """The standard deviation of each seed's shift toward one label."""
    copies: int = 1
    pairs: bool = False
    configurations: int = 8
    metric: str = "accuracy"
    rare: float = 0.5
    """The share of the rarer of the two labels."""

    @property
    def noise(self) -> float:
        return float(np.hypot(np.hypot(1, OWN_NOISE), self.bias))

    def true_score(self, skill: float, is_seeded: bool = True) -> float:
        """The metric on endless examples, as a mean over all seeds."""
        leans = self.bias * special.ndtri((np.arange(2000) + 0.5) / 2000) if is_seeded else np.zeros(1)
        noise = np.hypot(1, OWN_NOISE) if is_seeded else self.noise
        recalls = special.ndtr((skill + np.stack([leans, -leans])) / noise)
        shares = np.array([[self.rare], [1 - self.rare]])
        said = shares * recalls + (shares * (1 - recalls))[::-1]
        return float(
            np.mean(2 * shares * recalls / (shares + said) if self.metric == "macro-f1" else recalls)
        )

    def skill(self, score: float, is_seeded: bool) -> float:
        """The evidence for the true label that gives this score."""
        if self.metric != "macro-f1":
            return special.ndtri(score) * self.noise
        return optimize.brentq(lambda skill: self.true_score(skill, is_seeded) - score, 0, 20)  # pyright: ignore

    def draw(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, Sample]:
        """A target: each distinct text's label as a sign, how easy it is, and the sample with its copies."""
        texts = self.examples // self.copies
        halves = 2 if self.pairs else 1
        shares = None if self.rare == 0.5 else [1 - self.rare, self.rare]
        signs = np.resize([-1, 1], texts) if self.pairs else rng.choice([-1, 1], texts, p=shares)
        ease = rng.normal(size=texts // halves).repeat(halves)
        return (
            signs,
            ease,
            Sample.of(np.arange(texts).repeat(self.copies) // halves, signs.repeat(self.copies)),
        )

    def candidate(self, right: np.ndarray, sample: Sample) -> Candidate:
        """From its seeds x examples of rights and wrongs."""
        found = Candidate({}, dict(enumerate(right)), sample, len(right) == 1)
        if metric := LABEL_METRICS.get(self.metric):
            truth = sample.labels > 0
            scores = [pseudo_values(metric, truth, truth == row) for row in right]
            return replace(found, scores=dict(enumerate(scores)), right=found.scores)
        return found

    def __str__(self) -> str:
        examples = f"{self.examples:,}"
        if self.copies > 1:
            examples += f", each text {self.copies} times"
        if self.pairs:
            examples += ", in pairs"
        if self.metric != "accuracy":
            examples += f", {self.rare:.0%} of one label, by {METRICS[self.metric].title}"
        return f"{self.configurations} | {self.seeds} | {examples} | {self.bias:g}"


class Rates(NamedTuple):
    covered: float
    winner_covered: float
    expectation_error: float
    """What the winner is expected to score on new examples, less its true score."""
    false_lead: float
    """Of one configuration over a given other, seeded or deterministic: the higher of those two rates."""
    false_winner: float
    real_lead_found: float


SCENARIOS = [
    Scenario(5, 100, 0.1),
    Scenario(5, 1000, 0.4),
    Scenario(5, 1000, 0.8),
    Scenario(5, 1000, 1.5),
    Scenario(3, 100, 1.5),
    Scenario(3, 1000, 0.4),
    Scenario(3, 1000, 1.5),
    Scenario(3, 1000, 3),
    Scenario(5, 600, 0.1, copies=3),
    Scenario(5, 600, 0.1, copies=10),
    Scenario(5, 600, 0.1, pairs=True),
    Scenario(1, 600, 0, copies=10),
    Scenario(1, 600, 0, pairs=True),
    Scenario(1, 200, 0),
    Scenario(1, 200, 0, configurations=150),
    Scenario(5, 200, 0.1, metric="macro-f1", rare=0.1),
    Scenario(5, 1000, 0.4, metric="macro-f1", rare=0.05),
    Scenario(5, 1000, 1.5, metric="macro-f1", rare=0.1),
    Scenario(3, 1000, 0.8, metric="macro-f1", rare=0.1),
    Scenario(5, 600, 0.1, copies=3, metric="macro-f1", rare=0.1),
    Scenario(1, 200, 0, metric="macro-f1", rare=0.1),
    Scenario(1, 200, 0, metric="macro-f1", rare=0.03),
    Scenario(5, 1000, 0.8, metric="balanced-accuracy", rare=0.1),
    Scenario(3, 1000, 1.5, metric="balanced-accuracy", rare=0.1),
    Scenario(1, 200, 0, metric="balanced-accuracy", rare=0.1),
]


def simulated_jobs(scenario: Scenario, truths: Sequence[float], trials: int) -> Iterator[list[Candidate]]:
    """Yields candidates with these true scores. The last is deterministic, and leans anew each query."""
    rng = np.random.default_rng([scenario.seeds, scenario.examples, scenario.copies, len(truths)])
    skills = np.array([[[scenario.skill(one, at < len(truths))]] for at, one in enumerate(truths, 1)])
    for _ in range(trials):
        signs, ease, sample = scenario.draw(rng)
        leans = rng.normal(0, scenario.bias, (len(truths), scenario.seeds, 1)) * signs
        leans[-1] = rng.normal(0, scenario.bias, len(signs))
        right = skills + ease + leans + OWN_NOISE * rng.standard_normal(leans.shape, np.float32) > 0
        *seeded, fixed = right.repeat(scenario.copies, 2)
        yield [scenario.candidate(rows, sample) for rows in (*seeded, fixed[:1])]


def measure(scenario: Scenario, trials: int) -> Rates:
    truth = scenario.true_score(1, is_seeded=scenario.metric == "macro-f1")
    outcomes = []
    truths = [truth + REAL_LEAD] + [truth] * (scenario.configurations + 1)
    for better, *equals, fixed in simulated_jobs(scenario, truths, trials):
        own = equals[0].interval()
        ranking = rank(equals)
        winner = ranking.best
        gaps = [paired_gap(equals[0], other) for other in (equals[1], fixed)]
        lead = paired_gap(better, equals[0])
        outcomes.append(
            [
                own.low <= truth <= own.high,
                winner.low <= truth <= winner.high,
                winner.mean - ranking.optimism - truth,
                *(gap is not None and gap.is_clear for gap in gaps),
                ranking.is_clear,
                lead is not None and lead.is_clear_lead,
            ]
        )
    covered, winner_covered, error, *false_leads, false_winner, found = np.mean(outcomes, 0).tolist()
    return Rates(covered, winner_covered, error, max(false_leads), false_winner, found)


@dataclass(frozen=True)
class Shift:
    """One configuration on a target in distribution, and on others out of it."""

    inside: Scenario
    outside: tuple[int, ...]
    """The number of examples in each."""
    skills: tuple[float, float] = (1.2, 0.7)
    """The evidence for the true label, in and out."""
    shared: float = 0.5
    """The correlation of a seed's lean on one target with its lean on another."""

    def __str__(self) -> str:
        own = self.inside
        scores = " and ".join(f"{own.true_score(skill):.0%}" for skill in self.skills)
        return f"{str(own).partition(' | ')[2]} | {' + '.join(map(str, self.outside))} | {scores}"


SHIFTS = [
    Shift(Scenario(5, 200, 0.1), (200,)),
    Shift(Scenario(5, 1000, 0.4), (1000, 100, 300)),
    Shift(Scenario(5, 1000, 0.8), (1000,), shared=0),
    Shift(Scenario(5, 1000, 0.8), (1000,), shared=1),
    Shift(Scenario(5, 1000, 1.5), (1000, 1000)),
    Shift(Scenario(3, 1000, 1.5), (1000,)),
    Shift(Scenario(3, 1000, 0.8), (1000,), (2, 0.5), shared=1),
    Shift(Scenario(2, 100, 0.4), (100,)),
    Shift(Scenario(5, 30, 0.1), (1000,), (2.2, 1)),
    Shift(Scenario(1, 30, 0), (1000,), (2.2, 1)),
    Shift(Scenario(1, 200, 0), (200, 50)),
    Shift(Scenario(5, 600, 0.1, copies=10), (600,)),
    Shift(Scenario(5, 200, 0.1, pairs=True), (200,)),
    Shift(Scenario(5, 300, 0.4, metric="macro-f1", rare=0.1), (300, 300)),
    Shift(Scenario(1, 200, 0, metric="macro-f1", rare=0.1), (200,)),
    Shift(Scenario(3, 500, 0.8, metric="balanced-accuracy", rare=0.1), (500,)),
]


def simulated_target(
    scenario: Scenario, skill: float, leans: np.ndarray, rng: np.random.Generator, first_unit: int = 0
) -> Candidate:
    """One configuration, whose seeds have these leans."""
    signs, ease, sample = scenario.draw(rng)
    right = skill + ease + leans[:, None] * signs + rng.normal(0, OWN_NOISE, (len(leans), len(signs))) > 0
    sample = replace(sample, units=sample.units + first_unit)
    return scenario.candidate(right.repeat(scenario.copies, 1), sample)


def mean_of(targets: Sequence[Candidate]) -> Candidate:
    def joined(matrices: list) -> dict[int, np.ndarray]:
        return dict(enumerate(join_targets(matrices, len(targets))))

    return replace(
        targets[0],
        scores=joined([one.matrix() for one in targets]),
        sample=Sample.joined([one.sample for one in targets]),
        right=targets[0].right and joined([one.rights() for one in targets]),
    )


def measure_drop(shift: Shift, trials: int) -> tuple[float, float]:
    """How often the interval holds the true drop, and its mean width over that of the drops' middle 95%."""
    own = shift.inside
    rng = np.random.default_rng([own.seeds, own.examples, *shift.outside])
    truth = own.true_score(shift.skills[0]) - own.true_score(shift.skills[1])
    outcomes = []
    for _ in range(trials):
        common = rng.normal(0, own.bias * shift.shared**0.5, own.seeds)
        inside, *outside = (
            simulated_target(
                replace(own, examples=examples),
                shift.skills[min(at, 1)],
                common + rng.normal(0, own.bias * (1 - shift.shared) ** 0.5, own.seeds),
                rng,
                first_unit=at * 10**6,
            )
            for at, examples in enumerate((own.examples, *shift.outside))
        )
        other = mean_of(outside)
        outcomes.append([inside.mean - other.mean, *drop_interval(inside, other)])
    drops, lows, highs = np.array(outcomes).T
    width = np.mean(highs - lows) / np.ptp(np.quantile(drops, [0.025, 0.975]))
    return float(np.mean((lows <= truth) & (truth <= highs))), float(width)


class Settling(NamedTuple):
    """How often a lead is clear in a new job of the size that the report names."""

    settled: float
    """If it is truly as large as it looked."""
    settled_by_a_third: float
    """The same, with a third of what the report would add."""
    settled_in_truth: float
    """At its true size."""


UNCLEAR_LEADS = [
    (Scenario(1, 200, 0), [0.04]),
    (Scenario(5, 200, 0.1), [0.02]),
    (Scenario(3, 200, 0.4), [0.04]),
    (Scenario(5, 1000, 0.8), [0.04]),
    (Scenario(3, 500, 1.5), [0.08]),
    (Scenario(5, 600, 0.1, copies=3), [0.02]),
    (Scenario(5, 300, 0.4, metric="macro-f1", rare=0.1), [0.03]),
    (Scenario(5, 200, 0.4), [0.03, 0.03, 0.04, 0.08]),
]
"""Each with the best's true lead over each of its rivals."""
_MOST_PREDICTIONS = 300_000
"""Of one configuration. Larger jobs take too long to simulate."""


def simulated_leads(scenario: Scenario, leads: Sequence[float], rng: np.random.Generator) -> list[Candidate]:
    """A configuration and its rivals on one target, which it truly beats by `leads`."""
    truth = scenario.true_score(1, is_seeded=scenario.metric == "macro-f1")
    signs, ease, sample = scenario.draw(rng)
    margins = (
        scenario.skill(truth - lead, True)
        + ease
        + rng.normal(0, scenario.bias, (scenario.seeds, 1)) * signs
        + rng.normal(0, OWN_NOISE, (scenario.seeds, len(signs)))
        for lead in (0, *leads)
    )
    return [scenario.candidate((one > 0).repeat(scenario.copies, 1), sample) for one in margins]


def measure_settling(scenario: Scenario, leads: Sequence[float], trials: int) -> Settling:
    """Follows the report's advice `trials` times, after jobs that the best won without a clear lead."""
    rng = np.random.default_rng([scenario.seeds, scenario.examples, scenario.copies])

    def unbeaten(best: Candidate, *rivals: Candidate) -> list[Candidate]:
        gaps = corrected([paired_gap(best, one) for one in rivals])
        return [one for one, gap in zip(rivals, gaps, strict=True) if not (gap and gap.is_clear_lead)]

    def grown(size: Size, share: float) -> Scenario:
        seeds, examples = (
            round(now + share * ((wanted or now) - now))
            for now, wanted in ((scenario.seeds, size.seeds), (scenario.examples, size.examples))
        )
        return replace(scenario, seeds=seeds, examples=examples)

    outcomes = []
    while len(outcomes) < trials:
        best, *rivals = simulated_leads(scenario, leads, rng)
        seen = [best.mean - one.mean for one in rivals]
        if min(seen) <= 0 or not (close := unbeaten(best, *rivals)):
            continue
        for size in sizes_to_settle([(best, one) for one in close]):
            whole = grown(size, 1)
            if whole.seeds * whole.examples <= _MOST_PREDICTIONS:
                jobs = ((whole, seen), (grown(size, 1 / 3), seen), (whole, leads))
                outcomes.append([not unbeaten(*simulated_leads(*job, rng)) for job in jobs])
    return Settling(*np.mean(outcomes, 0).tolist())


def ranking_rows(trials: int) -> Iterator[str]:
    for one in SCENARIOS:
        rates = measure(one, trials)
        cells = [f"{rate:.1%}" for rate in rates]
        cells[2] = f"{100 * rates.expectation_error:+.1f}"
        yield f"{one} | {' | '.join(cells)}"


def drop_rows(trials: int) -> Iterator[str]:
    yield "Seeds | Examples in | Label bias | Examples out | True scores | Interval covers | Width over need"
    for one in SHIFTS:
        covered, width = measure_drop(one, trials)
        yield f"{one} | {covered:.1%} | {width:.2f}"


def settling_rows(trials: int) -> Iterator[str]:
    yield "Seeds | Examples | Label bias | True lead | Settled | With a third of it | At its true size"
    for scenario, leads in UNCLEAR_LEADS:
        rates = " | ".join(f"{rate:.0%}" for rate in measure_settling(scenario, leads, trials))
        points = ", ".join(f"{100 * lead:g}" for lead in leads)
        yield f"{str(scenario).partition(' | ')[2]} | {points} | {rates}"


TABLES = {"ranking": ranking_rows, "drop": drop_rows, "settling": settling_rows}

if __name__ == "__main__":
    for name in sys.argv[2:] or TABLES:
        for row in TABLES[name](int(sys.argv[1]) if sys.argv[1:] else 1000):
            print(f"| {row} |", flush=True)
