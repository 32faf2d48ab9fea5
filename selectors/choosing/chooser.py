"""Runs one selector over one pool: enforces bans, pairs the picks, and orders them for the prompt."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from ...core.errors import UserError
from ...core.records import Example, Pair, Trial
from ...tasks.task import Task
from ..base import Candidates, ModelSelector, Queries, Scorer
from ..registry import is_unrelated, parse_method, picks_for, selector_class, selector_options
from .leakage import first_copies
from .unrelated import Unrelated

Embed = Callable[[list[str]], Any]
"""A function from texts to a matrix with a row for each."""


@dataclass(frozen=True)
class ChosenPositions:
    positions: np.ndarray
    """A row per query of positions in `Chooser.demos`, in prompt order."""
    ranks: np.ndarray
    """The same for every query."""


def shown_texts(task: Task, examples: Sequence[Example]) -> list[str]:
    return ["\n".join(map(task.shown, example.fields)) for example in examples]


def originals_of(pool: Sequence[Example | Pair]) -> list[Example]:
    return [item.original if isinstance(item, Pair) else item for item in pool]


def demos_of(pool: Sequence[Example | Pair]) -> list[Example]:
    """Lists the originals, then any counterfactuals in the same order."""
    return originals_of(pool) + [item.counterfactual for item in pool if isinstance(item, Pair)]


class Chooser:
    """Wraps a selector and checks its answers. One chooser serves every shot count, seed and target."""

    def __init__(
        self,
        pool: Sequence[Example | Pair],
        name: str,
        task: Task,
        options: Mapping[str, Any] | None = None,
        embed: Embed | None = None,
        may_use_gpu: bool = False,
        scorer: Scorer | None = None,
    ) -> None:
        self._name = name
        self._task = task
        self._options = selector_options(name, options)
        selector_type = selector_class(name)
        if selector_type.needs_embeddings and embed is None:
            raise UserError(f"{name} needs embeddings. Pass `embed`, a function from texts to vectors.")
        if issubclass(selector_type, ModelSelector) and scorer is None:
            raise UserError(f"{name} asks the evaluated model, so it needs one. Pass `model`.")
        self._scorer = scorer if issubclass(selector_type, ModelSelector) else None
        self._embed = embed if selector_type.needs_embeddings else None
        self.demos = demos_of(pool)
        self._pool_size = len(pool)
        self._first_edit = len(self.demos) - len(pool)  # 0 in a pool without pairs.
        originals = self.demos[: len(pool)]
        # The selector sees only these rows, and numbers them from 0.
        rows = first_copies(originals) if self._options.skip_repeats else range(len(pool))
        self._rows = np.array(rows, np.int64)
        self._size = len(rows)
        texts = shown_texts(task, [originals[row] for row in rows])
        labels = [originals[row].label for row in rows]
        ids = [originals[row].id for row in rows]
        self._candidates = Candidates(texts, labels, self._vectors(texts), may_use_gpu, ids)
        self.selector: Any = selector_type(self._candidates, self._options)
        self._last: tuple[Queries, tuple[int, str | None], np.ndarray] | None = None

    def queries(self, examples: Sequence[Example], banned: Sequence[frozenset[int]]) -> Queries:
        texts = shown_texts(self._task, examples)
        vectors = self._vectors(texts) if self.selector.per_query else np.empty((len(texts), 0), np.float32)
        if self._size < self._pool_size:
            position = {row: at for at, row in enumerate(self._rows.tolist())}
            banned = [frozenset(position[row] for row in rows if row in position) for rows in banned]
        return Queries(texts, vectors, banned, [replace(example, label="") for example in examples])

    def choose(self, queries: Queries, method: str, shots: int, seed: int) -> ChosenPositions:
        """Chooses each query's demonstrations.

        Ask for the largest shot count first: a nested selector then serves the others from that answer.
        """
        k = picks_for(method, shots)
        self._options.check_count(k)
        self._check_room(queries, method, shots, shots if is_unrelated(method) else k)
        return self._arranged(self._picks(queries, k, seed, method), queries.banned, method)

    def _arranged(self, picks: np.ndarray, banned: Sequence[frozenset[int]], method: str) -> ChosenPositions:
        """Gives each row of picks its partners, and puts it in prompt order."""
        groups = [self._rows[picks]]
        if parse_method(method)[1]:
            partners = self._partners(picks, banned) if is_unrelated(method) else picks
            groups.append(self._rows[partners] + self._first_edit)
        order = np.arange(picks.shape[1], dtype=np.int32)[:: -1 if self._options.reverse else 1]
        positions = np.stack(groups, axis=2)[:, order].reshape(len(picks), -1)
        return ChosenPositions(positions, order.repeat(len(groups)))

    def _ask_model(self, queries: Queries, method: str, sets: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Scores all queries' sets together, so that the engine sees every prefix that they share."""
        trials = []
        for query, banned, own in zip(queries.examples, queries.banned, sets, strict=True):
            shown = self._arranged(np.asarray(own), [banned] * len(own), method)
            ranks = tuple(shown.ranks.tolist())
            trials += [Trial(tuple(self.demos[at] for at in row), ranks, query) for row in shown.positions]
        logprobs = np.array(getattr(self._scorer, self.selector.asks_for)(trials))
        return np.split(logprobs, np.cumsum([len(own) for own in sets[:-1]], dtype=int))

    @cached_property
    def _unrelated(self) -> Unrelated:
        if not self._first_edit:
            return Unrelated(self._candidates)
        edits = [self.demos[row + self._first_edit] for row in self._rows]
        own = replace(self._candidates, texts=shown_texts(self._task, edits), labels=[e.label for e in edits])
        return Unrelated(own, are_edits=True)

    def _partners(self, picks: np.ndarray, banned: Sequence[frozenset[int]]) -> np.ndarray:
        cases = list(zip(map(tuple, picks.tolist()), banned, strict=True))
        found = {case: self._unrelated.partners(*case) for case in dict.fromkeys(cases)}
        return np.array([found[case] for case in cases])

    def _check_room(self, queries: Queries, method: str, shots: int, needed: int) -> None:
        row = max(range(len(queries)), key=lambda row: len(queries.banned[row]))
        if self._size - len(queries.banned[row]) >= needed:
            return
        cause = f"the pool has {self._size}"
        if self._size < self._pool_size:
            cause += " different texts"
        if self._size >= needed:
            cause += f", of which {len(queries.banned[row])} duplicate, overlap or mirror the query "
            cause += repr(queries.texts[row][:60])
        raise UserError(
            f"{method} with {shots} shots needs {needed} candidates, and {cause}. "
            "Lower `shots`, or give it a larger pool."
        )

    def _picks(self, queries: Queries, k: int, seed: int, method: str) -> np.ndarray:
        settings = (seed, method if self._scorer else None)  # Only a model is shown the partners.
        if self.selector.nested and self._last:
            last_queries, last_settings, picks = self._last
            if last_queries is queries and last_settings == settings and picks.shape[1] >= k:
                return picks[:, :k]
        if self.selector.per_query:
            rows = self._per_query(queries, k, seed, method)
        else:
            rows = self._shared(queries, k, seed)
        self._last = (queries, settings, np.array(rows))
        return self._last[2]

    def _shared(self, queries: Queries, k: int, seed: int) -> list[list[int]]:
        """Asks once for all queries, and again for each set of bans that rules that answer out."""

        def ask(count: int, banned: frozenset[int]) -> list[int]:
            return self._checked(self.selector.choose(count, seed, banned), count)

        shared = ask(k, frozenset())
        choices = dict.fromkeys(queries.banned, shared)
        for banned in choices:
            # The second try is for a selector that ignores bans.
            for count in (k, k + len(banned)):
                if not banned.isdisjoint(choices[banned]):
                    picks = ask(count, banned)
                    choices[banned] = picks if count == k else [p for p in picks if p not in banned][:k]
        return [choices[banned] for banned in queries.banned]

    def _per_query(self, queries: Queries, k: int, seed: int, method: str) -> list[list[int]]:
        """Asks for every query, and again for more picks wherever the selector ignored a ban."""

        def ask(count: int, some: Queries) -> list[list[int]]:
            model = [partial(self._ask_model, some, method)] if self._scorer else []
            rows = [self._checked(row, count) for row in self.selector.choose(count, seed, some, *model)]
            if len(rows) != len(some):
                raise UserError(
                    f"{self._name} gave {len(rows)} choices for {len(some)} queries. Give one each."
                )
            return rows

        rows = ask(k, queries)
        for row, banned in enumerate(queries.banned):
            if not banned.isdisjoint(rows[row]):
                own = slice(row, row + 1)
                one = Queries(queries.texts[own], queries.vectors[own], [banned], queries.examples[own])
                rows[row] = [pick for pick in ask(k + len(banned), one)[0] if pick not in banned][:k]
        return rows

    def _checked(self, answer: Any, k: int) -> list[int]:
        picks = np.asarray(answer)
        if picks.shape == (k,) and picks.dtype.kind in "iu":
            rows = picks.tolist()
            if len(set(rows)) == k and min(rows) >= 0 and max(rows) < self._size:
                return rows
        raise UserError(
            f"{self._name} chose {str(answer)[:100]}. Make its choose() return {k} different whole numbers "
            f"from 0 to {self._size - 1}."
        )

    def _vectors(self, texts: list[str]) -> np.ndarray:
        if self._embed is None:
            return np.empty((len(texts), 0), np.float32)
        vectors = np.array(self._embed(texts), np.float32)
        if vectors.ndim != 2 or len(vectors) != len(texts) or not np.isfinite(vectors).all():
            raise UserError(
                f"The encoder must give one row of finite numbers for each of {len(texts)} texts. "
                f"Its answer, of shape {vectors.shape}, is not that."
            )
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-30)
        return vectors
