"""Splits items into groups."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)


def grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    """Groups items by key, in order of first appearance, which is the job's order."""
    groups: dict[K, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def batched(items: Iterable[T], weight: Callable[[T], int], limit: int, most: int = 0) -> Iterator[list[T]]:
    """Ends a batch once its weight exceeds `limit`, or it has `most` items."""
    batch = []
    total = 0
    for item in items:
        batch.append(item)
        total += weight(item)
        if total > limit or len(batch) == most:
            yield batch
            batch = []
            total = 0
    if batch:
        yield batch
