"""Finds the demonstrations for a sample of queries, for `plan`. They are real where that is cheap."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ...core.cell import SelectionKey
from ...core.hashing import derived_seed
from ...core.records import Example, Pair
from ...data import sample_examples
from ...selectors.base import Selection
from ...selectors.choosing.chooser import Chooser, demos_of
from ...selectors.choosing.steps import banned_sets
from ...selectors.registry import parse_method, selector_class
from ...tasks.prompt import Demos
from ..run.context import Context
from ..stages.select import missing_selections, with_enough_pairs
from ..stages.select_names import name_selections
from ..stages.select_pools import Banks, CandidatePool, CandidatePools

_SHARED_SAMPLE = 2048
_STAND_IN_POOL = 2000
_GUESSES = 20
"""How many random choices stand in for a costly shared one, over all seeds."""

DemoChoices = tuple[Any, list[Any], list[int]]
"""Examples by position or id, a list of those for each query, and their ranks."""


@dataclass(frozen=True)
class QuerySample:
    groups: list[tuple[Demos, list[Example]]]
    """Demonstrations, and the sampled queries that get them."""
    ranks: tuple[int, ...]
    per_query: bool
    stand_ins: tuple[str, ...]
    guesses: int
    """How many random choices stand in for the real one."""


class SelectionSampler:
    """Samples each selection, with stand-ins for what would need a model.

    An edit that is not generated yet is as long as its original, and a costly selector picks at random.
    """

    def __init__(
        self, context: Context, keys: Sequence[SelectionKey], banks: Banks, per_query_sample: int
    ) -> None:
        self._context = context
        self._per_query_sample = per_query_sample
        self.real = CandidatePools(context, banks, keep=False)
        self.pools = self.real.with_banks(dict(self._stand_in_banks(keys)))
        self.keys, self.unfilled = with_enough_pairs(context, keys, self.pools)
        self.selections: dict[SelectionKey, Selection] = name_selections(context, self.keys, self.real)
        self.missing = missing_selections(context, self.selections)
        self._choosers: dict[tuple[str, str, bool], Chooser] = {}
        self._by_id: dict[str, dict[str, Example]] = {}

    def is_stored(self, key: SelectionKey) -> bool:
        return key in self.selections and self.selections[key].shard not in self.missing

    def sample(self, key: SelectionKey) -> QuerySample:
        name = parse_method(key.method)[0]
        selector = selector_class(name)
        queries = self._context.queries(key).examples
        per_query = bool(key.shots) and selector.per_query
        size = min(len(queries), self._per_query_sample if per_query else _SHARED_SAMPLE)
        rows = [(2 * step + 1) * len(queries) // (2 * size) for step in range(size)]
        if not key.shots:
            return QuerySample([((), [queries[row] for row in rows])], (), False, (), 1)
        stand_ins = [f"bank {bank}" for bank in self.real.absent_banks(key)]
        guesses = 1
        is_cheap = selector.cost in ("trivial", "low") and not selector.needs_embeddings
        if self.is_stored(key):
            demos, choices, ranks = self._stored(key, rows)
        elif is_cheap and (per_query or not stand_ins):
            demos, choices, ranks = self._chosen(key, rows)
        else:
            # Also for a cheap shared choice from a stand-in bank: several guesses are steadier than one.
            stand_ins += [] if is_cheap else [f"selector {name}"]
            guesses = size if per_query else min(size, -(-_GUESSES // len(self._context.job.seeds)))
            demos, choices, ranks = self._guessed(key, size, guesses)
        groups: dict[tuple[object, ...], list[Example]] = {}
        for row, choice in zip(rows, choices, strict=True):
            groups.setdefault(tuple(choice), []).append(queries[row])
        found = [(tuple(demos[at] for at in choice), some) for choice, some in groups.items()]
        return QuerySample(found, tuple(ranks), per_query, tuple(stand_ins), guesses)

    def _stored(self, key: SelectionKey, rows: list[int]) -> DemoChoices:
        pool = self.real.of(key)
        table = self._context.store.read(self.selections[key].shard).take(rows)
        if pool.shard not in self._by_id:
            self._by_id[pool.shard] = {example.id: example for example in demos_of(pool.items)}
        return self._by_id[pool.shard], table["demo_ids"].to_pylist(), table["ranks"][0].as_py()

    def _chosen(self, key: SelectionKey, rows: list[int]) -> DemoChoices:
        pool = self.pools.of(key)
        target = self._context.queries(key).examples
        banned = [frozenset[int]()] * len(target)
        if is_real := key in self.selections:
            banned = banned_sets(self.real.leaks(pool, key.target).table, len(target))
        chooser = self._chooser(pool, parse_method(key.method)[0], whole=is_real)
        asked = chooser.queries([target[row] for row in rows], [banned[row] for row in rows])
        chosen = chooser.choose(asked, key.method, key.shots, key.seed)
        return chooser.demos, chosen.positions.tolist(), chosen.ranks.tolist()

    def _guessed(self, key: SelectionKey, size: int, guesses: int) -> DemoChoices:
        """Makes random choices and deals them out to the queries. They nest across shot counts."""
        chooser = self._chooser(self.pools.of(key), "random", whole=False)
        asked = chooser.queries(self._context.targets[key.target].examples[:1], [frozenset()])
        seeds = (derived_seed(key.seed, guess) for guess in range(guesses))
        each = [chooser.choose(asked, key.method, key.shots, seed) for seed in seeds]
        choices = [chosen.positions[0].tolist() for chosen in each]
        return chooser.demos, [choices[row % guesses] for row in range(size)], each[0].ranks.tolist()

    def _chooser(self, pool: CandidatePool, name: str, whole: bool) -> Chooser:
        if (pool.shard, name, whole) not in self._choosers:
            job = self._context.job
            items = list(pool.items)
            if not whole and len(items) > _STAND_IN_POOL:
                items = random.Random(0).sample(items, _STAND_IN_POOL)
            self._choosers[pool.shard, name, whole] = Chooser(items, name, job.task, job.selectors.get(name))
        return self._choosers[pool.shard, name, whole]

    def _stand_in_banks(self, keys: Sequence[SelectionKey]) -> Iterator[tuple[tuple[str, str], list[Pair]]]:
        job = self._context.job
        for bank, source in {(bank, key.source) for key in keys for bank in self.real.absent_banks(key)}:
            examples = sample_examples(
                self._context.sources[source].examples, job.counterfactuals[bank].sample
            )
            other = dict(zip(job.task.labels, [*job.task.labels[1:], job.task.labels[0]], strict=True))
            yield (bank, source), [Pair(one, one.edited(one.fields, other[one.label])) for one in examples]
