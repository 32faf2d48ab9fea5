"""Estimates the prompts that a model scores to choose its demonstrations, as for `cone`, for `plan`."""

from collections import Counter, defaultdict
from dataclasses import replace
from statistics import fmean
from typing import Any

from ...evaluation.per_model import fitter_for
from ...selectors.base import ModelSelectionKey
from ...selectors.registry import model_selector, parse_method, picks_for, selector_options
from ...tokenization.tokenizer import CHARACTERS_PER_TOKEN
from ..run.context import Context
from ..stages.reuse.choices import stored_choices
from ..stages.reuse.earlier import History
from ..stages.select_models import ModelSelections, model_named
from .samples import SelectionSampler

_SAMPLE = 16


def plan_trials(context: Context, sampler: SelectionSampler) -> list[dict[str, Any]]:
    """Returns the work left for each model. `tokens` counts every prompt whole, so reuse will lower it."""
    keys = [key for key in sampler.keys if isinstance(key, ModelSelectionKey) and not sampler.is_stored(key)]
    named = {key: sampler.selections[key].shard for key in keys if key in sampler.selections}
    history = History(context, sampler.selections, sampler.real)
    copies = stored_choices(context, named, sampler.selections, sampler.real, history)
    left = ModelSelections(context, named, copies, sampler.real).queries_left()
    work = defaultdict[str, Counter[str]](Counter)
    counted = set()
    for key in sorted(keys, key=lambda key: -key.shots):
        selector = model_selector(key.method)
        assert selector
        if selector.nested and replace(key, shots=0) in counted:
            continue  # The choice for more shots serves it.
        counted.add(replace(key, shots=0))
        name = parse_method(key.method)[0]
        k = picks_for(key.method, key.shots)
        sets, picks = selector.trials(k, selector_options(name, context.job.selectors.get(name)))
        prompts = sets * left.get(key, len(context.targets[key.target].examples))
        tokens = _mean_tokens(context, sampler, key, shots=picks * key.shots // k)
        work[key.model].update(prompts=prompts, tokens=round(prompts * tokens))
    return [{"model": label, **counts} for label, counts in work.items()]


def _mean_tokens(context: Context, sampler: SelectionSampler, key: ModelSelectionKey, shots: int) -> float:
    fitter = fitter_for(context.job.task, model_named(context, key.model))
    sample = sampler.sample(key)
    prompts = [
        fitter.fit(demos[:shots], sample.ranks[:shots], queries[0], "drop")
        for demos, queries in sample.groups[:: max(len(sample.groups) // _SAMPLE, 1)]
    ]
    return fmean(len(p.ids.prompt) if p.ids else len(p.prompt) / CHARACTERS_PER_TOKEN for p in prompts)
