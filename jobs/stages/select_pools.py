"""The pool that each selection picks from, and the candidates that each query may not see."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import pyarrow as pa

from ...core.cell import NO_SHORTCUT, WHOLE_POOL, SelectionKey
from ...core.errors import UserError
from ...core.hashing import digest
from ...core.records import Dataset, Example, Pair, example_key
from ...core.text import is_plain, word_count
from ...selectors.choosing.chooser import demos_of, originals_of, shown_texts
from ...selectors.choosing.leakage import Leak, Leakage
from ...selectors.choosing.steps import LEAK_SCHEMA
from ...selectors.registry import picks_for
from ...storage.keys import shard_name
from ...storage.store import examples_shard
from ..config.grid import bank_of, banks_of
from ..run.context import Context

Banks = Mapping[tuple[str, str], Sequence[Pair]]

UNICODE_WORDS = {"words": 2}
"""Added to the name of a result that splits words, unless all its texts are plain."""


@dataclass(frozen=True)
class CandidatePool:
    items: Sequence[Example | Pair]
    shard: str
    """The name of `demos_of(items)` in the store."""
    unplanted: "CandidatePool | None" = None
    """The same candidates without a shortcut's phrases, which would hide that a query repeats one."""

    @cached_property
    def is_plain(self) -> bool:
        return all_plain(originals_of(self.items))


@dataclass(frozen=True)
class LeakTable:
    """The banned candidates of each query that has any."""

    shard: str
    table: pa.Table

    @cached_property
    def hash(self) -> str:
        """Hashes only the bans, so that a new bank renames no selection that it does not change."""
        return digest(self.table["row"].to_pylist(), self.table["banned"].to_pylist())


def gather_pool(
    source_named: Callable[[str], Dataset], banks: Banks, source: str, bank: str | None, within: str
) -> CandidatePool:
    """Returns a source's examples or a bank's pairs, restricted to the originals of the bank `within`."""
    if bank is None and within == WHOLE_POOL:
        data = source_named(source)
        return CandidatePool(data.examples, data.shard)
    items = banks[bank, source] if bank else originals_of(banks[within, source])
    if bank and within != WHOLE_POOL:  # By text, since a human bank has ids of its own.
        allowed = {example_key(pair.original) for pair in banks[within, source]}
        items = [pair for pair in banks[bank, source] if example_key(pair.original) in allowed]
    return CandidatePool(items, examples_shard(demos_of(items)))


def all_plain(examples: Sequence[Example]) -> bool:
    return all(is_plain(text) for example in examples for text in example.fields)


def check_room(context: Context, key: SelectionKey) -> None:
    """Refuse a pool that would be too small even if every attempted edit were accepted."""
    specs = {name: context.job.counterfactuals[name] for name in banks_of(key.method, key.pool)}
    size = len(context.sources[key.source].examples)
    if size < _needed(key) and not (specs and all(spec.is_read for spec in specs.values())):
        raise _too_small(key, f"it has {size}. Lower `shots`, or use more of the source.")
    for name, spec in specs.items():
        if spec.sample and spec.sample < _needed(key):
            raise _too_small(key, f"the bank {name} has `sample: {spec.sample}`. Raise it, or lower `shots`.")


def _needed(key: SelectionKey) -> int:
    """Counts the candidates that the pool must have."""
    return picks_for(key.method, key.shots) if bank_of(key.method) else key.shots


def _too_small(key: SelectionKey, cause: str) -> UserError:
    needs = f"needs {_needed(key)} candidates from {key.source}"
    return UserError(f"{key.method} with {key.shots} shots {needs}, and {cause}")


def _kind(leak: Leak) -> str:
    if leak.duplicates:
        return "duplicate"
    return "twin" if leak.twins else "contained"


