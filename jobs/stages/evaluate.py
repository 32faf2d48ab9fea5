"""The evaluate stage: one pool per model scores all of its missing shards."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from ...core.cell import NEWER_AXES, Cell, SelectionKey
from ...core.errors import UserError
from ...core.model import Model
from ...core.selector import Selection
from ...core.storage.store import missing_files
from ...core.work import Failure, WorkerGroup, WorkItem, WorkResult
from ...engines import load_engine
from ...engines.registry import server_of
from ...evaluation.costs import CostEstimator
from ...evaluation.fitting import PromptTooLong, fitter_for, task_for
from ...evaluation.packing import Weighed, pack
from ...evaluation.scoring import ScoreShards, fit_rows
from ..config import grid
from ..config.models import check_scores
from ..run.context import Context
from .cell_shards import CellShards, ShardNames

# A unit is what a crash can lose: some seconds of work, unless the parts of one prefix are more.
_UNIT_TOKENS_CPU, _UNIT_TOKENS_GPU = 12_000, 300_000


def check(context: Context) -> None:
    for spec in context.job.models:
        model = check_scores(context.model(spec))
        if task_for(context.job.task, model).chat:
            fitter = fitter_for(context.job.task, model)
            if not fitter.tokenizer or not fitter.tokenizer.has_chat_template:
                raise UserError(f"{spec.label} has no chat template. Set `chat: false` on that model.")


def evaluate(context: Context, selections: Mapping[SelectionKey, Selection]) -> list[Failure]:
    """Publishes each cell as it completes, so that an unfinished job can be read and reported."""
    names, store = ShardNames(context), context.store
    cells = [
        names.of(cell, selections[cell.selection_key])
        for cell in grid.cells(context.job)
        if cell.selection_key in selections
    ]
    missing = store.missing(part.shard for shards in cells for part in shards.parts)
    for target in context.targets.values():
        store.put_examples(target.examples)
    refuse_overflow(context, selections)

    files = {shards.cell: shards.file for shards in cells}
    context.record.metadata["cells"] = [
        _entry(context, cell, files.get(cell)) for cell in grid.cells(context.job)
    ]
    context.output.keep_only("predictions", set(files.values()))
    context.save("running")
    rows = {part.shard: part.rows for shards in cells for part in shards.parts}
    context.record.add_reused("evaluate", sum(count for shard, count in rows.items() if shard not in missing))

    unpublished = missing_files(context.output, files.values())
    waiting = defaultdict[str, list[CellShards]](list)
    for shards in cells:
        lacking = [part.shard for part in shards.parts if part.shard in missing]
        for shard in lacking:
            waiting[shard].append(shards)
        if not lacking and shards.file in unpublished:
            shards.publish(store)

    def publish_completed(result: WorkResult) -> None:
        missing.difference_update(result.shards)
        touched = {shards.file: shards for shard in result.shards for shards in waiting.pop(shard, ())}
        for shards in touched.values():
            if not any(part.shard in missing for part in shards.parts):
                shards.publish(store)

    unassigned = set(missing)
    pools = [
        _pool(context, model, list(_weigh(context, model, cells, unassigned)))
        for model in names.models.values()
    ]
    return context.compute("evaluate", pools, publish_completed)


def refuse_overflow(context: Context, selections: Mapping[SelectionKey, Selection]) -> None:
    """Under `overflow: error`, fit every prompt that is still to be scored, with tokenizers alone."""
    cells = [
        cell
        for cell in grid.cells(context.job)
        if cell.overflow == "error" and cell.selection_key in selections
    ]
    names, store = ShardNames(context), context.store
    for cell in cells:
        parts = [
            part
            for part in names.of(cell, selections[cell.selection_key]).predictions
            if not store.has(part.shard)
        ]
        if not parts:
            continue
        store.put_examples(context.targets[cell.target].examples)
        table, fitter = (
            store.read(parts[0].selection.shard),
            fitter_for(context.job.task, names.models[cell.model]),
        )
        try:
            for part in parts:
                list(fit_rows(table[part.selection.start : part.selection.stop], part, fitter, store))
        except PromptTooLong as error:
            raise UserError(
                f"overflow is `error`, and in {cell} {error}.\n"
                "Ask for fewer shots, or set overflow to `drop` or `shorten`. `plan` shows what fits."
            ) from None


def _entry(context: Context, cell: Cell, file: str | None) -> dict[str, object]:
    """A cell whose bank, encoder or selector failed has no file."""
    return cell.as_dict() | {
        "deterministic": grid.is_unseeded(cell.method, cell.shots),
        "n": len(context.targets[cell.target].examples),
        "file": file,
    }


def _weigh(
    context: Context, model: Model, cells: Sequence[CellShards], unassigned: set[str]
) -> Iterator[Weighed]:
    """The model's missing parts with a rough count of their tokens. Cells that share one yield it once."""
    window = model.window if model.tokenizer else None
    estimator = CostEstimator(
        context.store, context.job.task, window, model.capabilities.prefix_cache or model.gpus > 0
    )
    for shards in (shards for shards in cells if shards.cell.model == model.spec.label):
        for part in shards.parts:
            if part.shard in unassigned:
                unassigned.remove(part.shard)
                key = _prefix_key(shards.cell, shards.per_query, part.selection.start)
                # Shared demonstrations stay in the engine's cache from one target and shard to the next.
                cost = estimator.estimate(part, shards.per_query, key if shards.per_query else key[:-2])
                yield Weighed(part, key, cost.computed, cost.submitted)


def _prefix_key(cell: Cell, per_query: bool, start: int) -> tuple[object, ...]:
    """A query's own demonstrations nest across shot counts; shared ones serve every query and target."""
    return (
        cell.source,
        cell.method,
        cell.pool,
        cell.seed,
        *(getattr(cell, axis.name) for axis in NEWER_AXES),
        0 if per_query else cell.shots,
        cell.target,
        start,
    )


def _pool(context: Context, model: Model, parts: Sequence[Weighed]) -> WorkerGroup:
    is_served = model.capabilities.served
    expected = model.spec.replicas or (int(context.runner.hardware.gpus / model.gpus) if model.gpus else 1)
    max_tokens = _UNIT_TOKENS_GPU if model.gpus or is_served else _UNIT_TOKENS_CPU
    # A server is sent every prompt whole.
    tokens = {weighed.part.shard: weighed.submitted if is_served else weighed.tokens for weighed in parts}
    work_items = []
    for group in pack(parts, max_tokens, expected):
        step, inputs = ScoreShards(context.job.task, model, group), tuple(part.selection for part in group)
        rows, cost = sum(part.rows for part in group), sum(tokens[part.shard] for part in group)
        work_items.append(WorkItem(step, inputs, rows, cost))
    return engine_workers(model, work_items)


def engine_workers(model: Model, work_items: Sequence[WorkItem]) -> WorkerGroup:
    cpus = 0 if model.capabilities.served else None  # It only waits on its server.
    load = partial(load_engine, model)
    server = server_of(model.spec)
    return WorkerGroup(
        model.spec.label, load, work_items, model.gpus, model.replicas, cpus, server, overlaps=True
    )
