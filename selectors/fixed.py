"""`fixed`: the examples that the job lists by id, in that order."""

from collections import Counter
from collections.abc import Collection
from itertools import chain
from typing import Any

from pydantic import ValidationError, ValidatorFunctionWrapHandler, field_validator

from ..core.errors import UserError
from ..core.settings import Count
from .base import Candidates, SelectorOptions, TaskSelector
from .random_order import shuffled

Ids = tuple[str, ...]


class FixedOptions(SelectorOptions):
    ids: Ids | dict[Count, Ids]
    """Example ids: one list for all seeds, or a list for each seed. k picks are a list's first k."""

    @field_validator("ids", mode="wrap")
    @classmethod
    def _explain_shape(cls, given: Any, parse: ValidatorFunctionWrapHandler) -> Any:
        try:
            return parse(given)
        except ValidationError:
            raise ValueError("write a list of example ids, or a mapping from each seed to its list") from None

    @property
    def lists(self) -> list[Ids]:
        return list(self.ids.values()) if isinstance(self.ids, dict) else [self.ids]

    def ids_for(self, seed: int) -> Ids:
        if not isinstance(self.ids, dict):
            return self.ids
        if seed not in self.ids:
            raise UserError(f"selectors.fixed.ids has no list for seed {seed}. Add one, or change `seeds`.")
        return self.ids[seed]

    def ignores_seed(self) -> bool:
        return not isinstance(self.ids, dict)

    def check_seed(self, seed: int) -> None:
        self.ids_for(seed)

    def check_count(self, k: int) -> None:
        for ids in self.lists:
            if repeated := [id_ for id_, count in Counter(ids).items() if count > 1]:
                raise UserError(f"A list in selectors.fixed.ids holds {repeated[0]} twice. Remove one.")
            if len(ids) < k:
                raise UserError(
                    f"fixed cannot pick {k} from a list of {len(ids)}. "
                    "Add to selectors.fixed.ids, or lower `shots`."
                )

    def check_ids(self, known: Collection[str]) -> None:
        if unknown := [id_ for ids in self.lists for id_ in ids if id_ not in known]:
            raise UserError(
                f"selectors.fixed.ids names {unknown[0]}, which is in none of the job's sources. An id is a "
                f"data set's name and a row number from 0, like {next(iter(known))}. A row that was skipped, "
                "held out or left out of a `sample` cannot be used."
            )


class Fixed(TaskSelector):
    """Takes the listed ids that belong to the pool's data set, so one list can serve several sources."""

    Options = FixedOptions
    cost = "trivial"

    def __init__(self, candidates: Candidates, options: FixedOptions) -> None:
        super().__init__(candidates, options)
        self._positions = {id_: position for position, id_ in enumerate(candidates.ids)}
        self._data_sets = set(map(_data_set, candidates.ids))

    def choose(self, k: int, seed: int, banned: frozenset[int]) -> list[int]:
        listed = self._listed(k, seed)
        chosen = listed[:k]
        for place, position in enumerate(listed[:k]):
            if position in banned:
                chosen[place] = self._replacement(position, listed[k:], banned.union(chosen))
        return chosen

    def _listed(self, k: int, seed: int) -> list[int]:
        """Returns the positions of the first k ids, and then of those spare ones that the pool has."""
        ids = [id_ for id_ in self.options.ids_for(seed) if _data_set(id_) in self._data_sets]
        if len(ids) < k:
            raise UserError(
                f"fixed needs {k} ids like {self.candidates.ids[0]}, and its list for seed {seed} has "
                f"{len(ids)}. Add to selectors.fixed.ids, or lower `shots`."
            )
        if absent := [id_ for id_ in ids[:k] if id_ not in self._positions]:
            raise UserError(
                f"fixed cannot show {', '.join(absent)}: not in the pool. With a bank, that holds only the "
                "originals of accepted pairs, and with `skip_repeats` only first copies. List other ids."
            )
        return [self._positions[id_] for id_ in ids if id_ in self._positions]

    def _replacement(self, position: int, spares: list[int], taken: frozenset[int]) -> int:
        """Keeps the label if it can, and prefers a spare id to the rest of the pool."""
        labels = self.candidates.labels
        free = [row for row in chain(spares, shuffled(len(labels), seed=0)) if row not in taken]
        return next((row for row in free if labels[row] == labels[position]), free[0])


def _data_set(id_: str) -> str:
    return id_.rpartition("-")[0]
