"""The evaluation step: selections in, predictions out."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from itertools import islice
from operator import truediv
from typing import Any, NamedTuple

import pyarrow as pa

from ..core.calibrations import Probes
from ..core.cell import Overflow
from ..core.engine import Engine, Score
from ..core.model import Model
from ..core.records import Example
from ..core.replies.reader import READ_BY, has_answer, is_read_as_today
from ..core.replies.reasoning import has_tag
from ..core.storage.store import Store
from ..core.work import Rows
from ..outputs.prompt_texts import OWN_TEXTS, PATCH_SCHEMA, patch_columns, shard_metadata
from ..tasks.presentation import Presentation
from ..tasks.prompt import Demos, Fitted
from ..tasks.task import Task
from .calibration import log_mean_probabilities, over_labels
from .fitting import Fitter
from .per_model import fitter_for
from .schema import LOGPROBS, SCHEMAS, columns_of

_SHARD_SCHEMAS = {
    kind: pa.schema([*columns_of(kind, served=True), *PATCH_SCHEMA, OWN_TEXTS]) for kind in SCHEMAS
}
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
    presentation: Presentation
    probes: Probes = ()
    """Where given, these are scored in place of each query, under that query's demonstrations."""
    seed: int = 0
    """The cell's, if its model samples."""


class FittedRow(NamedTuple):
    query: Example
    selected: Demos
    """As the cell arranges them."""
    prompts: list[Fitted]
    """The query's own, or one for each probe."""
    wrong_labels: Mapping[str, str]
    """The labels that noise gave to demonstrations, by id."""


@dataclass(frozen=True)
class ScoreShards:
    """Scores a group of shards. One engine call covers them all, so shared prefixes are computed once."""

    model: Model
    shards: tuple[PredictionShard, ...]

    def __call__(self, batch: pa.Table, engine: Engine, store: Store) -> Mapping[str, pa.Table]:
        planned = fit_shards(batch, self.shards, self.model, store)
        prompts = [prompt for _, _, rows in planned for row in rows for prompt in row.prompts]
        scores = iter(score_prompts(prompts, engine, self.model))
        tables = {}
        for shard, fitter, rows in planned:
            by_row = [[next(scores) for _ in row.prompts] for row in rows]
            if shard.probes:
                if fitter.task.scoring == "channel":
                    by_row = [list(map(over_labels, own)) for own in by_row]
                means = [log_mean_probabilities(own) for own in by_row]
                table = pa.table({"logprobs": pa.array(means, LOGPROBS)})
            else:
                predictions = [
                    _prediction(row, score, fitter.task) for row, (score,) in zip(rows, by_row, strict=True)
                ]
                table = shard_table(shard, fitter, rows, predictions)
            if self.model.capabilities.served:
                failed = sum(any(score.scored_by == "failed" for score in own) for own in by_row)
                table = with_failed_rows(table, failed)
            tables[shard.name] = table
        return tables


def fit_shards(
    batch: pa.Table, shards: Sequence[PredictionShard], model: Model, store: Store
) -> list[tuple[PredictionShard, Fitter, list[FittedRow]]]:
    """Writes the prompts of each shard. `batch` holds their selections, one after the other."""
    planned = []
    start = 0
    for shard in shards:
        fitter = fitter_for(shard.presentation.task, model)
        rows = list(fit_rows(batch[start : start + shard.rows], shard, fitter, store))
        planned.append((shard, fitter, rows))
        start += shard.rows
    return planned


def shard_table(
    shard: PredictionShard, fitter: Fitter, rows: Sequence[FittedRow], outcomes: Sequence[dict[str, Any]]
) -> pa.Table:
    """Makes a shard from the columns of what the model said to each row, and those of its prompt."""
    records = [
        _prompt_columns(row) | outcome | _patch(row, fitter.task, shard.overflow) | _own_texts(row, fitter)
        for row, outcome in zip(rows, outcomes, strict=True)
    ]
    metadata = shard_metadata(shard.demos, shard.queries, fitter.continuations) | READ_BY
    return pa.Table.from_pylist(records, _SHARD_SCHEMAS[fitter.task.type].with_metadata(metadata))


def score_prompts(prompts: Sequence[Fitted], engine: Engine, model: Model) -> list[Score]:
    """Returns a score for each prompt. Equal ones are scored once, and none whose labels are cut off."""
    keys = [None if fitted.labels_cut_off else fitted.key for fitted in prompts]
    distinct = {key: fitted for key, fitted in zip(keys, prompts, strict=True) if key}
    asked = [fitted.requests(with_ids=not model.capabilities.served) for fitted in distinct.values()]
    requests = [request for own in asked for request in own]
    answers = engine.score(requests)
    left = iter(answers)
    scores = {key: _joined(list(islice(left, len(own)))) for key, own in zip(distinct, asked, strict=True)}
    return [
        scores[key] if key else Score((None,) * len(fitted.continuations))
        for key, fitted in zip(keys, prompts, strict=True)
    ]


def _joined(scores: Sequence[Score]) -> Score:
    """Joins the scores of one prompt's requests. With one of them missing, the others decide nothing."""
    if len(scores) == 1:
        return scores[0]
    logprobs = tuple(value for score in scores for value in score.logprobs)
    return Score((None,) * len(logprobs), "failed") if None in logprobs else Score(logprobs)


