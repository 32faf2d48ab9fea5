"""The text of a stored prediction, kept as references to examples and not as a copy of them.

Most prompts are what the task writes from their examples' ids. Any other (shortened, cut, or in a chat
template) also stores a patch: its text, compressed by zstd with that plain prompt as the dictionary.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa
import zstandard

from .records import Example
from .store import Store
from .task import Task

PATCH_SCHEMA = pa.schema(
    [
        ("patch", pa.binary()),
        ("patch_demo_ids", pa.list_(pa.string())),  # The patch's plain prompt, where not of `demo_ids`.
    ]
)
Texts = tuple[str, list[str]]
"""A prompt, and the text of each demonstration in it."""


def shard_metadata(demos: str, queries: str, continuations: Sequence[str]) -> dict[str, str]:
    """What a shard of predictions refers to: two shards of examples, and what followed each prompt."""
    return {"texts": json.dumps({"demos": demos, "queries": queries, "continuations": continuations})}


def plain_texts(task: Task, demos: Sequence[Example], query: Example) -> Texts:
    blocks = task.blocks([(demo.fields, demo.label) for demo in demos], query.fields)
    return "".join(blocks), demo_texts(task, demos)


def demo_texts(task: Task, demos: Sequence[Example]) -> list[str]:
    return [task.shown(demo.text) for demo in demos]


def make_patch(texts: Texts, plain: Texts) -> bytes:
    # The checksum tells a patch that is read against another plain prompt.
    compressor = zstandard.ZstdCompressor(dict_data=_dictionary(plain), write_checksum=True)
    return compressor.compress(json.dumps(texts).encode())


def read_texts(store: Store, shard: str, task: Task) -> Iterator[dict[str, Any]]:
    """Each prediction's `prompt`, `continuations` and `demos`."""
    table = store.read(shard)
    if "prompt" in table.column_names:  # Format 1 kept the texts themselves.
        yield from table.select(["prompt", "continuations", "demos"]).to_pylist()
        return
    references = json.loads(table.schema.metadata[b"texts"])
    pool = store.examples(references["demos"])
    queries = store.examples(references["queries"])
    for row in table.select(["example_id", "demo_ids", *PATCH_SCHEMA.names]).to_pylist():
        prompt, texts = _row_texts(row, task, pool, queries[row["example_id"]])
        demos = [
            {"id": demo_id, "text": text, "label": pool[demo_id].label}
            for demo_id, text in zip(row["demo_ids"], texts, strict=True)
        ]
        yield {"prompt": prompt, "continuations": list(references["continuations"]), "demos": demos}


def _row_texts(row: Mapping[str, Any], task: Task, pool: Mapping[str, Example], query: Example) -> Texts:
    plain = plain_texts(task, [pool[id_] for id_ in row["patch_demo_ids"] or row["demo_ids"]], query)
    if row["patch"] is None:
        return plain
    return json.loads(zstandard.ZstdDecompressor(dict_data=_dictionary(plain)).decompress(row["patch"]))


def _dictionary(plain: Texts) -> zstandard.ZstdCompressionDict:
    return zstandard.ZstdCompressionDict(json.dumps(plain).encode(), zstandard.DICT_TYPE_RAWCONTENT)
