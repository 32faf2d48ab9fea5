"""For `plan`: each cell's overflow and shots, and the work that it still needs."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from ...core.cell import Cell
from ...core.selector import Selection
from ...evaluation.fitting import fitter_for
from ...evaluation.scoring import PredictionShard
from ..config import grid
from ..run.context import Context
from ..stages.cell_shards import ShardNames
from .samples import Sample, SelectionSampler
from .tokens import Batch, Measurer, PromptGroup

WORK = ("prompts_left", "tokens_submitted", "tokens_to_compute", "api_requests")


def plan_cells(context: Context, sampler: SelectionSampler) -> list[dict[str, Any]]:
    """Work that several cells share is counted for the first of them."""
    names, cells = ShardNames(context), grid.cells(context.job)
    sample_of, measurer_of = cache(sampler.sample), cache(Measurer)
    shards = {
        cell: names.of(cell, _selection(cell, sampler, sample_of(cell.selection_key))) for cell in cells
    }
    missing = context.store.missing(part.shard for some in shards.values() for part in some.parts)
    unclaimed, entries = set(missing), []
    batches = defaultdict[Cell, Batch](Batch)
    for cell in cells:
        model, sample = names.models[cell.model], sample_of(cell.selection_key)
        measurer = measurer_of(fitter_for(context.job.task, model))
        runs, queries = measurer.runs(sample, cell.overflow), len(context.targets[cell.target].examples)
        parts = [part for part in shards[cell].parts if part.shard in unclaimed]
        unclaimed.difference_update(part.shard for part in parts)
        # As the evaluate stage packs them: all policies together, and a per-query method's shot counts too.
        batch = batches[replace(cell, overflow="drop", shots=0 if sample.per_query else cell.shots)]
        work = _work(parts, sample, runs, measurer, batch)
        if model.capabilities.served:
            work["tokens_to_compute"] = work["tokens_submitted"]
        else:
            work["api_requests"] = 0
        entry = cell.as_dict() | {"deterministic": grid.is_unseeded(cell.method, cell.shots), "n": queries}
        entry["done"] = not any(part.shard in missing for part in shards[cell].parts)
        entry |= _fit(runs, knows_window=bool(model.window and model.tokenizer))
        entry |= {key: max(round(work[key]), 0) for key in WORK}
        sampled = sum(run.queries for run in runs)
        reasons = [f"stand-in for {what}" for what in sample.stand_ins]
        reasons += [f"{sampled} of {queries} queries"] if sampled < queries else []
        reasons += [] if model.tokenizer else ["no tokenizer"]
        entries.append(entry | {"estimated": bool(reasons), "estimated_from": reasons})
    return entries


def _selection(cell: Cell, sampler: SelectionSampler, sample: Sample) -> Selection:
    """A draw whose bank is not generated has no name yet, and gets one that is in no store."""
    return sampler.selections.get(cell.selection_key) or Selection(
        repr(cell.selection_key), "", sample.per_query
    )


def _fit(runs: Sequence[PromptGroup], knows_window: bool) -> dict[str, float | None]:
    def mean(totals: Sequence[float]) -> float:
        return round(sum(totals) / sum(run.queries for run in runs), 4)

    return {
        "overflow_share": mean([run.queries * run.fitted.overflowed for run in runs])
        if knows_window
        else None,
        "shots_used": mean([run.queries * len(run.fitted.demos) for run in runs]),
        "prompt_tokens": mean([run.tokens for run in runs]),
    }


def _work(
    parts: Sequence[PredictionShard],
    sample: Sample,
    runs: Sequence[PromptGroup],
    measurer: Measurer,
    batch: Batch,
) -> dict[str, float]:
    """Of these parts, scaled from the sample. Each computes a prefix once if one of its queries has it."""
    work: dict[str, float] = dict.fromkeys(WORK, 0.0)
    sampled, added = sum(run.queries for run in runs), list(batch.add(runs)) if parts else []
    for part in parts:
        work["prompts_left"] += 0 if part.probes else part.rows
        probes, scale = sum(map(measurer.query_tokens, part.probes)), part.rows / sampled
        for run, new_queries, new_prefix in added:
            queries = new_queries * scale
            prefixes = scale if sample.per_query else min(queries, 1 / sample.guesses)
            if part.probes:  # Calibration: its probes follow each different prefix, which is cached.
                work["api_requests"] += prefixes * len(part.probes)
                work["tokens_submitted"] += prefixes * (len(part.probes) * run.prefix + probes)
                work["tokens_to_compute"] += prefixes * probes
            else:
                length = run.tokens / run.queries
                work["api_requests"] += queries
                work["tokens_submitted"] += queries * length
                work["tokens_to_compute"] += queries * (length - run.prefix) + prefixes * new_prefix
    return work
