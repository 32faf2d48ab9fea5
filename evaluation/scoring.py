"""The evaluation step: selections in, predictions out."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple

import pyarrow as pa

from ..core.cell import Overflow
from ..core.engine import Engine, Score, ScoreRequest
from ..core.errors import JobFailed, UserError
from ..core.model import Model
from ..core.records import Example
from ..core.storage.prompt_texts import PATCH_SCHEMA, patch_columns, shard_metadata
from ..core.storage.store import Store
from ..core.task import Task
from ..core.work import Rows
from .calibration import Probes, log_mean_probabilities
from .fitting import Fitted, Fitter, fitter_for
from .schema import LOGPROBS, PREDICTION_SCHEMA

_SHARD_SCHEMA = pa.unify_schemas([PREDICTION_SCHEMA, PATCH_SCHEMA])
_FAILED_ROWS = b"failed_rows"


@dataclass(frozen=True)
class PredictionShard:
    """A shard of predictions to write, and what it is made from."""

    name: str
    selection: Rows
    rows: int
    demos: str
    queries: str
    overflow: Overflow
    probes: Probes = ()
    """Where given, these are scored in place of each query, under that query's demonstrations."""


class FittedRow(NamedTuple):
    query: Example
    selected: list[Example]
    prompts: list[Fitted]
    """The query's own, or one for each probe."""


@dataclass(frozen=True)
class ScoreShards:
    """Scores a group of shards. One engine call covers them all, so shared prefixes are computed once."""

    task: Task
    model: Model
    shards: tuple[PredictionShard, ...]

    def __call__(self, batch: pa.Table, engine: Engine, store: Store) -> Mapping[str, pa.Table]:
        fitter = fitter_for(self.task, self.model)
        planned = []
        start = 0
        for shard in self.shards:
            planned.append((shard, list(fit_rows(batch[start : start + shard.rows], shard, fitter, store))))
            start += shard.rows
        prompts = [prompt for _, rows in planned for row in rows for prompt in row.prompts]
        scores = iter(self._score(prompts, engine))
        tables = {}
        for shard, rows in planned:
            by_row = [[next(scores) for _ in row.prompts] for row in rows]
            if shard.probes:
                means = [log_mean_probabilities(own) for own in by_row]
                table = pa.table({"logprobs": pa.array(means, LOGPROBS)})
            else:
                predictions = [
                    self._row(row, score) | _patch(row, fitter.task, shard.overflow)
                    for row, (score,) in zip(rows, by_row, strict=True)
                ]
                metadata = shard_metadata(shard.demos, shard.queries, fitter.continuations)
                table = pa.Table.from_pylist(predictions, _SHARD_SCHEMA.with_metadata(metadata))
            tables[shard.name] = _with_failed_rows(table, by_row) if self.model.capabilities.served else table
        return tables

    def _score(self, prompts: Sequence[Fitted], engine: Engine) -> list[Score]:
        """Scores each distinct prompt once, but for those whose labels are cut off."""
        distinct = {fitted.prompt: fitted for fitted in prompts if not fitted.labels_cut_off}
        served = self.model.capabilities.served
        requests = [
            ScoreRequest(f.prompt, f.continuations, None if served else f.ids) for f in distinct.values()
        ]
        scores = dict(zip(distinct, engine.score(requests) if requests else [], strict=True))
        if any(len(score.logprobs) != len(self.task.labels) for score in scores.values()):
            raise UserError(
                f"The engine of {self.model.spec.label} must give one score for each continuation."
            )
        if any(value is not None and math.isnan(value) for s in scores.values() for value in s.logprobs):
            raise JobFailed(f"{self.model.spec.label} gave NaN scores. Try `dtype: float32`.")
        unscored = Score((None,) * len(self.task.labels))
        return [unscored if fitted.labels_cut_off else scores[fitted.prompt] for fitted in prompts]

    def _row(self, row: FittedRow, score: Score) -> dict[str, Any]:
        query, _, (fitted,) = row
        best = list(range(len(self.task.labels))) if fitted.labels_cut_off else best_labels(score)
        return {
            "example_id": query.id,
            "label": query.label,
            "prediction": self.task.labels[best[0]] if best else None,
            "logprobs": score.logprobs,
            "demo_ids": [demo.id for demo in fitted.demos],
            "shots_used": len(fitted.demos),
            "prompt_tokens": len(fitted.ids.prompt) if fitted.ids else None,
            "overflowed": fitted.overflowed,
            "query_shortened": fitted.query_shortened,
            "tie": len(best) > 1,
            "scored_by": "cut-off" if fitted.labels_cut_off else score.scored_by,
        }


def _with_failed_rows(table: pa.Table, by_row: Sequence[Sequence[Score]]) -> pa.Table:
    count = sum(any(score.scored_by == "failed" for score in scores) for scores in by_row)
    return table.replace_schema_metadata({**(table.schema.metadata or {}), _FAILED_ROWS: str(count)})


def failed_rows(shard: pa.Table) -> int:
    """Counts the rows of a served model's shard whose reply was empty or cut.

    Earlier releases kept no count, so there it is every row without a label. The reply cache tells which.
    """
    if count := (shard.schema.metadata or {}).get(_FAILED_ROWS):
        return int(count)
    if "prediction" in shard.column_names:
        return shard["prediction"].null_count
    return sum(set(logprobs) == {None} for logprobs in shard["logprobs"].to_pylist())


def _patch(row: FittedRow, task: Task, overflow: Overflow) -> dict[str, Any]:
    """Returns the columns that store a prompt which is more than its examples in the task's template."""
    query, selected, (fitted,) = row
    is_trimmed = fitted.query_shortened or (fitted.overflowed and overflow != "drop")
    if not is_trimmed and not task.chat:
        return {}
    kept = {demo.id for demo in fitted.demos}
    # A cut leaves a part of a demonstration that `demo_ids` does not list.
    sources = tuple(demo for demo in selected if demo.id in kept or overflow.startswith("cut"))
    return patch_columns(task, fitted.prompt, fitted.demos, sources, query)


def best_labels(score: Score) -> list[int]:
    """The labels that share the highest score; the first of them is the prediction."""
    known = [value for value in score.logprobs if value is not None]
    if not known:
        return [] if score.answer is None else [score.answer]
    best = max(known)
    return [index for index, value in enumerate(score.logprobs) if value == best]


def fit_rows(
    selection: pa.Table, shard: PredictionShard, fitter: Fitter, store: Store
) -> Iterator[FittedRow]:
    pool = store.examples(shard.demos)
    queries = store.examples(shard.queries)
    columns = (selection[name].to_pylist() for name in ("example_id", "demo_ids", "ranks"))
    # Most queries keep the same demonstrations, and so the same probes.
    probes_after = lru_cache(16)(lambda demos: [fitter.fit_query(demos, probe) for probe in shard.probes])
    for example_id, demo_ids, ranks in zip(*columns, strict=True):
        query = queries[example_id]
        demos = [pool[demo_id] for demo_id in demo_ids]
        if not shard.probes:
            prompts = [fitter.fit(demos, ranks, query, shard.overflow)]
        elif shard.overflow.startswith("cut"):
            prompts = [
                fitter.fit(demos, ranks, replace(query, fields=p), shard.overflow) for p in shard.probes
            ]
        else:
            prompts = probes_after(fitter.fit(demos, ranks, query, shard.overflow).demos)
        yield FittedRow(query, demos, prompts)
