"""Stores attempts, verdicts and perplexities by content, so that any later job can reuse them."""

from collections.abc import Callable, Mapping, Set
from dataclasses import asdict, dataclass
from typing import Any, Generic, TypeVar

import pyarrow as pa

from ..core.errors import JobFailed
from ..core.hashing import digest
from ..core.storage.keys import shard_name
from ..core.storage.store import Store
from .attempts import Attempt
from .judging import Judge, Verdict

T = TypeVar("T")

_KEY = ("key", pa.string())
_ATTEMPTS = pa.schema(
    [
        _KEY,
        *((name, pa.string()) for name in ("text", "fault", "rationale", "label", "reply")),
        ("tokens", pa.int64()),
        ("distance", pa.float64()),
    ]
)
_VERDICTS = pa.schema([_KEY, ("label", pa.string()), ("probabilities", pa.list_(pa.float64()))])
_PERPLEXITIES = pa.schema([_KEY, ("perplexity", pa.float64())])


@dataclass(frozen=True, slots=True)
class Fluency:
    perplexity: float | None
    """None for a text of one token."""


@dataclass(frozen=True)
class ResultCache(Generic[T]):
    """A folder of shards in the store, each with the results of one work item by key."""

    prefix: str
    """The folder's name: a hash of all that determines a result, apart from the row."""
    schema: pa.Schema
    entry: Callable[..., T]

    def read(self, store: Store, wanted: Set[str]) -> dict[str, T]:
        entries: dict[str, T] = {}
        for name in store.names(self.prefix):
            try:
                rows = store.read(name).to_pylist()
            except JobFailed:  # A damaged shard's rows count as missing, and are computed again.
                continue
            for row in rows:
                if (key := row.pop("key")) in wanted:
                    entries.setdefault(key, self.entry(**row))
        return entries

    def shard(self, entries: Mapping[str, Any]) -> dict[str, pa.Table]:
        """Returns new entries as a named shard for a step to write, or nothing if there are none."""
        rows = [{"key": key, **asdict(entry)} for key, entry in entries.items()]
        name = f"{self.prefix}/{digest(sorted(entries))}"
        return {name: pa.Table.from_pylist(rows, self.schema)} if rows else {}


def attempt_cache(*determinants: object) -> ResultCache[Attempt]:
    return ResultCache(shard_name("tries", *determinants), _ATTEMPTS, Attempt)


def verdict_cache(judge: Judge) -> ResultCache[Verdict]:
    return ResultCache(shard_name("verdicts", judge.identity), _VERDICTS, Verdict)


def perplexity_cache(*determinants: object) -> ResultCache[Fluency]:
    return ResultCache(shard_name("perplexities", *determinants), _PERPLEXITIES, Fluency)
