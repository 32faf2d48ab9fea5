"""The selector interface. A selector is given a pool and returns positions in it, best first."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from .settings import Settings

if TYPE_CHECKING:
    import numpy as np


@dataclass(frozen=True)
class Candidates:
    """The pool that a selector picks from. It holds only the original of each pair."""

    texts: Sequence[str]
    """As prompts show them; several fields are joined by a line break."""
    labels: Sequence[str]
    vectors: np.ndarray
    """One float32 unit vector per row. It has no columns unless the selector `needs_embeddings`."""
    may_use_gpu: bool = False
    """The selector was given a GPU. See `Selector.gpus`."""

    def __len__(self) -> int:
        return len(self.texts)


@dataclass(frozen=True)
class Queries:
    """The examples to pick demonstrations for. They have no labels, which no selector may see."""

    texts: Sequence[str]
    vectors: np.ndarray
    banned: Sequence[frozenset[int]]
    """For each query, the candidates that would give its answer away."""

    def __len__(self) -> int:
        return len(self.texts)


class SelectorOptions(Settings):
    """A selector's entry under `selectors:` in a job."""

    reverse: bool = False
    """Put the best demonstration last, next to the query."""
    skip_repeats: bool = False
    """Pick only from the first copy of each text, so that no prompt shows a text twice."""

    _omitted_from_keys = {"reverse": False, "skip_repeats": False}

    def check_count(self, k: int) -> None:
        """Raise a UserError if these options rule out choosing `k`."""


class Selector:
    """Picks demonstrations from a pool. Extend `TaskSelector` or `QuerySelector`.

    It is built once per pool, then asked for every shot count, seed and target.
    """

    Options: ClassVar[type[SelectorOptions]] = SelectorOptions
    version: ClassVar[int] = 1
    """Raise it when the same pool, options and seed would give another choice, so that none is reused."""
    per_query: ClassVar[bool]
    needs_embeddings: ClassVar[bool] = False
    gpus: ClassVar[float] = 0
    """GPUs to reserve for it: a share of one, or a whole number. Where there are none it runs on the CPU."""
    uses_encoder_gpus: ClassVar[bool] = False
    """It gets as many GPUs as the job's encoder, if that has any. For searching embeddings."""
    cost: ClassVar[Literal["trivial", "low", "high"]] = "high"
    """Decides where it runs.

    trivial: always on the driver. low: on the driver if the pool is small, else on a shared worker.
    high: on workers of its own, so that it fails alone. `plan` never runs it.
    """
    deterministic: ClassVar[bool] = False
    """It ignores the seed, and so is scored once."""
    nested: ClassVar[bool] = False
    """Its choice of k always begins its choice of k + 1, so that one call serves every shot count."""
    search: str | None = None
    """The library that searched for neighbours, for run.json."""

    def __init__(self, candidates: Candidates, options: Any) -> None:
        self.candidates = candidates
        self.options = options


class TaskSelector(Selector, ABC):
    """Makes one choice, which all queries share."""

    per_query = False

    @abstractmethod
    def choose(self, k: int, seed: int, banned: frozenset[int]) -> Sequence[int]:
        """Returns `k` different positions, best first, and none of them `banned`.

        `banned` is empty, except when the shared choice would give one query's answer away.
        """


class QuerySelector(Selector, ABC):
    """Chooses for each query."""

    per_query = True

    @abstractmethod
    def choose(self, k: int, seed: int, queries: Queries) -> Sequence[Sequence[int]]:
        """Returns `k` different positions for each query, best first."""


@dataclass(frozen=True)
class Selection:
    """A stored choice of demonstrations for every query of a target."""

    shard: str
    """A row per query, in the target's order: `example_id`, `demo_ids` in prompt order, and their `ranks`.

    Rank 0 is the best. The halves of a pair share a rank and are adjacent, the original first.
    """
    demos: str
    """The shard of examples that `demo_ids` refer to."""
    per_query: bool
