"""Answers a job's main question: which configuration did best, and whether that means anything."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...core.cell import SELECTION_KEYS, Cell, axes_except
from .aggregate import join_targets
from .estimates import CALIBRATIONS, Answer, Gap, Placing, grouped
from .intervals import Estimate, mean_difference
from .metrics import CellMetrics, label_bias
from .ranking import Candidate, Standing, paired_gap, rank

Configuration = tuple[tuple[str, Any], ...]
"""Values on all axes but the target and the seed."""
_OF_DEMONSTRATIONS = {*SELECTION_KEYS, "overflow", "order"} - {"shots"}


@dataclass(frozen=True)
class ScoredCell:
    cell: Cell
    metrics: CellMetrics
    deterministic: bool
    flags: Sequence[str] = ()


Runs = Mapping[str, Mapping[int, ScoredCell]]
"""One configuration's cells, by target and seed."""


def configuration_of(cell: Cell) -> Configuration:
    """At zero shots, cells that differ only in their demonstrations are one configuration."""
    names = [name for name in axes_except("target", "seed") if cell.shots or name not in _OF_DEMONSTRATIONS]
    return tuple((name, getattr(cell, name)) for name in names)


def answers(cells: Sequence[ScoredCell]) -> list[Answer]:
    """An answer for each target. Several that ran the same configurations get a joint one first."""
    runs: dict[Configuration, dict[str, dict[int, ScoredCell]]] = {}
    # Cut prompts measure the cutting, not the method. Zero shots come first, so that they win a tie.
    uncut = [one for one in cells if "cut" not in one.flags]
    for one in sorted(uncut, key=lambda one: one.cell.shots > 0):
        by_target = runs.setdefault(configuration_of(one.cell), {})
        by_target.setdefault(one.cell.target, {}).setdefault(one.cell.seed, one)
    targets = list(grouped(uncut, lambda one: one.cell.target))
    found = [
        _answer([target], {key: {target: own[target]} for key, own in runs.items() if target in own})
        for target in targets
    ]
    if len(targets) > 1 and all(len(own) == len(targets) and _seeds(own) for own in runs.values()):
        found.insert(0, _answer(targets, runs))
    return found


def as_candidate(runs: Runs, calibration: str, key: Any = None) -> Candidate[Any] | None:
    """What a configuration got right, with each target weighing the same. None without that calibration."""
    cells = _cells(runs)
    if any(calibration not in one.metrics.correct for one in cells):
        return None
    seeds = _seeds(runs)
    matrices = [
        [runs[target][seed].metrics.correct[calibration] for seed in seeds] for target in sorted(runs)
    ]
    return Candidate(key, dict(zip(seeds, _joined(matrices), strict=True)), cells[0].deterministic)


def as_gap(estimate: Estimate | None) -> Gap | None:
    return estimate and Gap(estimate.mean, estimate.low, estimate.high, estimate.p or 0.0)


def _answer(targets: Sequence[str], runs: Mapping[Configuration, Runs]) -> Answer:
    candidates = {
        (key, calibration): found
        for calibration in CALIBRATIONS
        for key, own in runs.items()
        if (found := as_candidate(own, calibration, (key, calibration)))
    }
    ranking = rank(list(candidates.values()))
    placings = [_placing(one, candidates[one.key], runs[one.key[0]]) for one in ranking.standings]
    best_runs = runs[ranking.leader.key[0]]
    by_target = [next(iter(best_runs[target].values())).metrics for target in sorted(targets)]
    answer = Answer(
        list(targets), sum(len(one.correct["none"]) for one in by_target), placings, ranking.optimism
    )
    if all(one.label_shares for one in by_target):
        labels = [max(one.label_shares, key=one.label_shares.__getitem__) for one in by_target]
        right = [
            [one.truth == list(one.label_shares).index(label)]
            for one, label in zip(by_target, labels, strict=True)
        ]
        answer = replace(answer, commonest_label=labels[0] if len(set(labels)) == 1 else None)
    elif all(one.chance is not None for one in by_target):
        right = [[one.chance] for one in by_target]
        answer = replace(answer, by_guessing=True)
    else:
        return answer
    always = Candidate(None, {0: _joined(right)[0]})
    if gap := as_gap(paired_gap(candidates[ranking.leader.key], always)):
        # Bonferroni's correction, since any of the candidates could have been the leader.
        gap = replace(gap, p=min(gap.p * len(candidates), 1.0))
    return replace(answer, commonest=float(always.matrix().mean()), over_commonest=gap)


def _placing(standing: Standing[Any], candidate: Candidate[Any], runs: Runs) -> Placing:
    configuration, calibration = standing.key
    cells = _cells(runs)
    accuracy = standing.accuracy
    if len(runs) > 1:  # Wilson's interval would overlook that a small target's examples weigh more.
        weighted = mean_difference(candidate.matrix())
        accuracy = Estimate(
            accuracy.mean, max(min(accuracy.low, weighted.low), 0), max(accuracy.high, weighted.high)
        )
    return Placing(
        axes=dict(configuration),
        calibration=calibration,
        accuracy=accuracy.mean,
        low=accuracy.low,
        high=accuracy.high,
        uncalibrated=float(np.mean([one.metrics.correct["none"].mean() for one in cells])),
        gap=as_gap(standing.gap),
        flags=list(dict.fromkeys(flag for one in cells for flag in one.flags if "constant" not in flag)),
        **label_bias([one.metrics for one in cells], "none"),
    )


def _seeds(runs: Runs) -> list[int]:
    """The seeds that have finished on every target."""
    return sorted(set.intersection(*map(set, runs.values())))


def _cells(runs: Runs) -> list[ScoredCell]:
    seeds = _seeds(runs)
    return [own[seed] for own in runs.values() for seed in seeds]


def _joined(by_target: Sequence[Any]) -> Any:
    """Joins a seeds x examples matrix of each target."""
    if len(by_target) == 1:
        return by_target[0]
    return join_targets([np.array(matrix, float) for matrix in by_target], len(by_target))