def _prediction(row: FittedRow, score: Score, task: Task) -> dict[str, Any]:
    (fitted,) = row.prompts
    best = list(range(len(fitted.continuations))) if fitted.labels_cut_off else best_labels(score)
    labels = task.labels or task.labels_for(row.query.parts)
    columns = {
        "prediction": labels[best[0]] if best else None,
        "logprobs": score.logprobs,
        "tie": len(best) > 1,
        "scored_by": "cut-off" if fitted.labels_cut_off else score.scored_by,
        "reply": score.reply,
    }
    if row.query.options:
        if task.scores_option_texts and None not in score.logprobs:
            lengths = (len(text.lstrip(" ")) or 1 for text in task.continuations_for(row.query.parts))
            best = best_labels(Score(tuple(map(truediv, score.logprobs, lengths))))
        columns["prediction_length"] = labels[best[0]] if best else None
    return columns


def _prompt_columns(row: FittedRow) -> dict[str, Any]:
    (fitted,) = row.prompts
    return {
        "example_id": row.query.id,
        "label": row.query.label,
        "demo_ids": [demo.id for demo in fitted.demos],
        "shots_used": len(fitted.demos),
        "prompt_tokens": len(fitted.ids.prompt) if fitted.ids else None,
        "overflowed": fitted.overflowed,
        "query_shortened": fitted.query_shortened,
    }


def with_failed_rows(table: pa.Table, count: int) -> pa.Table:
    return table.replace_schema_metadata({**(table.schema.metadata or {}), _FAILED_ROWS: str(count)})


def is_served(shard: pa.Table) -> bool:
    return _FAILED_ROWS in (shard.schema.metadata or {})


def failed_rows(shard: pa.Table) -> int:
    """Counts the rows to ask for again: those whose server failed, or that were stopped before an answer.

    Earlier releases ended a free-form reply at a line break before its answer, or while it reasoned.
    """
    if is_served(shard):
        return int(shard.schema.metadata[_FAILED_ROWS])
    if "finish" not in shard.column_names or is_read_as_today(shard):
        return 0
    return sum(
        not has_answer(row["reply"] or "")
        or (row["finish"] == "length" and bool(row["reasoning"] or has_tag(row["reply"])))
        for row in shard.select(["reply", "reasoning", "finish"]).to_pylist()
    )


def _patch(row: FittedRow, task: Task, overflow: Overflow) -> dict[str, Any]:
    """Returns the columns that store a prompt which is more than its examples in the task's template."""
    query, selected, (fitted,), _ = row
    is_trimmed = fitted.query_shortened or (fitted.overflowed and overflow != "drop")
    if not is_trimmed and not task.chat:
        return {}
    kept = {demo.id for demo in fitted.demos}
    # A cut leaves a part of a demonstration that `demo_ids` does not list.
    sources = tuple(demo for demo in selected if demo.id in kept or overflow.startswith("cut"))
    return patch_columns(task, fitted.prompt, fitted.demos, sources, query)


def _own_texts(row: FittedRow, fitter: Fitter) -> dict[str, str]:
    """Returns the column that stores what this row shows and its examples and shard do not give."""
    (fitted,) = row.prompts
    texts = {
        "continuations": fitted.continuations != fitter.continuations and fitted.continuations,
        "contexts": fitted.contexts,
        "messages": fitted.messages,
        "wrong_labels": row.wrong_labels,
    }
    own = {name: value for name, value in texts.items() if value}
    return {OWN_TEXTS.name: json.dumps(own)} if own else {}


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
    """Writes the prompts of a shard's rows, with the demonstrations arranged as its cell shows them."""
    pool = store.examples(shard.demos)
    queries = store.examples(shard.queries)
    columns = (selection[name].to_pylist() for name in ("example_id", "demo_ids", "ranks"))
    # Most queries keep the same demonstrations, and so the same probes.
    probes_after = lru_cache(16)(lambda demos: [fitter.fit_query(demos, probe) for probe in shard.probes])

    @cache
    def arranged(
        demo_ids: tuple[str, ...], ranks: tuple[int, ...]
    ) -> tuple[Demos, tuple[int, ...], dict[str, str]]:
        demos, ranks = shard.presentation.arrange([pool[demo_id] for demo_id in demo_ids], ranks)
        return demos, ranks, {demo.id: demo.label for demo in demos if demo.label != pool[demo.id].label}

    for example_id, demo_ids, selected_ranks in zip(*columns, strict=True):
        query = queries[example_id]
        demos, ranks, wrong_labels = arranged(tuple(demo_ids), tuple(selected_ranks))
        if not shard.probes:
            prompts = [fitter.fit(demos, ranks, query, shard.overflow)]
        elif shard.overflow.startswith("cut"):
            prompts = [
                fitter.fit(demos, ranks, replace(query, fields=p), shard.overflow) for p in shard.probes
            ]
        else:
            prompts = probes_after(fitter.fit(demos, ranks, query, shard.overflow).demos)
        if shard.seed:
            prompts = [replace(fitted, seed=shard.seed) for fitted in prompts]
        yield FittedRow(query, demos, prompts, wrong_labels)
