"""A bank's entry settled into its models and rows, or refused."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from ...core.errors import UserError, did_you_mean
from ...core.model import ModelSpec
from ...core.storage.store import Store
from ...data import sample_examples
from ...engines.registry import capabilities_of, prefer_transformers
from ...generation.attempts import Assignment, Attempt, assign
from ...generation.bank import ResolvedBank, RowStatus
from ...generation.judging import Judge, Verdict, classifier_judge
from ...generation.outcomes import Outcome, generated_outcome, human_outcome
from ...generation.quality.metrics import Flips, Perplexities, QualityMetric
from ...generation.result_cache import verdict_ledger
from ..config.models import check_scores, read_config
from ..run.context import Context


@dataclass
class Work:
    """A generated bank, and what the store holds of it."""

    recipe: ResolvedBank
    by_source: dict[str, list[Assignment]]
    tries: dict[str, Attempt] = field(default_factory=dict)
    verdicts: dict[str, Verdict] = field(default_factory=dict)

    def read(self, store: Store) -> None:
        recipe, numbers = self.recipe, range(self.recipe.spec.tries)
        rows = {row.try_key(n): row for group in self.by_source.values() for row in group for n in numbers}
        self.tries = recipe.tries.read(store, rows.keys())
        if recipe.judge:
            keys = {recipe.verdict_key(rows[key], edit) for key, edit in self.tries.items() if not edit.fault}
            self.verdicts = verdict_ledger(recipe.judge).read(store, keys)

    def unsettled(self, source: str | None = None) -> list[tuple[Assignment, RowStatus]]:
        rows = [row for name, group in self.by_source.items() if source in (None, name) for row in group]
        standings = ((row, self.recipe.standing(row, self.tries, self.verdicts)) for row in rows)
        return [(row, standing) for row, standing in standings if standing.need]

    def outcomes(self) -> dict[str, list[Outcome]]:
        return {
            source: [generated_outcome(self.recipe, row, self.tries, self.verdicts) for row in rows]
            for source, rows in self.by_source.items()
        }


def stored_work(context: Context, name: str) -> Work:
    spec, task = context.job.counterfactuals[name], context.job.task
    by_source = {
        source: assign(sample_examples(data.examples, spec.sample), data.examples, task, spec.seed)
        for source, data in context.sources.items()
    }
    work = Work(recipe_of(context, name), by_source)
    work.read(context.store)
    return work


def human_outcomes(context: Context, name: str) -> dict[str, list[Outcome]]:
    spec, sources = context.job.counterfactuals[name], [source.title for source in context.job.sources]
    source = spec.source or sources[0]
    if source not in sources:
        raise UserError(
            f"The bank {name} belongs to '{source}', which is none of the sources ({', '.join(sources)})."
            + did_you_mean(source, sources)
        )
    pairs = {pair.original.id: pair for pair in context.human_pairs(name)}
    chosen = sample_examples([pair.original for pair in pairs.values()], spec.sample)
    return {source: [human_outcome(pairs[original.id]) for original in chosen]}


def recipe_of(context: Context, name: str) -> ResolvedBank:
    spec, task = context.job.counterfactuals[name], context.job.task
    assert spec.model, "a generated bank has a model"
    model = context.model(spec.model)
    judge = spec.judge_model and _judge(context, spec.judge_model, spec.judge_labels, shared=bool(spec.guide))
    guide = (
        _judge(context, spec.guide or spec.model, spec.judge_labels, True) if spec.method == "spans" else None
    )
    if guide and guide.kind == "language" and guide.model != model:
        raise UserError(
            f"The guide of {name} must be a classifier. Leave `guide` out to use the bank's model."
        )
    if spec.judge_labels and all(not one or one.kind == "language" for one in (judge, guide)):
        raise UserError(f"The bank {name} has no classifier as `judge` or `guide`. Remove `judge_labels`.")
    others = [name for index, name in enumerate(task.fields) if index != task.edit_index]
    for example in spec.examples or ():
        labels = example.keys() - others
        if len(labels) < 2 or not labels <= {*task.labels} or not example.keys() >= {*others}:
            raise UserError(
                f"A worked example of {name} has the keys {', '.join(example)}. "
                f"Give each two or more of the task's labels ({', '.join(task.labels)})"
                + "".join(f", and its {other}" for other in others)
                + "."
            )
    return ResolvedBank(spec, task, model, judge, guide)


def gauges_of(context: Context, name: str) -> list[QualityMetric]:
    spec, gauges = context.job.counterfactuals[name], []
    if judge := spec.measure.judge:
        guide = spec.guide or spec.model if spec.method == "spans" else None
        if judge.name in [other.name for other in (spec.judge_model, guide) if other]:
            raise UserError(
                f"{judge.name} helps to choose the edits of {name}, so its flip rate would flatter them. "
                "Name another model as `measure.judge`."
            )
        gauges.append(Flips(_judge(context, judge, spec.measure.judge_labels)))
    if model := spec.measure.perplexity:
        if capabilities_of(model.engine).served:
            raise UserError(
                f"A server cannot give the perplexity of {name}. Name a local model, such as GPT-2."
            )
        # One forward pass scores a whole text there, where vLLM would take a request a token.
        local = prefer_transformers(model)
        gauges.append(Perplexities(context.model(local), context.job.task))
    return gauges


def _judge(context: Context, spec: ModelSpec, labels: Mapping[str, str], shared: bool = False) -> Judge:
    """`shared`: `labels` may also hold another classifier's names."""
    config = read_config(spec.name, spec.revision)[1] if capabilities_of(spec.engine).loads_weights else {}
    if not any("Classification" in name for name in config.get("architectures") or ()):
        return Judge(check_scores(context.model(spec)), context.job.task)
    by_id = config.get("id2label") or {i: f"LABEL_{i}" for i in range(config.get("num_labels", 2))}
    names = [str(by_id[key]) for key in sorted(by_id, key=int)]
    given = {name: label for name, label in labels.items() if name in names or not shared}
    return classifier_judge(context.model(spec, "classifier"), context.job.task, names, given)
