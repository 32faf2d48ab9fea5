"""Simulates jobs whose true accuracies are known, and prints the table of docs/report.md on how far to trust
the statistics.

Usage: python benchmarks/intervals.py [TRIALS]
"""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from contrast_icl.reporting.statistics.candidates import Candidate, paired_gap
from contrast_icl.reporting.statistics.intervals import accuracy_interval
from contrast_icl.reporting.statistics.ranking import rank
from contrast_icl.reporting.statistics.sample import Sample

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

    @property
    def noise(self) -> float:
        return float(np.hypot(np.hypot(1, OWN_NOISE), self.bias))

    def __str__(self) -> str:
        examples = f"{self.examples:,}"
        if self.copies > 1:
            examples += f", each text {self.copies} times"
        if self.pairs:
            examples += ", in pairs"
        return f"{self.configurations} | {self.seeds} | {examples} | {self.bias:g}"


class Rates(NamedTuple):
    covered: float
    winner_covered: float
    expectation_error: float
    """What the winner is expected to score on new examples, less its true accuracy."""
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
]


def simulated_jobs(scenario: Scenario, accuracies: Sequence[float], trials: int) -> Iterator[list[Candidate]]:
    """Yields candidates with these true accuracies. The last is deterministic, and leans anew each query."""
    rng = np.random.default_rng([scenario.seeds, scenario.examples, scenario.copies, len(accuracies)])
    texts = scenario.examples // scenario.copies
    halves = 2 if scenario.pairs else 1
    units = np.arange(texts).repeat(scenario.copies) // halves
    skills = special.ndtri(accuracies)[:, None, None] * scenario.noise
    for _ in range(trials):
        signs = np.resize([-1, 1], texts) if scenario.pairs else rng.choice([-1, 1], texts)
        ease = rng.normal(size=texts // halves).repeat(halves)
        leans = rng.normal(0, scenario.bias, (len(accuracies), scenario.seeds, 1)) * signs
        leans[-1] = rng.normal(0, scenario.bias, texts)
        right = skills + ease + leans + OWN_NOISE * rng.standard_normal(leans.shape, np.float32) > 0
        *seeded, fixed = right.repeat(scenario.copies, 2)
        sample = Sample.of(units, signs.repeat(scenario.copies))
        yield [
            *(Candidate(i, dict(enumerate(rows)), sample, len(rows) == 1) for i, rows in enumerate(seeded)),
            Candidate(len(seeded), {0: fixed[0]}, sample),
        ]


def measure(scenario: Scenario, trials: int) -> Rates:
    truth = float(special.ndtr(1 / scenario.noise))
    outcomes = []
    accuracies = [truth + REAL_LEAD] + [truth] * (scenario.configurations + 1)
    for better, *equals, fixed in simulated_jobs(scenario, accuracies, trials):
        own = accuracy_interval(equals[0].matrix(), fixed.sample)
        ranking = rank(equals)
        winner = ranking.leader.accuracy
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


if __name__ == "__main__":
    for one in SCENARIOS:
        rates = measure(one, int(sys.argv[1]) if sys.argv[1:] else 1000)
        cells = [f"{rate:.1%}" for rate in rates]
        cells[2] = f"{100 * rates.expectation_error:+.1f}"
        print(f"| {one} | {' | '.join(cells)} |", flush=True)
