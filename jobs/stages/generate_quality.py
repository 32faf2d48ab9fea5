"""Measures the banks of a job, and sums them up for run.json."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import pyarrow as pa

from ...core.hashing import digest
from ...core.work import Failure
from ...generation.judging import Fields
from ...generation.outcomes import Outcome
from ...generation.quality.metrics import QualityMetric, sampled_indices
from ...generation.quality.summary import figures, quality, trained_on, with_same_originals
from ..run.context import Context
from .generate_banks import human_outcomes, quality_metrics
from .generate_workers import Dispatch

BySource = dict[str, list[Outcome]]
Sample = tuple[QualityMetric, list[Outcome], list[int]]
"""A metric, a bank's rows, and the indices of those to measure."""


def summarise(
    context: Context, banks: Mapping[str, BySource], measured: Collection[str]
) -> tuple[dict[str, dict[str, Any]], list[Failure]]:
    """Adds the measures to these outcomes, and sums up each bank. Models load only for `measured` banks."""
    shared = {name: _shared_with_human(context, name, banks) for name in banks}
    samples: dict[str, list[Sample]] = {}
    for name, by_source in banks.items():
        size = context.job.counterfactuals[name].measure.sample
        groups = [[outcomes] for outcomes in by_source.values()]
        groups += [[own, human] for _, own, human in shared[name]]
        samples[name] = [
            (metric, rows, sampled_indices(group[0], size))
            for metric in quality_metrics(context, name)
            for group in groups
            for rows in group
        ]
    failures = _measure(context, [sample for name in measured for sample in samples[name]])
    summaries = {}
    for name, by_source in banks.items():
        for sample in samples[name]:
            _add_measures(context, *sample)
        beside = [
            {"bank": bank, "generated": figures(own), "human": figures(human)}
            for bank, own, human in shared[name]
        ]
        found = quality(by_source, context.job.task.labels)
        summaries[name] = (
            _model_roles(context, name) | found | {"beside_human": beside[0] if beside else None}
        )
    return summaries, failures


def _shared_with_human(
    context: Context, name: str, banks: Mapping[str, BySource]
) -> list[tuple[str, list[Outcome], list[Outcome]]]:
    """Finds the first human bank that has some of this bank's originals, and both banks' rows for them."""
    specs = context.job.counterfactuals
    if specs[name].is_human:
        return []
    own = [outcome for outcomes in banks[name].values() for outcome in outcomes]
    for other in (other for other, spec in specs.items() if spec.is_human):
        (human,) = (banks.get(other) or human_outcomes(context, other)).values()
        generated, human = with_same_originals(own, human)
        if generated:
            return [(other, generated, human)]
    return []


def _measure(context: Context, samples: Sequence[Sample]) -> list[Failure]:
    metrics = {metric.cache.prefix: metric for metric, _, _ in samples}
    texts: dict[str, dict[str, Fields]] = {prefix: {} for prefix in metrics}
    for metric, outcomes, indices in samples:
        texts[metric.cache.prefix] |= {
            digest(text): text for i in indices for text in metric.texts(outcomes[i])
        }
    dispatch = Dispatch(context)
    for prefix, metric in metrics.items():
        stored = metric.cache.read(context.store, texts[prefix].keys())
        missing = [text for key, text in texts[prefix].items() if key not in stored]
        dispatch.add(metric, [metric.to_load], missing, lambda rows: pa.table({"fields": rows}))
    return dispatch.run()


def _add_measures(
    context: Context, metric: QualityMetric, outcomes: list[Outcome], indices: Sequence[int]
) -> None:
    keys = {digest(text) for index in indices for text in metric.texts(outcomes[index])}
    stored = metric.cache.read(context.store, keys)
    if len(stored) == len(keys):
        for index in indices:
            outcomes[index] = metric.with_measure(outcomes[index], stored)


def _model_roles(context: Context, name: str) -> dict[str, Any]:
    spec = context.job.counterfactuals[name]
    choosers = [model.name for model in (spec.judge_model, spec.guide) if model]
    models = {
        "model": spec.model,
        "judge": spec.judge_model,
        "guide": spec.guide,
        "flip_judge": spec.measure.judge,
        "perplexity_model": spec.measure.perplexity,
    }
    return {
        "method": spec.method,
        **{role: model and model.label for role, model in models.items()},
        "judge_trained_on": trained_on(choosers, [target.title for target in context.job.targets]),
    }
