"""Measuring the banks of a job, and their summaries for run.json."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import pyarrow as pa

from ...core.hashing import digest
from ...core.work import Failure
from ...generation.judging import Fields
from ...generation.outcomes import Outcome
from ...generation.quality.metrics import Flips, QualityMetric, sampled_places
from ...generation.quality.summary import figures, quality, trained_on, with_same_originals
from ..run.context import Context
from .generate_banks import gauges_of, human_outcomes
from .generate_workers import Member, Round

BySource = dict[str, list[Outcome]]
Sample = tuple[QualityMetric, list[Outcome], list[int]]
"""What measures, the rows, and the places of those that it measures."""


def summarise(
    context: Context, banks: Mapping[str, BySource], measured: Collection[str]
) -> tuple[dict[str, dict[str, Any]], list[Failure]]:
    """Notes the measures in the outcomes that it is given. Models are loaded for `measured` alone."""
    shared = {name: _shared_with_human(context, name, banks) for name in banks}
    samples: dict[str, list[Sample]] = {}
    for name, by_source in banks.items():
        size = context.job.counterfactuals[name].measure.sample
        groups = [[outcomes] for outcomes in by_source.values()]
        groups += [[own, human] for _, own, human in shared[name]]
        samples[name] = [
            (gauge, rows, sampled_places(group[0], size))
            for gauge in gauges_of(context, name)
            for group in groups
            for rows in group
        ]
    failures = _measure(context, [sample for name in measured for sample in samples[name]])
    summaries = {}
    for name, by_source in banks.items():
        for sample in samples[name]:
            _note(context, *sample)
        beside = [
            {"bank": bank, "generated": figures(own), "human": figures(human)}
            for bank, own, human in shared[name]
        ]
        found = quality(by_source, context.job.task.labels)
        summaries[name] = _makers(context, name) | found | {"beside_human": beside[0] if beside else None}
    return summaries, failures


def _shared_with_human(
    context: Context, name: str, banks: Mapping[str, BySource]
) -> list[tuple[str, list[Outcome], list[Outcome]]]:
    """The job's first human bank that has some of this bank's originals, and both sides' rows for them."""
    specs = context.job.counterfactuals
    if specs[name].method == "human":
        return []
    own = [outcome for outcomes in banks[name].values() for outcome in outcomes]
    for other in (other for other, spec in specs.items() if spec.method == "human"):
        (human,) = (banks.get(other) or human_outcomes(context, other)).values()
        generated, human = with_same_originals(own, human)
        if generated:
            return [(other, generated, human)]
    return []


def _measure(context: Context, samples: Sequence[Sample]) -> list[Failure]:
    gauges = {gauge.ledger.prefix: gauge for gauge, _, _ in samples}
    texts: dict[str, dict[str, Fields]] = {prefix: {} for prefix in gauges}
    for gauge, outcomes, places in samples:
        texts[gauge.ledger.prefix] |= {
            digest(text): text for i in places for text in gauge.texts(outcomes[i])
        }
    work = Round(context)
    for prefix, gauge in gauges.items():
        stored = gauge.ledger.read(context.store, texts[prefix].keys())
        member = Member(gauge.model, isinstance(gauge, Flips) and gauge.judge.kind != "language")
        missing = [text for key, text in texts[prefix].items() if key not in stored]
        work.add(gauge, [member], missing, lambda rows: pa.table({"fields": rows}))
    return work.run()


def _note(context: Context, gauge: QualityMetric, outcomes: list[Outcome], places: Sequence[int]) -> None:
    keys = {digest(text) for place in places for text in gauge.texts(outcomes[place])}
    stored = gauge.ledger.read(context.store, keys)
    if len(stored) == len(keys):
        for place in places:
            outcomes[place] = gauge.noted(outcomes[place], stored)


def _makers(context: Context, name: str) -> dict[str, Any]:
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
