"""The candidates that each draw chooses from, and those that each query may not see."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pyarrow as pa

from ...core.cell import WHOLE_POOL, SelectionKey
from ...core.errors import UserError
from ...core.hashing import digest
from ...core.records import Example, Pair
from ...core.storage.keys import shard_name
from ...core.storage.store import examples_shard
from ...data.pairs import holds_pairs, read_pairs
from ...selectors.choosing.chooser import demos_of, originals_of, shown_texts
from ...selectors.choosing.leakage import Leakage, example_key
from ...selectors.choosing.steps import LEAK_SCHEMA
from ...selectors.registry import picks_for
from ..config.grid import bank_of, banks_of
from ..run.context import Context

Banks = Mapping[tuple[str, str], Sequence[Pair]]


@dataclass(frozen=True)
class CandidatePool:
    items: Sequence[Example | Pair]
    shard: str
    """The name of `demos_of(items)` in the store."""


@dataclass(frozen=True)
class Leaks:
    shard: str
    table: pa.Table

    @cached_property
    def hash(self) -> str:
        """Of the bans alone, so that a new bank renames no selection that it does not change."""
        return digest(self.table["row"].to_pylist(), self.table["banned"].to_pylist())


def check_room(context: Context, selection_key: SelectionKey) -> None:
    """Refuse a pool that would be too small even if every attempted edit were accepted."""
    specs = {
        name: context.job.counterfactuals[name] for name in banks_of(selection_key.method, selection_key.pool)
    }
    size = len(context.sources[selection_key.source].examples)
    if size < _needed(selection_key) and not (
        specs and all(spec.method == "human" for spec in specs.values())
    ):
        raise _too_small(selection_key, f"it has {size}. Lower `shots`, or use more of the source.")
    for name, spec in specs.items():
        if spec.sample and spec.sample < _needed(selection_key):
            raise _too_small(
                selection_key, f"the bank {name} has `sample: {spec.sample}`. Raise it, or lower `shots`."
            )


def _needed(selection_key: SelectionKey) -> int:
    return (
        picks_for(selection_key.method, selection_key.shots)
        if bank_of(selection_key.method)
        else selection_key.shots
    )


def _too_small(selection_key: SelectionKey, cause: str) -> UserError:
    needs = f"needs {_needed(selection_key)} candidates from {selection_key.source}"
    return UserError(f"{selection_key.method} with {selection_key.shots} shots {needs}, and {cause}")


class CandidatePools:
    """What takes a pass over a pool's texts is read from the store, and with `keep` is also written there."""

    def __init__(self, context: Context, banks: Banks, keep: bool) -> None:
        self._context, self._banks, self._keep = context, banks, keep
        self._pools: dict[tuple[str, str | None, str], CandidatePool] = {}
        self._leakages: dict[str, Leakage] = {}
        self._leaks: dict[str, Leaks] = {}

    def absent_banks(self, selection_key: SelectionKey) -> list[str]:
        return [
            name
            for name in banks_of(selection_key.method, selection_key.pool)
            if (name, selection_key.source) not in self._banks
        ]

    def with_banks(self, more: Banks) -> "CandidatePools":
        pools = CandidatePools(self._context, {**self._banks, **more}, self._keep)
        pools._pools = dict(self._pools)
        return pools

    def of(self, selection_key: SelectionKey) -> CandidatePool:
        return self._pool(selection_key.source, bank_of(selection_key.method), selection_key.pool)

    def check_size(self, selection_key: SelectionKey) -> None:
        check_room(self._context, selection_key)
        size, banks = len(self.of(selection_key).items), banks_of(selection_key.method, selection_key.pool)
        if size >= _needed(selection_key):
            return
        if len(banks) == 2:
            raise _too_small(
                selection_key,
                f"the banks {' and '.join(banks)} share {size} originals. Lower `shots`, enlarge the banks, "
                "or run that method in a job without this `pool`.",
            )
        is_human = self._context.job.counterfactuals[banks[0]].method == "human"
        hint = "add pairs to its data" if is_human else "give the bank a larger `sample` or a stronger model"
        raise _too_small(
            selection_key,
            f"the bank {banks[0]} has {size} accepted pairs. In the output, the column `reason` of "
            f"counterfactuals/{banks[0]}/ says why any others were rejected.\nLower `shots`, or {hint}.",
        )

    def leaks(self, pool: CandidatePool, target: str) -> Leaks:
        queries = self._context.targets[target]
        name = shard_name("leaks", pool.shard, queries.hash, self._twins_hash)
        if name not in self._leaks:
            self._leaks[name] = Leaks(
                name, self._remembered(name, lambda: self._find(pool, queries.examples))
            )
        return self._leaks[name]

    def overlap(self, selection_keys: Sequence[SelectionKey]) -> list[dict[str, Any]]:
        """Of a target's `rows`, `count` have a duplicate in the pool, and `twins` more have a twin there."""
        metadata = []
        for source, target, pool in dict.fromkeys(
            (selection_key.source, selection_key.target, selection_key.pool)
            for selection_key in selection_keys
        ):
            if pool != WHOLE_POOL and (pool, source) not in self._banks:
                continue
            leaks = self.leaks(self._pool(source, None, pool), target).table
            count, rows = sum(leaks["duplicate"].to_pylist()), len(self._context.targets[target].examples)
            keys = {"source": source, "target": target, "pool": pool}
            metadata.append(keys | {"count": count, "twins": len(leaks) - count, "rows": rows})
        return metadata

    def sizes(self, selection_keys: Sequence[SelectionKey]) -> list[dict[str, Any]]:
        """Of what the selector sees: a pair counts once, with its original's words."""
        pools = {
            (selection_key.source, selection_key.method, selection_key.pool): self.of(selection_key)
            for selection_key in selection_keys
            if not self.absent_banks(selection_key)
        }
        return [
            {"source": source, "method": method, "pool": name, "size": len(pool.items)}
            | {"mean_words": self._mean_words(pool)}
            for (source, method, name), pool in pools.items()
        ]

    def _pool(self, source: str, bank: str | None, within: str) -> CandidatePool:
        key = (source, bank, WHOLE_POOL if within == bank else within)
        if key not in self._pools:
            self._pools[key] = self._gather(*key)
        return self._pools[key]

    def _gather(self, source: str, bank: str | None, within: str) -> CandidatePool:
        if bank is None and within == WHOLE_POOL:
            data = self._context.sources[source]
            return CandidatePool(data.examples, data.shard)
        items = self._banks[bank, source] if bank else originals_of(self._banks[within, source])
        if bank and within != WHOLE_POOL:  # By text, since a human bank has ids of its own.
            allowed = {example_key(pair.original) for pair in self._banks[within, source]}
            items = [pair for pair in self._banks[bank, source] if example_key(pair.original) in allowed]
        return CandidatePool(items, examples_shard(demos_of(items)))

    @cached_property
    def _twins_hash(self) -> str:
        banks = sorted(self._pool(source, bank, WHOLE_POOL).shard for bank, source in self._banks)
        return digest(banks, examples_shard(demos_of(self._target_pairs)))

    @cached_property
    def _target_pairs(self) -> list[Pair]:
        """A target such as cad-imdb says itself which of its rows are edits of which."""
        job, pairs = self._context.job, []
        for spec in job.targets:
            if spec.pair_id or holds_pairs(
                self._context.targets[spec.title].metadata.get("columns", ()), job.task
            ):
                with suppress(UserError):  # The columns only looked like pairs.
                    pairs += read_pairs(spec.model_copy(update={"sample": None}), job.task, "test").pairs
        return pairs

    def _find(self, pool: CandidatePool, queries: Sequence[Example]) -> pa.Table:
        if pool.shard not in self._leakages:
            twins = [pair for pairs in (*self._banks.values(), self._target_pairs) for pair in pairs]
            self._leakages[pool.shard] = Leakage(pool.items, twins)
        rows = [
            {"row": row, "banned": sorted(leak.banned), "duplicate": bool(leak.duplicates)}
            for row, leak in enumerate(map(self._leakages[pool.shard].find, queries))
            if leak.banned
        ]
        return pa.Table.from_pylist(rows, LEAK_SCHEMA)

    def _mean_words(self, pool: CandidatePool) -> float:
        task = self._context.job.task

        def count() -> pa.Table:
            words = sum(len(text.split()) for text in shown_texts(task, originals_of(pool.items)))
            return pa.table({"words": [words]})

        table = self._remembered(shard_name("words", pool.shard, task.keep_break_tags), count)
        return round(table["words"][0].as_py() / max(1, len(pool.items)), 1)

    def _remembered(self, name: str, compute: Callable[[], pa.Table]) -> pa.Table:
        store = self._context.store
        if store.has(name):
            return store.read(name)
        table = compute()
        if self._keep:
            store.write(name, table)
        return table
