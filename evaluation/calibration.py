"""Content-free queries, whose scores show a prompt's bias toward each label."""

import math
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from ..core.engine import Score
from ..core.records import Example
from ..tasks.calibrations import CALIBRATIONS, Probes
from ..tasks.task import Task


def content_free_queries(calibration: str, task: Task, target: Sequence[Example]) -> Probes:
    """A calibration's probes, if it has any. Channel scoring scores their text, so it takes no empty one."""
    make = CALIBRATIONS[calibration].probes
    probes = make([[task.shown(text) for text in one.fields] for one in target]) if make else ()
    return tuple(probe for probe in probes if any(probe) or task.scoring != "channel")


def over_labels(score: Score) -> Score:
    """Normalises a channel score over the labels. Else the likeliest probe would outweigh all the others."""
    known = [value for value in score.logprobs if value is not None]
    if len(known) < len(score.logprobs):
        return score
    top = max(known)
    total = top + math.log(sum(math.exp(value - top) for value in known))
    return replace(score, logprobs=tuple(value - total for value in known))


def log_mean_probabilities(scores: Sequence[Score]) -> list[float | None]:
    """Gives the log of each label's mean probability, or None where a score lacks that label."""
    means: list[float | None] = []
    for column in zip(*(score.logprobs for score in scores), strict=True):
        if None in column:
            means.append(None)
            continue
        top = max(column)
        means.append(top + math.log(fmean(math.exp(value - top) for value in column)))
    return means
