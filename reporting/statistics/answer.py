"""Answers a job's main question: which configuration did best, and whether that means anything."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

import numpy as np

from ...tasks.measures import label_bias
from .candidates import (
    Candidate,
    ScoredCell,
    candidate_of,
    configuration_of,
    distinct,
    on_shared_seeds,
    paired_gap,
)
from .estimates import CALIBRATIONS, Answer, Placing, grouped
from .ranking import Standing, rank
from .sample import join_targets


def comparable(cells: Sequence[ScoredCell]) -> list[ScoredCell]:
    """Cut prompts measure the cutting, not the method. Zero shots come first, so that they win a tie."""
    uncut = [one for one in cells if "cut" not in one.flags]
    return distinct(sorted(uncut, key=lambda one: one.cell.shots > 0))


def answers(cells: Sequence[ScoredCell]) -> list[Answer]:
    """An answer for each target. Several that ran the same configurations get a joint one first."""
    kept = comparable(cells)
    targets = list(dict.fromkeys(one.cell.target for one in cells if "cut" not in one.flags))
    found = [_answer([target], [one for one in kept if one.cell.target == target]) for target in targets]
    runs = [on_shared_seeds(same) for same in grouped(kept, lambda one: configuration_of(one.cell)).values()]
    if len(targets) > 1 and all(len({one.cell.target for one in own}) == len(targets) for own in runs):
        found.insert(0, _answer(targets, [one for own in runs for one in own]))
    return found


def _answer(targets: Sequence[str], cells: Sequence[ScoredCell]) -> Answer:
    runs = grouped(cells, lambda one: configuration_of(one.cell))
    candidates = {
        (key, calibration): found
        for calibration in CALIBRATIONS
        for key, own in runs.items()
        if (found := candidate_of(own, calibration, (key, calibration)))
    }
    ranking = rank(list(candidates.values()))
    leader = candidates[ranking.leader.key]
    placings = [_placing(one, runs[one.key[0]]) for one in ranking.standings]
    best_runs = grouped(runs[leader.key[0]], lambda one: one.cell.target)
    by_target = [best_runs[target][0].metrics for target in sorted(targets)]
    seeds = None if leader.deterministic else len(leader.scores)
    answer = Answer(list(targets), len(leader.sample.units), placings, ranking.optimism, seeds)
    if all(one.label_shares for one in by_target):
        labels = [max(one.label_shares, key=one.label_shares.__getitem__) for one in by_target]
        right = [
            one.truth == list(one.label_shares).index(label)
            for one, label in zip(by_target, labels, strict=True)
        ]
        answer = replace(answer, commonest_label=labels[0] if len(set(labels)) == 1 else None)
    elif all(one.chance is not None for one in by_target):
        right = [one.chance for one in by_target]
        answer = replace(answer, by_guessing=True)
    else:
        return answer
    joined = join_targets([np.array([row], float) for row in right], len(right))
    always = Candidate(None, {0: joined[0]}, leader.sample)
    if gap := paired_gap(leader, always):
        # Bonferroni's correction, since any of the candidates could have been the leader.
        gap = replace(gap, p=min(gap.p * len(candidates), 1.0))
    return replace(answer, commonest=always.mean, over_commonest=gap)


def _placing(standing: Standing[Any], cells: Sequence[ScoredCell]) -> Placing:
    configuration, calibration = standing.key
    return Placing(
        axes=dict(configuration),
        calibration=calibration,
        accuracy=standing.accuracy.mean,
        low=standing.accuracy.low,
        high=standing.accuracy.high,
        few_seeds=standing.accuracy.few_seeds,
        uncalibrated=fmean(float(one.metrics.correct["none"].mean()) for one in cells),
        gap=standing.gap,
        flags=list(dict.fromkeys(flag for one in cells for flag in one.flags if "constant" not in flag)),
        **label_bias([one.metrics for one in cells], "none"),
    )