class CandidatePools:
    """Builds a job's pools, and finds their leaks and sizes.

    Whatever needs a pass over a pool's texts is read from the store. With `keep`, it is also written there.
    """

    def __init__(self, context: Context, banks: Banks, keep: bool) -> None:
        self._context = context
        self._banks = banks
        self._keep = keep
        self._pools: dict[tuple[str, str | None, str], CandidatePool] = {}
        self._with_shortcuts: dict[tuple[str, str, str], CandidatePool] = {}
        self._leakages: dict[str, Leakage] = {}
        self._leaks: dict[str, LeakTable] = {}

    def absent_banks(self, key: SelectionKey) -> list[str]:
        return [name for name in banks_of(key.method, key.pool) if (name, key.source) not in self._banks]

    def with_banks(self, more: Banks) -> "CandidatePools":
        pools = CandidatePools(self._context, {**self._banks, **more}, self._keep)
        pools._pools = self._pools  # Further banks change no pool, so each is gathered once.
        return pools

    def of(self, key: SelectionKey) -> CandidatePool:
        pool = self._pool(key.source, bank_of(key.method), key.pool)
        if key.shortcut == NO_SHORTCUT:
            return pool
        which = (pool.shard, key.source, key.shortcut)
        if which not in self._with_shortcuts:
            self._with_shortcuts[which] = self._with_shortcut(pool, key)
        return self._with_shortcuts[which]

    def _with_shortcut(self, pool: CandidatePool, key: SelectionKey) -> CandidatePool:
        job = self._context.job
        if (shortcut := job.shortcuts[key.shortcut]).phrases:
            items = shortcut.planted_in_pool(pool.items, job.task)
            return CandidatePool(items, examples_shard(demos_of(items)), pool)
        items = self._context.shortcuts.skewed(key.shortcut, key.source, pool.items)
        return CandidatePool(items, examples_shard(demos_of(items)))

    def check_size(self, key: SelectionKey) -> None:
        check_room(self._context, key)
        size = len(self.of(key).items)
        banks = banks_of(key.method, key.pool)
        if size >= _needed(key):
            return
        if size < (whole := len(self.of(replace(key, shortcut=NO_SHORTCUT)).items)):
            hint = " A pair counts only if its original is a row of the source." if banks else ""
            raise _too_small(
                key,
                f"the shortcut {key.shortcut} leaves {size} of {whole}. Lower `shots`, change its "
                f"`strength`, or add rows.{hint}",
            )
        if len(banks) == 2:
            raise _too_small(
                key,
                f"the banks {' and '.join(banks)} share {size} originals. Lower `shots`, enlarge the banks, "
                "or run that method in a job without this `pool`.",
            )
        is_read = self._context.job.counterfactuals[banks[0]].is_read
        hint = "add pairs to its data" if is_read else "give the bank a larger `sample` or a stronger model"
        raise _too_small(
            key,
            f"the bank {banks[0]} has {size} accepted pairs. In the output, the column `reason` of "
            f"counterfactuals/{banks[0]}/ says why any others were rejected.\nLower `shots`, or {hint}.",
        )

    def leaks(self, pool: CandidatePool, target: str) -> LeakTable:
        pool = pool.unplanted or pool
        queries = self._context.targets[target]
        name = shard_name("leaks", pool.shard, queries.hash, self._twins_hash)
        if name not in self._leaks:
            self._leaks[name] = LeakTable(name, self.cached(name, lambda: self._find(pool, queries.examples)))
        return self._leaks[name]

    def overlap(self, keys: Sequence[SelectionKey]) -> list[dict[str, Any]]:
        """Counts the queries with a duplicate (`count`), else a twin, else a contained text."""
        metadata = []
        for source, target, pool in dict.fromkeys((key.source, key.target, key.pool) for key in keys):
            if pool != WHOLE_POOL and (pool, source) not in self._banks:
                continue
            leaks = self.leaks(self._pool(source, None, pool), target).table
            kinds = Counter(leaks["kind"].to_pylist())
            rows = len(self._context.targets[target].examples)
            entry = {"source": source, "target": target, "pool": pool}
            counts = {"count": kinds["duplicate"], "twins": kinds["twin"], "contained": kinds["contained"]}
            metadata.append(entry | counts | {"rows": rows})
        return metadata

    def sizes(self, keys: Sequence[SelectionKey]) -> list[dict[str, Any]]:
        """Measures each pool for run.json, before any shortcut. A pair counts once, by its original."""
        pools = {
            (key.source, key.method, key.pool): self._pool(key.source, bank_of(key.method), key.pool)
            for key in keys
            if not self.absent_banks(key)
        }
        return [
            {"source": source, "method": method, "pool": name, "size": len(pool.items)}
            | {"mean_words": self._mean_words(pool)}
            for (source, method, name), pool in pools.items()
        ]

    def _pool(self, source: str, bank: str | None, within: str) -> CandidatePool:
        which = (source, bank, WHOLE_POOL if within == bank else within)
        if which not in self._pools:
            self._pools[which] = gather_pool(lambda name: self._context.sources[name], self._banks, *which)
        return self._pools[which]

    @cached_property
    def _twins_hash(self) -> str:
        banks = sorted(self._pool(source, bank, WHOLE_POOL).shard for bank, source in self._banks)
        return digest(banks, examples_shard(demos_of(self._pairs_in_data)))

    @cached_property
    def _pairs_in_data(self) -> list[Pair]:
        data = (*self._context.sources.values(), *self._context.targets.values())
        return [pair for one in data for pair in one.pairs]

    def _find(self, pool: CandidatePool, queries: Sequence[Example]) -> pa.Table:
        if pool.shard not in self._leakages:
            twins = [pair for pairs in (*self._banks.values(), self._pairs_in_data) for pair in pairs]
            self._leakages[pool.shard] = Leakage(pool.items, twins)
        rows = [
            {"row": row, "banned": sorted(leak.banned), "kind": _kind(leak)}
            for row, leak in enumerate(self._leakages[pool.shard].find_all(queries))
            if leak.banned
        ]
        return pa.Table.from_pylist(rows, LEAK_SCHEMA)

    def _mean_words(self, pool: CandidatePool) -> float:
        task = self._context.job.task

        def count() -> pa.Table:
            words = sum(map(word_count, shown_texts(task, originals_of(pool.items))))
            return pa.table({"words": [words]})

        splitting = () if pool.is_plain else (UNICODE_WORDS,)
        table = self.cached(shard_name("words", pool.shard, task.keep_break_tags, *splitting), count)
        return round(table["words"][0].as_py() / max(1, len(pool.items)), 1)

    def cached(self, name: str, compute: Callable[[], pa.Table]) -> pa.Table:
        store = self._context.store
        if store.has(name):
            return store.read(name)
        table = compute()
        if self._keep:
            store.write(name, table)
        return table
