"""What a selector is given and what it answers: positions in a pool, best first. It formats nothing."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from .settings import Settings

if TYPE_CHECKING:
    import numpy as np


@dataclass(frozen=True)
class Candidates:
    """The pool. Of a pair, a selector sees the original alone."""

    texts: Sequence[str]
    """As prompts show them; several fields are joined by a line break."""
    labels: Sequence[str]
    vectors: np.ndarray
    """A float32 unit vector a row. It has no columns unless the selector `needs_embeddings`."""
    may_use_gpu: bool = False
    """The selector was given a GPU. See `Selector.gpus`."""

    def __len__(self) -> int:
        return len(self.texts)


@dataclass(frozen=True)
class Queries:
    """As `Candidates`, without the labels, which no selector may see."""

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

    _omitted_from_keys = {"reverse": False}

    def check_count(self, k: int) -> None:
        """Raise a UserError if these options rule out choosing `k`."""


class Selector:
    """Made once for a pool, then asked for every shot count, seed and target. Extend one of its two kinds."""

    Options: ClassVar[type[SelectorOptions]] = SelectorOptions
    version: ClassVar[int] = 1
    """Raise it when the same pool, options and seed would give another choice, so that none is reused."""
    per_query: ClassVar[bool]
    needs_embeddings: ClassVar[bool] = False
    gpus: ClassVar[float] = 0
    """GPUs to reserve for it: a share of one, or a whole number. Where there are none it runs on the CPU."""
    deterministic: ClassVar[bool] = False
    """It ignores the seed, and so is scored once."""
    nested: ClassVar[bool] = False
    """Its choice of k always begins its choice of k + 1, so that one call serves every shot count."""
    search: str | None = None
    """What searched for neighbours, for run.json."""

    def __init__(self, candidates: Candidates, options: Any) -> None:
        self.candidates, self.options = candidates, options


class TaskSelector(Selector, ABC):
    """Makes one choice, which all queries share."""

    per_query = False

    @abstractmethod
    def choose(self, k: int, seed: int, banned: frozenset[int]) -> Sequence[int]:
        """`k` different positions, best first. `banned` is empty but for a query that cannot share them."""


class QuerySelector(Selector, ABC):
    """Chooses for each query."""

    per_query = True

    @abstractmethod
    def choose(self, k: int, seed: int, queries: Queries) -> Sequence[Sequence[int]]:
        """For each query, `k` different positions, best first."""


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
