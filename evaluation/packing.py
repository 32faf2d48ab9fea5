"""Packs shards into work items of about equal tokens. This affects speed alone, never a shard's name."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

from .scoring import PredictionShard

_MAX_PROMPTS = 4096
_MAX_SUBMITTED = 4_000_000
"""Tokens of an item's prompts, all of which the replica holds in memory."""
_ITEMS_PER_REPLICA = 4


class SizedShard(NamedTuple):
    shard: PredictionShard
    prefix: tuple[Any, ...]
    """Shards with the same key stay in one item, and near keys share more than far ones."""
    tokens: float
    """Those that the model computes."""
    submitted: float = 0


def pack(shards: Iterable[SizedShard], max_tokens: float, replicas: int) -> list[list[SizedShard]]:
    """Returns the shards of each work item, in the order in which to run them."""
    by_prefix = defaultdict[tuple[Any, ...], list[SizedShard]](list)
    for sized in shards:
        by_prefix[sized.prefix].append(sized)
    left = sum(sized.tokens for group in by_prefix.values() for sized in group)
    items: list[list[SizedShard]] = []
    for _, group in sorted(by_prefix.items()):
        # Items shrink towards the end, so that the replicas finish together.
        limit = min(max_tokens, left / (replicas * _ITEMS_PER_REPLICA)) if replicas > 1 else max_tokens
        left -= sum(sized.tokens for sized in group)
        if items and _fits(items[-1] + group, limit):
            items[-1] += group
        else:
            items.append(group)
    return items


def _fits(item: list[SizedShard], max_tokens: float) -> bool:
    prompts = sum(sized.shard.rows * max(len(sized.shard.probes), 1) for sized in item)
    return (
        prompts <= _MAX_PROMPTS
        and sum(sized.tokens for sized in item) <= max_tokens
        and sum(sized.submitted for sized in item) <= _MAX_SUBMITTED
    )
