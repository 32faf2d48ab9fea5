"""The step that takes a chunk of rows as far as the models in its pool allow."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import pyarrow as pa

from ..core.model import Model
from ..core.records import examples_from_table, examples_to_table
from ..core.storage.store import Store
from .attempts import Assignment, Attempt, distance, is_unchanged
from .bank import ResolvedBank
from .judging import Verdict
from .loaded_models import LoadedModels
from .methods.rewriting import Order, by_prompt, by_rationale
from .methods.spans import by_spans
from .result_cache import verdict_ledger

_ASKS_PER_TRY = 2
"""Times that a unit asks for a try that the server fails to give."""


def chunk_table(
    recipe: ResolvedBank,
    rows: Sequence[Assignment],
    tries: Mapping[str, Attempt],
    verdicts: Mapping[str, Verdict],
) -> pa.Table:
    """The rows with all that is stored about them, so that a worker reads one shard."""
    known = []
    for row in rows:
        own = {key: tries[key] for key in map(row.try_key, range(recipe.spec.tries)) if key in tries}
        judged = {recipe.verdict_key(row, attempt) for attempt in own.values()} & verdicts.keys()
        entries = [own, {key: verdicts[key] for key in sorted(judged)}]
        known.append(json.dumps(entries, default=asdict))
    table = examples_to_table([row.example for row in rows])
    table = table.append_column("target", pa.array([row.target for row in rows]))
    return table.append_column("known", pa.array(known))


@dataclass(frozen=True)
class GenerationStep:
    recipe: ResolvedBank

    def __call__(self, chunk: pa.Table, held: LoadedModels, store: Store) -> dict[str, pa.Table]:
        recipe, judge = self.recipe, self.recipe.judge
        rows = list(map(Assignment, examples_from_table(chunk), chunk["target"].to_pylist()))
        known = [json.loads(entry) for entry in chunk["known"].to_pylist()]
        tries = {key: Attempt(**entry) for own, _ in known for key, entry in own.items()}
        verdicts = {key: Verdict(**entry) for _, own in known for key, entry in own.items()}
        stored, asked = {*tries, *verdicts}, Counter[str]()
        while True:
            standings = [(row, recipe.standing(row, tries, verdicts)) for row in rows]
            unjudged = [(row, tries[row.try_key(s.number)]) for row, s in standings if s.need == "verdict"]
            orders = [(row, s.number) for row, s in standings if s.need == "try"]
            orders = [(row, number) for row, number in orders if asked[row.try_key(number)] < _ASKS_PER_TRY]
            if unjudged and judge and judge.model in held:
                texts = {
                    recipe.verdict_key(row, edit): row.fields_with(edit.text or "", recipe.task)
                    for row, edit in unjudged
                }
                verdicts.update(zip(texts, judge.verdicts(held[judge.model], [*texts.values()]), strict=True))
            elif orders and all(model in held for model in writing_models(recipe)):
                asked.update(row.try_key(number) for row, number in orders)
                tries.update(self._write(held, orders))
            else:
                break
        shards = recipe.tries.shard(_without(tries, stored))
        return shards | (verdict_ledger(judge).shard(_without(verdicts, stored)) if judge else {})

    def _write(self, held: LoadedModels, orders: Sequence[Order]) -> dict[str, Attempt]:
        recipe, engine = self.recipe, held[self.recipe.model]
        if recipe.guide:
            written = by_spans(
                recipe, engine, partial(recipe.guide.verdicts, held[recipe.guide.model]), orders
            )
        else:
            written = (by_rationale if recipe.spec.method == "rationale" else by_prompt)(
                recipe, engine, orders
            )
        return {
            row.try_key(number): self._measured(row, attempt)
            for (row, number), attempt in zip(orders, written, strict=True)
            if attempt
        }

    def _measured(self, row: Assignment, attempt: Attempt) -> Attempt:
        attempt = replace(attempt, reply=attempt.reply.encode(errors="replace").decode())
        if attempt.text is None:
            return attempt
        original, edited = row.example.text, "\n".join(row.fields_with(attempt.text, self.recipe.task))
        fault = "unchanged" if is_unchanged(original, edited) else attempt.fault
        return replace(attempt, fault=fault, distance=distance(original, edited))


def writing_models(recipe: ResolvedBank) -> list[Model]:
    return [recipe.model, *([recipe.guide.model] if recipe.guide else [])]


def _without(entries: Mapping[str, Any], keys: set[str]) -> dict[str, Any]:
    return {key: entry for key, entry in entries.items() if key not in keys}
