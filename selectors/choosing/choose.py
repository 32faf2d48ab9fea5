"""Chooses demonstrations in memory, with no job, no store and no Ray."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ...core.errors import UserError
from ...core.records import Example, Pair
from ...tasks.task import Task
from ..base import Scorer
from ..registry import UNRELATED, parse_method, picks_for
from .chooser import Chooser, Embed, originals_of
from .leakage import Leakage


@dataclass(frozen=True)
class Choice:
    demos: tuple[Example, ...]
    """In prompt order."""
    ranks: tuple[int, ...]
    """0 is the best. The halves of a pair share a rank and are adjacent, the original first."""


def choose_demonstrations(
    pool: Sequence[Example] | Sequence[Pair],
    queries: Sequence[Example | str],
    method: str = "random",
    shots: int = 4,
    seed: int = 0,
    *,
    embed: Embed | None = None,
    task: Task | None = None,
    options: Mapping[str, Any] | None = None,
    scorer: Scorer | None = None,
) -> list[Choice]:
    """Chooses demonstrations for each query, exactly as a job would from this pool.

    `SELECTOR+NAME` takes a pool of pairs, whatever the name; other methods use the originals of such a pool.
    No query sees its duplicate, a long text that it contains or is part of, or its twin
    among the pool's pairs. `cone` and `mdl` need a `scorer`: `TrialScorer(task, model, engine)`.
    """
    name, partner = parse_method(method)
    if shots < 0:
        raise UserError(f"shots cannot be {shots}. Give 0 or more.")
    if not picks_for(method, shots) or not queries:
        return [Choice((), ()) for _ in queries]
    pairs = [item for item in pool if isinstance(item, Pair)]
    if not pool:
        raise UserError(f"{method} has an empty pool to choose from. Give it examples or pairs.")
    if partner not in (None, UNRELATED) and len(pairs) < len(pool):
        raise UserError(f"{method} needs a pool of pairs. Give one, or use {name} or {name}+{UNRELATED}.")
    candidates = originals_of(pool) if partner in (None, UNRELATED) else pairs
    examples = [Example("", (query,), "") if isinstance(query, str) else query for query in queries]
    leakage = Leakage(candidates, pairs)
    task = task or Task.model_validate("sentiment")
    chooser = Chooser(candidates, name, task, options, embed, scorer=scorer)
    asked = chooser.queries(examples, [leak.banned for leak in leakage.find_all(examples)])
    chosen = chooser.choose(asked, method, shots, seed)
    ranks = tuple(chosen.ranks.tolist())
    return [Choice(tuple(chooser.demos[at] for at in row), ranks) for row in chosen.positions.tolist()]
