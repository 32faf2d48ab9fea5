"""Content-free queries, whose scores show a prompt's bias toward each label."""

import math
import random
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from ..core.engine import Score
from ..core.records import Example
from ..core.task import Task

Probes = tuple[tuple[str, ...], ...]
_DOMAIN_PROBES = 20


def content_free_queries(kind: str, task: Task, target: Sequence[Example]) -> Probes:
    """Makes the probes: fixed texts (Zhao et al., 2021), or random target words (Fei et al., 2023)."""
    if kind == "contextual":
        texts = (
            ("N/A", "[MASK]") if task.scoring == "channel" else ("N/A", "", "[MASK]")
        )  # It scores the text.
        return tuple((text,) * len(task.fields) for text in texts)
    draw = random.Random(0)
    columns = []
    for texts in zip(*(example.fields for example in target), strict=True):
        words = [word for text in texts for word in task.shown(text).split()] or [""]
        length = max(round(len(words) / len(texts)), 1)
        columns.append([" ".join(draw.choices(words, k=length)) for _ in range(_DOMAIN_PROBES)])
    return tuple(zip(*columns, strict=True))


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
