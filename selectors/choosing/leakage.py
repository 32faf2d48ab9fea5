"""Finds the candidates that would give a query's answer away: duplicates, twins, and contained texts."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ...core.records import Example, Key, Pair, example_key
from .containment import find_contained


def first_copies(examples: Sequence[Example]) -> list[int]:
    """Returns the positions of the examples that duplicate no earlier one."""
    first: dict[Key, int] = {}
    for position, example in enumerate(examples):
        first.setdefault(example_key(example), position)
    return list(first.values())


@dataclass(frozen=True)
class Leak:
    """Positions in the pool that one query may not see."""

    duplicates: frozenset[int]
    twins: frozenset[int]
    contained: frozenset[int]
    """Texts that are part of the query, or that the query is part of."""

    @property
    def banned(self) -> frozenset[int]:
        return self.duplicates | self.twins | self.contained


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

    def find_all(self, queries: Sequence[Example]) -> list[Leak]:
        """Finds each query's leaks. A call reads the whole pool, so ask for all queries at once."""
        keys = list(map(example_key, queries))
        asked = list(dict.fromkeys(keys))
        pool = list(self._positions)
        contained = defaultdict[Key, list[Key]](list)
        for part, whole in find_contained(pool, asked):
            contained[whole].append(part)
        for part, whole in find_contained(asked, pool):
            contained[part].append(whole)
        leaks = {}
        for key in asked:
            duplicates = self._rows([key])
            twins = self._rows(self._twins.get(key, ())) - duplicates
            leaks[key] = Leak(duplicates, twins, self._rows(contained[key]) - duplicates - twins)
        return [leaks[key] for key in keys]

    def _rows(self, keys: Iterable[Key]) -> frozenset[int]:
        return frozenset(row for key in keys for row in self._positions.get(key, ()))

    def _link(self, pair: Pair) -> tuple[Key, Key]:
        original = example_key(pair.original)
        counterfactual = example_key(pair.counterfactual)
        self._twins[original].add(counterfactual)
        self._twins[counterfactual].add(original)
        return original, counterfactual
