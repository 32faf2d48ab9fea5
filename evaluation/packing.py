"""Grouping shards into units of about equal tokens. This affects speed alone, never a shard's name."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

from .scoring import PredictionShard

_MAX_PROMPTS = 4096
_MAX_SUBMITTED = 4_000_000
"""Tokens of a unit's prompts, all of which the replica holds in memory."""
_UNITS_PER_REPLICA = 4


class Weighed(NamedTuple):
    part: PredictionShard
    prefix: tuple[Any, ...]
    """Parts with the same key stay in one unit, and near keys share more than far ones."""
    tokens: float
    """Those that the model computes."""
    submitted: float = 0


def pack(parts: Iterable[Weighed], max_tokens: float, replicas: int) -> list[tuple[PredictionShard, ...]]:
    groups = defaultdict[tuple[Any, ...], list[Weighed]](list)
    for weighed in parts:
        groups[weighed.prefix].append(weighed)
    left = sum(weighed.tokens for group in groups.values() for weighed in group)
    work_items: list[list[PredictionShard]] = []
    tokens = prompts = submitted = 0.0
    for _, group in sorted(groups.items()):
        more_tokens = sum(weighed.tokens for weighed in group)
        more_prompts = sum(weighed.part.rows * max(len(weighed.part.probes), 1) for weighed in group)
        more_submitted = sum(weighed.submitted for weighed in group)
        # Units shrink towards the end, so that the replicas finish together.
        limit = min(max_tokens, left / (replicas * _UNITS_PER_REPLICA)) if replicas > 1 else max_tokens
        left -= more_tokens
        tokens += more_tokens
        prompts += more_prompts
        submitted += more_submitted
        if not work_items or tokens > limit or prompts > _MAX_PROMPTS or submitted > _MAX_SUBMITTED:
            work_items.append([])
            tokens, prompts, submitted = more_tokens, more_prompts, more_submitted
        work_items[-1] += [weighed.part for weighed in group]
    return [tuple(work_item) for work_item in work_items]
