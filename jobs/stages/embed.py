"""Embeds the texts that this output has no vector for yet. The first step of the select stage."""

from collections.abc import Sequence
from functools import partial

import pyarrow as pa

from ...engines import load_embedder
from ...selectors.vectors.embeddings import EmbedStep, StoredEmbeddings, embeddings_folder
from ...storage.keys import shard_name
from ...workers.work import Failure, Rows, WorkerGroup, WorkItem, WorkResult
from ..run.context import Context

# A batch is some seconds of work, which is what an interruption can lose.
_TEXTS_ON_CPU = 256
_TEXTS_ON_GPU = 2048


def embed(context: Context, texts: Sequence[str]) -> tuple[str, list[Failure]]:
    """Embeds the texts that lack a vector. Returns the vectors' folder in the store, and any failure."""
    encoder = context.model(context.job.encoder, "encoder")
    folder = embeddings_folder(encoder)
    # Texts of one length need little padding, and with the longest first the replicas finish together.
    lacking = sorted(StoredEmbeddings(context.store, folder).lacking(texts), key=len, reverse=True)
    size = _TEXTS_ON_GPU if encoder.gpus else _TEXTS_ON_CPU
    work_items = []
    for start in range(0, len(lacking), size):
        some = lacking[start : start + size]
        name = shard_name("texts", some)
        context.store.write(name, pa.table({"text": some}))
        work_items.append(WorkItem(EmbedStep(folder), (Rows(name),), len(some)))
    name = f"embed {encoder.spec.label}"
    load = partial(load_embedder, encoder)
    group = WorkerGroup(name, load, work_items, encoder.gpus, encoder.spec.replicas)

    def count(result: WorkResult) -> None:
        context.record.stages["select"]["texts_embedded"] += result.rows

    return folder, context.compute("select", [group], count)
