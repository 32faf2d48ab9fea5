"""Stores a file's texts as shards, and turns those that have no labels yet into a worker group."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from statistics import fmean

from ...core.hashing import digest
from ...engines.registry import scoring_identity
from ...evaluation.packing import SizedShard
from ...evaluation.per_model import corrections
from ...selectors.registry import parse_method, selector_identity
from ...storage.keys import VERSIONS, shard_name
from ...tokenization.tokenizer import CHARACTERS_PER_TOKEN
from ...workers.work import WorkerGroup
from ..run.context import Context
from ..stages.cell_shards import shard_rows
from ..stages.evaluate_work import engine_workers, packed_items
from ..stages.missing import MissingWork
from .labeller import Fields, Labeller, LabelShards, QueryTables, prediction_shard
from .models import ClassifierModels
from .saved import SavedClassifier


class LabelWork:
    def __init__(self, saved: SavedClassifier, models: ClassifierModels, context: Context) -> None:
        self._saved = saved
        self._models = models
        self._context = context
        self._tables = QueryTables(saved)
        self._missing: dict[str, SizedShard] = {}
        self._finder = MissingWork(context.store, self._count_failed)
        self.reused_rows = 0
        task = saved.presentation.task
        name = parse_method(saved.cell.method)[0]
        selector = saved.retrieval and selector_identity(
            name, saved.retrieval.options, models.encoder, context.code_hash
        )
        versions = [VERSIONS[kind] for kind in ("leaks", "selections", "predictions", "calibrations")]
        model = models.model
        self._key = digest(saved.key, scoring_identity(model), corrections(task, model), selector, versions)
        lengths = [len(task.kind.demonstration(demo)) for demo in saved.examples.values()]
        self._prefix_tokens = saved.cell.shots * fmean(lengths or [0]) / CHARACTERS_PER_TOKEN

    def add(self, texts: Sequence[Fields]) -> list[str]:
        """Returns the names of the shards that will hold these texts' labels, in order."""
        size = shard_rows(per_query=bool(self._saved.retrieval))
        parts = {start: texts[start : start + size] for start in range(0, len(texts), size)}
        names = {start: shard_name("predictions", self._key, part) for start, part in parts.items()}
        rows = {name: len(parts[start]) for start, name in names.items()}
        missing = self._finder.find(rows, rows if self._models.model.capabilities.served else ()).rows
        self.reused_rows += sum(rows[name] for name in names.values() if name not in missing)
        table = self._tables.of(texts) if missing else None
        for start, name in names.items():
            if table and name in missing and name not in self._missing:
                queries = shard_name("texts", name)
                self._context.store.write(queries, table[start : start + size])
                self._missing[name] = self._sized(name, queries, parts[start])
        return list(names.values())

    def worker_group(self) -> WorkerGroup:
        model = self._models.model
        items = packed_items(self._context, model, self._missing.values(), LabelShards)
        group = engine_workers(model, items, partial(Labeller, self._saved, self._models))
        return replace(group, cpus=None) if self._saved.retrieval else group  # Retrieving takes a CPU.

    def _count_failed(self, name: str) -> int:
        return self._context.store.read(name, ["failed"])["failed"].to_pylist().count(True)

    def _sized(self, name: str, queries: str, texts: Sequence[Fields]) -> SizedShard:
        """Counts a shard's tokens roughly, for packing and for the time left."""
        saved = self._saved
        window = self._models.model.window or float("inf")
        characters = fmean(sum(map(len, fields)) for fields in texts) + len(saved.presentation.task.template)
        query = min(characters / CHARACTERS_PER_TOKEN, window)
        prompt = min(self._prefix_tokens + query, window)
        shard = prediction_shard(saved, name, queries, len(texts))
        probes = saved.calibration.probes if saved.retrieval else ()
        computed = (prompt if saved.retrieval else query) * len(texts)
        submitted = prompt * len(texts) * (1 + len(probes))
        return SizedShard(replace(shard, probes=probes), (len(self._missing),), computed, submitted)
