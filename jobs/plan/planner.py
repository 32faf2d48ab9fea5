"""Works out what a job would do and cost, from tokenizers and configs alone. Nothing is written."""

import os
import tempfile
from collections.abc import Sequence
from dataclasses import asdict
from operator import itemgetter
from statistics import fmean
from typing import Any

from ...core.cell import axes_except
from ...core.errors import UserError
from ...core.grouping import grouped
from ...core.model import Model, ModelSpec
from ...engines.registry import check_access
from ...outputs.output import Output
from ...outputs.run import read_run
from ...selectors.registry import parse_method, selector_class
from ...selectors.vectors.embeddings import StoredEmbeddings, embeddings_folder
from ...storage.folder import Folder
from ...workers.work import Hardware, Runner
from ..config import grid
from ..config.models import ModelKind, resolve_model
from ..config.spec import Job
from ..run.context import Context, raise_first
from ..run.opening import RunOptions, open_job
from ..stages import evaluate_checks, generate, select, select_checks
from .cells import WORK, plan_cells
from .cost import plan_cost
from .duration import StatedRates, plan_time
from .samples import SelectionSampler
from .trials import plan_trials

_AMPLE_HARDWARE = Hardware(cpus=4096, gpus=4096, gpus_per_node=64, has_vllm=True)
_ROW_KEYS = axes_except("seed")
_PER_QUERY_FITS = 2000
_SHORTEN_COST = 10


class _PlanContext(Context):
    """A context that notes missing hardware instead of failing, since jobs are often planned elsewhere."""

    def __init__(self, job: Job, output: Folder, runner: Runner, quiet: bool = True) -> None:
        super().__init__(job, output, runner, quiet)
        self.lacking: dict[str, None] = {}
        self.resolved: dict[tuple[str, ModelKind], Model] = {}

    def model(self, spec: ModelSpec, kind: ModelKind = "language") -> Model:
        try:
            check_access(spec)
            model = super().model(spec, kind)
        except UserError as error:
            model = resolve_model(spec, kind, _AMPLE_HARDWARE)  # Raises again if no hardware would do.
            self.lacking[str(error)] = None
        self.resolved[spec.label, kind] = model
        return model


def plan_job(
    job: Job,
    out: str | os.PathLike[str] | None = None,
    address: str | None = None,
    rates: StatedRates | None = None,
) -> dict[str, Any]:
    """Plans a job, and returns JSON values. With `out`, what is stored there counts as done."""
    with (
        tempfile.TemporaryDirectory() as nowhere,
        open_job(job, RunOptions(nowhere if out is None else out, address=address), _PlanContext) as context,
    ):
        output = context.output
        run = read_run(output) if output.exists("run.json") else {}
        plan = _plan(context)
        finished = Output(output.location).finished_cells if run else []
        plan["totals"]["cells_removed"] = len(set(finished) - set(grid.cells(job)))
        models = {label: model for (label, kind), model in context.resolved.items() if kind == "language"}

        def time_of(cells: Sequence[dict[str, Any]]) -> dict[str, Any]:
            return plan_time(
                plan | {"cells": cells}, models, context.runner.hardware, rates or StatedRates(), run
            )

        if job.race:
            cases = plan["race"].items()
            plan["race"] = {
                name: _work(cells) | {"seconds": time_of(cells)["seconds"]} for name, cells in cases
            }
        return plan | {"time": time_of(plan["cells"])}


def _plan(context: _PlanContext) -> dict[str, Any]:
    context.check_data()
    for check in (generate.check, select_checks.check_methods, evaluate_checks.check):
        check(context)
    try:
        select_checks.check_gpus(context)
    except UserError as error:
        context.lacking[str(error)] = None
    keys = grid.selection_keys(context.job)
    banks = generate.pending(context)
    stored = grid.in_use(context.job, generate.stored_banks(context))
    sampler = SelectionSampler(context, keys, stored, _per_query_sample(context.job))
    if not sampler.keys:
        raise_first("select", sampler.unfilled)
    cells = plan_cells(context, sampler)
    totals = {"cells": len(cells), "cells_done": sum(cell["done"] for cell in cells)}
    plan = {
        "format": 1,
        "totals": totals | _work(cells),
        "banks": banks,
        "selections": _selections(context, sampler),
        "trials": plan_trials(context, sampler),
        "overlap": sampler.real.overlap(sampler.keys),
        "left_out": [str(failure.error) for failure in sampler.unfilled],
        "methods": _by_method(cells),
        "cells": cells,
        "resources": _resources(context),
    }
    plan["cost"] = plan_cost(context, plan)
    if context.job.race:
        from .race import race_cases  # It imports scipy.

        plan["race"] = race_cases(context, sampler, cells)
    return plan


def _work(cells: Sequence[dict[str, Any]]) -> dict[str, int]:
    return {"prompts": sum(cell["n"] for cell in cells)} | {
        key: sum(cell[key] for cell in cells) for key in WORK
    }


def _per_query_sample(job: Job) -> int:
    """How many queries to sample for per-query selectors. A larger grid gets fewer, to keep `plan` fast."""
    per_query = {method for method in job.methods if selector_class(parse_method(method)[0]).per_query}
    cells = [cell for cell in grid.cells(job) if cell.shots and cell.method in per_query]
    cost = sum(_SHORTEN_COST if cell.overflow == "shorten" else 1 for cell in cells)
    return min(max(_PER_QUERY_FITS // max(cost, 1), 8), 128)


def _selections(context: Context, sampler: SelectionSampler) -> dict[str, int]:
    keys = sampler.keys
    left = [key for key in keys if not sampler.is_stored(key)]
    texts = select.texts_to_embed(context, left, sampler.pools)
    if texts:
        folder = embeddings_folder(context.model(context.job.encoder, "encoder"))
        texts = StoredEmbeddings(context.store, folder).lacking(texts)
    return {
        "draws": len(keys),
        "draws_done": len(keys) - len(left),
        "texts_to_embed": len(texts),
    }


def _by_method(cells: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """Merges each method's seeds into one row: the mean of the measures, and the sum of the work."""
    rows = []
    for values, group in grouped(cells, itemgetter(*_ROW_KEYS)).items():
        row = dict(zip(_ROW_KEYS, values, strict=True))
        row |= {"cells": len(group), "cells_done": sum(cell["done"] for cell in group)}
        for key in ("overflow_share", "shots_used", "prompt_tokens"):
            row[key] = None if group[0][key] is None else round(fmean(cell[key] for cell in group), 4)
        row |= {key: sum(cell[key] for cell in group) for key in WORK}
        reasons = list(dict.fromkeys(reason for cell in group for reason in cell["estimated_from"]))
        rows.append(row | {"estimated": bool(reasons), "estimated_from": reasons})
    return rows


def _resources(context: _PlanContext) -> dict[str, Any]:
    models = []
    for (name, kind), model in context.resolved.items():
        entry = {"name": name, "kind": kind, "engine": model.engine, "window": model.window}
        models.append(entry | {"gpus": model.gpus, "replicas": model.spec.replicas})
    return {
        "available": not context.lacking,
        "lacking": list(context.lacking),
        "hardware": asdict(context.runner.hardware),
        "models": models,
    }
