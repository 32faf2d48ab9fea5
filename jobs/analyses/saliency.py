"""`analyze saliency`: builds prompts, and runs the paper's Eq. 1 over them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from ...analysis.causal import DemoTokens, locate
from ...analysis.contribution import KEYS, PromptFlows
from ...analysis.saliency import MeasureFlows, flow_input
from ...analysis.saliency_files import saliency_files
from ...core.errors import UserError, did_you_mean
from ...core.model import Model, ModelSpec
from ...core.records import Example, Pair
from ...engines.registry import capabilities_of, on_transformers
from ...evaluation.per_model import fitter_for
from ...selectors.registry import parse_method
from ...workers.work import Placement, WorkerGroup
from ..config import grid
from ..config.spec import Job
from ..run.context import Context
from ..run.opening import RunOptions, holding
from . import common
from .common import DemoSet, StoredBatches

_PROMPTS_PER_BATCH = 10
Prompt = tuple[dict[str, str], int, list[DemoTokens], dict[str, Any]]
"""A prompt's columns in the tables, its number, its demonstrations, and the step's input."""
Twins = Mapping[str, Mapping[str, Example]]
"""By source, and then by the other half's id."""


def analyze_saliency(
    job: Job,
    run_options: RunOptions,
    *,
    models: Sequence[str] = (),
    bank: str | None = None,
    shots: int = 4,
    prompts: int = 100,
    shallow: int = 5,
) -> Sequence[Mapping[str, Any]]:
    """Writes analyses/saliency/, and returns the rows of its summary."""
    common.check_task(job)
    specs = [_with_attention(spec) for spec in common.chosen_models(job, models)]
    bank = _bank(job, bank)
    with common.open_context(_analysis_job(job, bank, shots, prompts), run_options) as context:
        resolved = [context.model(spec) for spec in specs]
        for model in resolved:  # Labels that begin alike are refused before anything loads.
            ids = fitter_for(job.task, model).write((), job.task.kind.placeholder("a")).ids
            assert ids
            flow_input(ids, 0, [])
        with holding(context, run_options):
            banks = common.used_banks(context)
            sets = common.demo_sets(context, grid.selection_keys(context.job), banks)
            twins = {source: _twins(pairs) for (name, source), pairs in banks.items() if name == bank}
            measured = _measure(context, resolved, sets, twins)
            baseline = job.baseline if job.baseline in context.job.methods else context.job.methods[0]
            summary, files = saliency_files(measured, shallow, baseline)
            settings = {"bank": bank, "shots": shots, "prompts": prompts, "shallow": shallow}
            common.publish(context, "saliency", files, settings)
    return summary


def load_network(model: Model, placement: Placement) -> Any:
    from transformers import AutoModelForCausalLM

    from ...engines.device import claim_device, load_weights

    return load_weights(AutoModelForCausalLM, model, *claim_device(model, placement))


def _with_attention(spec: ModelSpec) -> ModelSpec:
    if not capabilities_of(spec.engine).loads_weights:
        raise UserError(
            f"Saliency needs gradients, which {spec.label} cannot give. Name another with --model."
        )
    spec = on_transformers(spec)
    options = spec.options | {"attn_implementation": "eager"}
    return spec.model_copy(update={"options": options, "gpus": spec.gpus and min(spec.gpus, 1)})


def _bank(job: Job, name: str | None) -> str:
    if not job.counterfactuals:
        raise UserError(
            "Causal tokens are those that a counterfactual changes. Add a bank under `counterfactuals`."
        )
    if name and name not in job.counterfactuals:
        known = job.counterfactuals
        raise UserError(f"--bank {name}: the job has {', '.join(known)}.{did_you_mean(name, known)}")
    return name or [*grid.used_banks(job), *job.counterfactuals][0]


def _analysis_job(job: Job, bank: str, shots: int, prompts: int) -> Job:
    """Rewrites the job so that every method picks among the bank's originals, which have causal tokens."""
    if not job.target_names:
        raise UserError("Saliency needs queries. Add `targets` to the job.")
    methods = [m for m in job.methods if parse_method(m)[1] not in job.counterfactuals.keys() - {bank}]
    if all(parse_method(method)[1] == bank for method in methods):
        methods.insert(0, "random")
    if all(parse_method(method)[1] != bank for method in methods):
        methods.append(f"random+{bank}")
    targets = [
        spec.model_copy(update={"sample": min(prompts, spec.sample or prompts)}) for spec in job.targets
    ]
    changes = {
        "methods": methods,
        "targets": targets,
        "shots": [shots],
        "seeds": range(prompts),
        "pool": [bank],
    }
    return job.model_copy(update={key: tuple(value) for key, value in changes.items()})


def _twins(pairs: Sequence[Pair]) -> dict[str, Example]:
    """Maps the id of each half of a pair to the other half."""
    halves = [(pair.original, pair.counterfactual) for pair in pairs]
    return {one.id: other for half in halves for one, other in (half, half[::-1])}


def _measure(
    context: Context, models: Sequence[Model], sets: Sequence[DemoSet], twins: Twins
) -> list[PromptFlows]:
    work = []
    groups = []
    for model in models:
        prompts = _prompts(context, model, sets, twins)
        rows = [row for *_, row in prompts]
        batches = StoredBatches(context, "saliency", rows, _PROMPTS_PER_BATCH, model.identity)
        load, items = partial(load_network, model), batches.work_items(MeasureFlows)
        groups.append(WorkerGroup(model.spec.label, load, items, model.gpus, model.spec.replicas))
        work.append((prompts, batches))
    context.compute_all(common.STAGE, groups)
    return [
        PromptFlows(keys, number, demos, [np.array(flow) for flow in result["flows"]])
        for prompts, batches in work
        for (keys, number, demos, _), result in zip(prompts, batches.results(), strict=True)
    ]


def _prompts(context: Context, model: Model, sets: Sequence[DemoSet], twins: Twins) -> list[Prompt]:
    """Builds the prompts under `drop`, since a trimmed text would differ from its twin by the trimming."""
    fitter = fitter_for(context.job.task, model)
    prompts = []
    dropped = Counter[str]()
    for one in sets:
        fitted = fitter.fit(one.demos, one.ranks, one.query, "drop")
        dropped[one.key.method] += fitted.overflowed
        if not fitted.demos:
            continue
        assert fitted.ids and fitter.tokenizer
        key = one.key
        ids = fitted.ids
        demos = locate(
            fitter.task, fitter.tokenizer, fitted.prompt, ids.prompt, fitted.demos, twins[key.source]
        )
        keys = dict(zip(KEYS, (model.spec.label, key.source, key.target, key.method), strict=True))
        prompts.append(
            (keys, one.number, demos, flow_input(ids, fitter.task.labels.index(one.query.label), demos))
        )
    if not prompts:
        raise UserError(
            f"No demonstration fits the window of {model.spec.label}. Use a source of shorter texts."
        )
    for method, count in (+dropped).items():
        context.progress.say(
            f"{model.spec.label}, {method}: {count} prompts lost demonstrations to the window."
        )
    return prompts
