"""Work, described apart from where it runs: pools that hold a model, and units that write shards."""

import os
import socket
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import pyarrow as pa

from .store import Store

Usage = Counter[str]
"""Running totals that run.json sums per stage: `tokens_submitted`, `tokens_computed`, and any others."""


@dataclass(frozen=True)
class Hardware:
    """What the workers have, which on a cluster is not what the driver has."""

    cpus: float
    gpus: float = 0
    """All that the cluster has or can scale to."""
    gpus_per_node: float = 0
    has_vllm: bool = False


@dataclass(frozen=True)
class Placement:
    """What one replica was given."""

    store: Store
    gpus: float = 0
    replicas: int = 1
    threads: int | None = None


@dataclass(frozen=True)
class Rows:
    """A stored shard, or a range of its rows."""

    shard: str
    start: int = 0
    stop: int | None = None


Step = Callable[[pa.Table, Any, Store], Mapping[str, pa.Table]]
"""(input rows, what the pool holds, the store) -> the shards to write, by name. Picklable and small."""


@dataclass(frozen=True)
class Unit:
    """One call of a step, on its inputs joined in order. They share a schema and have at least one row."""

    step: Step
    inputs: tuple[Rows, ...]
    rows: int
    """Rows that it computes, for progress and run.json."""
    tokens: float | None = None
    """A rough count, where the rows of a pool differ much in cost."""

    @property
    def cost(self) -> float:
        """What the time left is estimated from."""
        return self.tokens or self.rows

    def read(self, store: Store) -> pa.Table:
        tables = {shard: store.read(shard) for shard in {rows.shard for rows in self.inputs}}
        return pa.concat_tables(tables[rows.shard][rows.start : rows.stop] for rows in self.inputs)


@dataclass(frozen=True)
class Pool:
    """Units that need the same thing loaded. Each replica calls `load` once.

    What `load` returns may have `usage` (a Usage), `facts` (a mapping for run.json) and `close()`.
    """

    name: str
    load: Callable[[Placement], Any]
    units: Sequence[Unit]
    gpus: float = 0
    """Per replica."""
    replicas: int | None = None
    """None: as many as the hardware has room for."""
    cpus: float | None = None
    """Per replica; 0 for a pool that only waits on a server. None: a machine's worth."""
    server: str | None = None
    """Pools on one server run in turn, so that its limits hold for the whole job."""


@dataclass(frozen=True)
class Receipt:
    """A unit's shards are in the store."""

    pool: str
    shards: tuple[str, ...]
    rows: int
    usage: Usage
    started: float
    seconds: float
    replica: Mapping[str, Any]
    cost: float


@dataclass(frozen=True)
class Failure:
    """A pool gave up. The others go on."""

    pool: str
    error: BaseException


class Runner(Protocol):
    """Runs pools: in this process, or on Ray. Starts nothing until it has work."""

    @cached_property
    def hardware(self) -> Hardware: ...

    def run(self, pools: Sequence[Pool]) -> Iterator[Receipt | Failure]: ...

    def close(self) -> None: ...


class Replica:
    """One loaded copy of what a pool holds. Every runner executes units through this."""

    def __init__(self, pool_name: str, load: Callable[[Placement], Any], placement: Placement) -> None:
        started = time.time()
        self._pool_name, self._store = pool_name, placement.store
        self._held = load(placement)
        self._identity = {
            "host": socket.gethostname(),
            "pid": os.getpid(),
            "gpu_ids": os.environ.get("CUDA_VISIBLE_DEVICES", "") if placement.gpus else "",
            "load_seconds": round(time.time() - started, 2),
        }

    def execute(self, unit: Unit, batch: pa.Table) -> Receipt:
        started, before = time.time(), self._usage()
        shards = unit.step(batch, self._held, self._store)
        for name, table in shards.items():
            self._store.write(name, table)
        replica = {**self._identity, **getattr(self._held, "facts", {})}
        usage, seconds = self._usage() - before, time.time() - started
        return Receipt(self._pool_name, tuple(shards), unit.rows, usage, started, seconds, replica, unit.cost)

    def close(self) -> None:
        if close := getattr(self._held, "close", None):
            close()
        self._held = None

    def _usage(self) -> Usage:
        return Counter(getattr(self._held, "usage", ()))
