"""Packs shards into work items of about equal tokens. This affects speed alone, never a shard's name."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from ..core.grouping import grouped
from .scoring import PredictionShard

_MAX_PROMPTS = 4096
_MAX_SUBMITTED = 4_000_000
"""Tokens of an item's prompts, all of which the replica holds in memory."""
_ITEMS_PER_REPLICA = 4
_STRETCHES_PER_ITEM = 6


class SizedShard(NamedTuple):
    shard: PredictionShard
    prefix: tuple[Any, ...]
    """Shards with the same key stay in one item, and near keys share more than far ones."""
    tokens: float
    """Those that the model computes."""
    submitted: float = 0


Group = list[SizedShard]


def pack(shards: Iterable[SizedShard], max_tokens: float, replicas: int, on_gpu: bool = False) -> list[Group]:
    """Returns the shards of each work item, in the order in which to run them."""
    groups = [group for _, group in sorted(grouped(shards, lambda sized: sized.prefix).items())]
    if on_gpu:
        groups = _mixed(groups, max_tokens)
    total = sum(map(_tokens, groups))
    done = 0.0
    items: list[Group] = []
    for group in groups:
        limit = max_tokens
        if on_gpu:  # Items start small, since the GPU is idle while the first is fitted.
            limit = min(limit, done / (replicas * _ITEMS_PER_REPLICA))
        if replicas > 1:  # They shrink towards the end, so that the replicas finish together.
            limit = min(limit, (total - done) / (replicas * _ITEMS_PER_REPLICA))
        done += _tokens(group)
        if items and _fits(items[-1] + group, limit):
            items[-1] += group
        else:
            items.append(list(group))
    return items


def _mixed(groups: list[Group], max_tokens: float) -> list[Group]:
    """Spreads the groups of few new tokens a prompt evenly among the rest.

    A GPU scores those faster than the host fits them, and the host catches up during the others.
    """
    mean = sum(map(_tokens, groups)) / max(sum(map(_prompts, groups)), 1)
    by_kind = grouped(groups, lambda group: _tokens(group) > mean * _prompts(group))
    placed = []
    for is_heavy, own in by_kind.items():
        total = sum(map(_tokens, own)) or 1
        done = 0.0
        for group in own:
            # Neighbours stay together for a stretch, since they may share a prefix.
            stretch = max_tokens / _STRETCHES_PER_ITEM
            placed.append((done // stretch * stretch / total, is_heavy, len(placed), group))
            done += _tokens(group)
    return [group for *_, group in sorted(placed)]


def _tokens(group: Group) -> float:
    return sum(sized.tokens for sized in group)


def _prompts(group: Group) -> int:
    return sum(sized.shard.rows * max(len(sized.shard.probes), 1) for sized in group)


def _fits(item: Group, max_tokens: float) -> bool:
    return (
        _prompts(item) <= _MAX_PROMPTS
        and _tokens(item) <= max_tokens
        and sum(sized.submitted for sized in item) <= _MAX_SUBMITTED
    )
