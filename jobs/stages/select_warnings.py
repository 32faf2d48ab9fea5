"""Finds selections that deserve a warning: a text shown twice, or a query that BM25 matched to nothing."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import asdict
from functools import cache

import numpy as np
import pyarrow as pa

from ...core.cell import SelectionKey
from ...core.records import Key, example_key
from ...reporting.flags import pick_warnings
from ...selectors.base import Selection
from ...selectors.bm25 import BM25, count_unmatched
from ...selectors.choosing.chooser import originals_of, shown_texts
from ...selectors.choosing.steps import banned_sets
from ...selectors.registry import parse_method, selector_class, selector_options
from ...storage.keys import shard_name
from ..config.grid import bank_of
from ..run.context import Context
from .select_pools import CandidatePools


def record_weak_picks(
    context: Context, selections: Mapping[SelectionKey, Selection], pools: CandidatePools
) -> None:
    """Records in run.json how many queries of each selection are affected, and tells the user."""
    shards = {key: selection.shard for key, selection in selections.items() if key.shots}
    key_of = {shard: key for key, shard in shards.items()}
    counts = {}
    if key_of:
        # One stored table for the job, so that a rerun reads no selection again.
        name = shard_name("leaks", "weak picks", sorted(key_of))
        table = pools.cached(name, lambda: _count(context, key_of, pools))
        counts = {row.pop("shard"): row for row in table.to_pylist()}
    entries = [
        {"selection": asdict(key), "rows": len(context.targets[key.target].examples)} | counts[shard]
        for key, shard in shards.items()
        if any(counts[shard].values())
    ]
    context.record.metadata["weak_picks"] = entries
    messages = {}
    for entry in entries:
        where = "{method} from {source} to {target}".format_map(entry["selection"])
        for flag, sentence in pick_warnings(entry):
            messages.setdefault((where, flag), f"Warning: {where}: {sentence}.")
    for key in shards:
        name = parse_method(key.method)[0]
        options = selector_options(name, context.job.selectors.get(name))
        if sentence := options.warning_for(len(pools.of(key).items)):
            where = f"{key.method} from {key.source}"
            messages.setdefault((where, "pool"), f"Warning: {where}: {sentence}.")
    for message in messages.values():
        context.progress.say(message)


def _count(context: Context, key_of: Mapping[str, SelectionKey], pools: CandidatePools) -> pa.Table:
    by_pool_and_target = defaultdict[tuple[str, str], dict[str, SelectionKey]](dict)
    for shard, key in key_of.items():
        by_pool_and_target[pools.of(key).shard, key.target][shard] = key
    rows = []
    for keys in by_pool_and_target.values():
        by_words = [key for key in keys.values() if _is_bm25(key)]
        unmatched = _unmatched(context, by_words[0], pools) if by_words else 0
        rows += [
            {"shard": shard, "repeated": repeated, "unmatched": unmatched if _is_bm25(keys[shard]) else 0}
            for shard, repeated in _repeated(context, keys, pools).items()
        ]
    return pa.Table.from_pylist(rows)


def _is_bm25(key: SelectionKey) -> bool:
    return issubclass(selector_class(parse_method(key.method)[0]), BM25)


def _unmatched(context: Context, key: SelectionKey, pools: CandidatePools) -> int:
    task = context.job.task
    pool = pools.of(key)
    queries = context.queries(key).examples
    banned = banned_sets(pools.leaks(pool, key.target).table, len(queries))
    return count_unmatched(shown_texts(task, originals_of(pool.items)), shown_texts(task, queries), banned)


def _repeated(context: Context, keys: Mapping[str, SelectionKey], pools: CandidatePools) -> dict[str, int]:
    """Counts, for each shard of one pool, the queries that are shown one of its texts more than once."""
    examples = {example.id: example for example in originals_of(pools.of(next(iter(keys.values()))).items)}
    number_of_text: dict[Key, int] = {}

    @cache
    def number(demo_id: str) -> int:
        return number_of_text.setdefault(example_key(examples[demo_id]), len(number_of_text))

    counts = {}
    for shard, key in keys.items():
        lists = context.store.read(shard, ["demo_ids"])["demo_ids"].combine_chunks()
        originals = lists.flatten()[:: 2 if bank_of(key.method) else 1].dictionary_encode()
        numbers = np.array([number(demo_id) for demo_id in originals.dictionary.to_pylist()])
        shown = np.sort(numbers[originals.indices.to_numpy()].reshape(len(lists), -1))
        counts[shard] = int((shown[:, 1:] == shown[:, :-1]).any(axis=1).sum())
    return counts
