"""Publishes the select stage's results: selections/, and its part of run.json."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict

import pyarrow as pa

from ...core.cell import SelectionKey, newer_values, original_values
from ...core.hashing import digest
from ...selectors.base import ModelSelectionKey, Selection
from ...selectors.registry import parse_method, selector_class
from ...storage.store import Store, missing_files, to_parquet
from ..run.context import Context
from .select_pools import CandidatePools


def publish_selections(store: Store, selections: Mapping[SelectionKey, Selection]) -> None:
    """Writes a file for each selection. It is named after its content, so one that exists is current."""
    output = store.output
    # All files have the same columns, so that the folder reads as one table.
    has_models = any(isinstance(key, ModelSelectionKey) for key in selections)
    wanted = {_file(key, selection, has_models): key for key, selection in selections.items()}
    output.keep_only("selections", wanted)

    def write(file: str) -> None:
        rows = store.read(selections[wanted[file]].shard)
        axes = {name: pa.repeat(value, len(rows)) for name, value in asdict(wanted[file]).items()}
        if has_models:
            axes.setdefault("model", pa.nulls(len(rows), pa.string()))
        output.write(file, to_parquet(pa.table(axes | {name: rows[name] for name in rows.column_names})))

    with ThreadPoolExecutor(2 if output.is_local else 16) as threads:
        list(threads.map(write, missing_files(output, wanted)))


def record_metadata(
    context: Context,
    keys: Sequence[SelectionKey],
    shards: Mapping[str, SelectionKey],
    pools: CandidatePools,
) -> None:
    """Records the rows reused, the overlap of sources and targets, pool sizes and the kinds of search."""
    counts = context.record.stages["select"]
    counts.setdefault("texts_embedded", 0)
    rows = sum(len(context.targets[key.target].examples) for key in shards.values())
    # Reused rows are all but the computed ones, since this run may have called the stage before.
    context.record.add_reused("select", max(rows - counts["rows_computed"] + counts["texts_embedded"], 0))
    # An earlier run of this job recorded it with the pools, and reading each shard again would download them.
    if counts["rows_computed"] or "pools" not in context.record.metadata:
        context.record.metadata["search"] = _searches(context.store, shards)
    context.record.metadata |= {"overlap": pools.overlap(keys), "pools": pools.sizes(keys)}


def _searches(store: Store, shards: Mapping[str, SelectionKey]) -> dict[str, str]:
    """How each selector searched. It is read from the shards, which other hardware may have computed."""
    found: defaultdict[str, set[str]] = defaultdict(set)
    for shard, key in shards.items():
        name = parse_method(key.method)[0]
        if key.shots and selector_class(name).per_query:
            metadata = store.read(shard, []).schema.metadata or {}
            if b"search" in metadata:
                found[name].add(metadata[b"search"].decode())
    return {name: ", ".join(sorted(searches)) for name, searches in found.items()}


def _file(key: SelectionKey, selection: Selection, has_models: bool) -> str:
    values = list(original_values(key).values())
    # Parquet readers pass over a name that starts with a dot or an underscore.
    title = re.sub(r"[^A-Za-z0-9+]+", "-", " ".join(map(str, values)))[:120].strip("-")
    columns = ["model"] if has_models else []
    return f"selections/{title}-{digest(values, selection.shard, *newer_values(key), *columns)[:12]}.parquet"
