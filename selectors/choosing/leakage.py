"""Finds the candidates that would give a query's answer away: its duplicates and counterfactual twins."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ...core.records import Example, Pair
from ...core.text import duplicate_key

Key = tuple[str, ...]


def example_key(example: Example) -> Key:
    """Returns a key that duplicates share. Texts of only emoji or punctuation must match as written."""
    return tuple(duplicate_key(text) or "".join(text.split()) for text in example.fields)


@dataclass(frozen=True)
class Leak:
    """Positions in the pool that one query may not see."""

    duplicates: frozenset[int]
    twins: frozenset[int]

    @property
    def banned(self) -> frozenset[int]:
        return self.duplicates | self.twins


class Leakage:
    """Indexes one pool by text, to find leaks. A pair is banned whole when either half is."""

    def __init__(self, pool: Sequence[Example | Pair], twins: Iterable[Pair] = ()) -> None:
        self._positions: defaultdict[Key, list[int]] = defaultdict(list)
        self._twins: defaultdict[Key, set[Key]] = defaultdict(set)
        for position, item in enumerate(pool):
            for key in self._link(item) if isinstance(item, Pair) else [example_key(item)]:
                self._positions[key].append(position)
        for pair in twins:
            self._link(pair)

    def find(self, query: Example) -> Leak:
        key = example_key(query)
        duplicates = frozenset(self._positions.get(key, ()))
        twins = {row for twin in self._twins.get(key, ()) for row in self._positions.get(twin, ())}
        return Leak(duplicates, frozenset(twins) - duplicates)

    def _link(self, pair: Pair) -> tuple[Key, Key]:
        original = example_key(pair.original)
        counterfactual = example_key(pair.counterfactual)
        self._twins[original].add(counterfactual)
        self._twins[counterfactual].add(original)
        return original, counterfactual
