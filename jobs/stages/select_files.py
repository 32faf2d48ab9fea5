"""What the select stage shows: selections/, and its part of run.json."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict

import pyarrow as pa

from ...core.cell import SelectionKey, newer_values, original_values
from ...core.hashing import digest
from ...core.selector import Selection
from ...core.storage.store import Store, missing_files, to_parquet
from ...selectors.registry import parse_method, selector_class
from ..run.context import Context
from .select_pools import CandidatePools


def publish_selections(store: Store, selections: Mapping[SelectionKey, Selection]) -> None:
    """A file for each draw, named after all that it holds, so that one that is there is current."""
    output = store.output
    wanted = {
        _file(selection_key, selection): selection_key for selection_key, selection in selections.items()
    }
    output.keep_only("selections", wanted)

    def write(file: str) -> None:
        rows = store.read(selections[wanted[file]].shard)
        keys = {key: pa.repeat(value, len(rows)) for key, value in asdict(wanted[file]).items()}
        output.write(file, to_parquet(pa.table(keys | {name: rows[name] for name in rows.column_names})))

    with ThreadPoolExecutor(2 if output.is_local else 16) as threads:
        list(threads.map(write, missing_files(output, wanted)))


def record_metadata(
    context: Context,
    selection_keys: Sequence[SelectionKey],
    shards: Mapping[str, SelectionKey],
    pools: CandidatePools,
) -> None:
    counts = context.record.stages["select"]
    counts.setdefault("texts_embedded", 0)
    rows = sum(len(context.targets[selection_key.target].examples) for selection_key in shards.values())
    # By difference, since an earlier call in this run may have computed some.
    context.record.add_reused("select", max(rows - counts["rows_computed"] + counts["texts_embedded"], 0))
    metadata = {"overlap": pools.overlap(selection_keys), "pools": pools.sizes(selection_keys)}
    context.record.metadata |= metadata
    # An earlier run of this job has recorded it, and reading every shard again would download them.
    if counts["rows_computed"] or "search" not in context.record.metadata:
        context.record.metadata["search"] = _searches(context.store, shards)


def _searches(store: Store, shards: Mapping[str, SelectionKey]) -> dict[str, str]:
    """Read from the shards, which may be from an earlier run on other hardware."""
    found: defaultdict[str, set[str]] = defaultdict(set)
    for shard, selection_key in shards.items():
        name = parse_method(selection_key.method)[0]
        if selection_key.shots and selector_class(name).per_query:
            metadata = store.read(shard, []).schema.metadata or {}
            if b"search" in metadata:
                found[name].add(metadata[b"search"].decode())
    return {name: ", ".join(sorted(searches)) for name, searches in found.items()}


def _file(selection_key: SelectionKey, selection: Selection) -> str:
    values = list(original_values(selection_key).values())
    # Parquet readers pass over a name that starts with a dot or an underscore.
    title = re.sub(r"[^A-Za-z0-9+]+", "-", " ".join(map(str, values)))[:120].strip("-")
    return f"selections/{title}-{digest(values, selection.shard, *newer_values(selection_key))[:12]}.parquet"
