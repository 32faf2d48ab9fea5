"""Estimates each cell's overflow and shots, and the work that it still needs, for `plan`."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from statistics import fmean
from typing import Any

from ...core.cell import Cell
from ...core.price import FEWEST_CACHED_TOKENS
from ...evaluation.per_model import fitter_for
from ...evaluation.scoring import PredictionShard
from ...selectors.base import Selection
from ...tasks.task import Task
from ..config import grid
from ..run.context import Context
from ..stages.cell_shards import ShardNames
from ..stages.missing import MissingWork
from ..stages.reuse.scores import StoredScores
from .samples import QuerySample, SelectionSampler
from .tokens import EngineBatch, PromptGroup, PromptMeasurer

WORK = ("prompts_left", "tokens_submitted", "tokens_to_compute", "api_requests")


def plan_cells(
    context: Context, sampler: SelectionSampler, rows: Mapping[Cell, Iterable[int]] = {}
) -> list[dict[str, Any]]:
    """Returns an entry for each cell. Work that several cells share is counted for the first of them.

    A cell in `rows` is planned on only those of its target.
    """
    names = ShardNames(context)
    keys = set(sampler.keys)
    cells = [cell for cell in grid.cells(context.job) if grid.selection_key(cell) in keys]
    sample_of = cache(sampler.sample)
    measurer_of = cache(PromptMeasurer)
    shards_of = {
        cell: names.of(cell, _selection(cell, sampler, sample_of(grid.selection_key(cell))), rows.get(cell))
        for cell in cells
    }
    scores = StoredScores(context, names, sampler.selections, sampler.real)
    missing = scores.missing(list(shards_of.values()), MissingWork(context.store)).rows
    unclaimed = set(missing)
    entries = []
    batches = defaultdict[Cell, EngineBatch](EngineBatch)
    for cell in cells:
        model = names.models[cell.model]
        sample = sample_of(grid.selection_key(cell))
        presentation = context.job.presentation(cell)
        measurer = measurer_of(fitter_for(presentation.task, model))
        groups = measurer.groups(sample, presentation, cell.overflow)
        queries = len(shards_of[cell].queries.examples)
        shards = [shard for shard in shards_of[cell].shards if shard.name in unclaimed]
        unclaimed.difference_update(shard.name for shard in shards)
        # As the evaluate stage packs them: all policies together, and a per-query method's shot counts too.
        batch = batches[replace(cell, overflow="drop", shots=0 if sample.per_query else cell.shots)]
        shards = [replace(shard, rows=missing[shard.name]) for shard in shards]
        work = _work(shards, sample, groups, measurer, batch)
        is_long = not sample.per_query and max(group.prefix for group in groups) >= FEWEST_CACHED_TOKENS
        cacheable = work["tokens_submitted"] - work["tokens_to_compute"] if is_long else 0
        if model.capabilities.served:
            echoes = _echoes_per_prompt(presentation.task, groups)
            work["api_requests"] *= echoes
            work["tokens_submitted"] *= echoes
            work["tokens_to_compute"] = work["tokens_submitted"]
        else:
            work["api_requests"] = 0
        reply_tokens = presentation.task.kind.reply_tokens  # At most: a reply mostly stops sooner.
        work["tokens_to_compute"] += work["prompts_left"] * reply_tokens
        entry = cell.as_dict() | {"deterministic": grid.is_unseeded(context.job, cell), "n": queries}
        entry["done"] = not any(shard.name in missing for shard in shards_of[cell].shards)
        entry |= _fit(groups, knows_window=bool(model.window and model.tokenizer))
        entry |= {key: max(round(work[key]), 0) for key in WORK}
        is_shared = not (sample.per_query or model.capabilities.served)
        entry["shared_tokens"] = max(groups, key=lambda group: group.queries).prefix if is_shared else 0
        entry["tokens_cacheable"] = max(round(cacheable), 0) if model.capabilities.served else 0
        sampled = sum(group.queries for group in groups)
        reasons = [f"stand-in for {what}" for what in sample.stand_ins]
        if sampled < queries:
            reasons.append(f"{sampled} of {queries} queries")
        if reply_tokens:
            reasons.append("replies of `max_tokens`")
        if not model.tokenizer:
            reasons.append("no tokenizer")
        entries.append(entry | {"estimated": bool(reasons), "estimated_from": reasons})
    return entries


def _selection(cell: Cell, sampler: SelectionSampler, sample: QuerySample) -> Selection:
    """Returns the cell's selection. If its bank is not generated yet, it gets a name that no store has."""
    return sampler.selections.get(grid.selection_key(cell)) or Selection(
        repr(grid.selection_key(cell)), "", sample.per_query
    )


def _echoes_per_prompt(task: Task, groups: Sequence[PromptGroup]) -> float:
    """To score given texts, a server is sent the prompt alone and again with each."""
    if not task.kind.needs_logprobs or task.scoring == "channel":
        return 1
    return 1 + fmean(len(group.fitted.continuations) for group in groups)


def _fit(groups: Sequence[PromptGroup], knows_window: bool) -> dict[str, float | None]:
    def mean(totals: Sequence[float]) -> float:
        return round(sum(totals) / sum(group.queries for group in groups), 4)

    return {
        "overflow_share": mean([group.queries * group.fitted.overflowed for group in groups])
        if knows_window
        else None,
        "shots_used": mean([group.queries * len(group.fitted.demos) for group in groups]),
        "prompt_tokens": mean([group.tokens for group in groups]),
    }


def _work(
    shards: Sequence[PredictionShard],
    sample: QuerySample,
    groups: Sequence[PromptGroup],
    measurer: PromptMeasurer,
    batch: EngineBatch,
) -> dict[str, float]:
    """Estimates the work in these shards, scaled up from the sample.

    A shard computes a prefix once if any of its queries has it.
    """
    work: dict[str, float] = dict.fromkeys(WORK, 0.0)
    sampled = sum(group.queries for group in groups)
    added = list(batch.add(groups)) if shards else []
    for shard in shards:
        work["prompts_left"] += 0 if shard.probes else shard.rows
        probes = sum(map(measurer.query_tokens, shard.probe_queries))
        scale = shard.rows / sampled
        for group, new_queries, new_prefix in added:
            queries = new_queries * scale
            prefixes = scale if sample.per_query else min(queries, 1 / sample.guesses)
            if shard.probes:  # Calibration: its probes follow each different prefix, which is cached.
                work["api_requests"] += prefixes * len(shard.probes)
                work["tokens_submitted"] += prefixes * (len(shard.probes) * group.prefix + probes)
                work["tokens_to_compute"] += prefixes * probes
            else:
                length = group.tokens / group.queries
                work["api_requests"] += queries
                work["tokens_submitted"] += queries * length
                work["tokens_to_compute"] += queries * (length - group.prefix) + prefixes * new_prefix
    return work
