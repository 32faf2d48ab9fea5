"""Chunks of a bank's rows, gathered into as few pools, and so as few model loads, as they allow."""

import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

import pyarrow as pa

from ... import engines
from ...core.model import Model
from ...core.work import Failure, Placement, Rows, Step, WorkerGroup, WorkItem
from ...engines.registry import server_of
from ...generation.loaded_models import LoadedModels, model_key
from ..run.context import Context

T = TypeVar("T")
_PENDING = "pending"


@dataclass(frozen=True)
class Member:
    """A model in a pool."""

    model: Model
    is_classifier: bool = False


@dataclass
class Round:
    """Units that can run side by side. Those that need the same first model share a pool."""

    context: Context
    _members: dict[str, dict[str, Member]] = field(default_factory=dict)
    _units: dict[str, list[WorkItem]] = field(default_factory=dict)

    def add(
        self,
        step: Step,
        members: Sequence[Member],
        rows: Sequence[T],
        table: Callable[[Sequence[T]], pa.Table],
    ) -> None:
        key, size = model_key(members[0].model), _chunk_size(members[0])
        for start in range(0, len(rows), size):
            chunk, shard = rows[start : start + size], f"{_PENDING}/{uuid.uuid4().hex}"
            self.context.store.write(shard, table(chunk))
            self._members.setdefault(key, {}).update({model_key(one.model): one for one in members})
            self._units.setdefault(key, []).append(WorkItem(step, (Rows(shard),), len(chunk)))

    def pool_name(self, first: Member) -> str:
        return next(iter(self._members[model_key(first.model)].values())).model.spec.label

    def run(self) -> list[Failure]:
        failures = self.context.compute("generate", [self._pool(key) for key in self._units])
        for file in self.context.output.files(f"store/{_PENDING}"):  # Also those of an interrupted run.
            self.context.output.remove(file)
        return failures

    def _pool(self, key: str) -> WorkerGroup:
        members = tuple(self._members[key].values())
        first = members[0].model
        return WorkerGroup(
            name=self.pool_name(members[0]),
            load=partial(_load, members),
            work_items=self._units[key],
            gpus=first.gpus or max(member.model.gpus for member in members),
            replicas=first.replicas,
            cpus=0 if all(member.model.capabilities.served for member in members) else None,
            server=next(filter(None, (server_of(member.model.spec) for member in members)), None),
            overlaps=True,
        )


def _chunk_size(member: Member) -> int:
    """Enough to keep the model busy, and little enough to lose to a kill."""
    model = member.model
    if model.capabilities.served:
        return max(64, 16 * model.spec.concurrency)
    if model.gpus:
        return 256
    return 128 if member.is_classifier or not model.capabilities.loads_weights else 16


def _load(members: Sequence[Member], placement: Placement) -> LoadedModels:
    loaded: dict[str, Any] = {}
    for member in members:
        load = engines.load_classifier if member.is_classifier else engines.load_engine
        own = replace(placement, gpus=min(placement.gpus, member.model.gpus))
        loaded[model_key(member.model)] = load(member.model, own)
    return LoadedModels(loaded)
