"""Resolves a bank's entry in the job into its method, models and rows, or refuses it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ....core.errors import UserError
from ....core.model import Model, ModelSpec
from ....data import sample_examples
from ....engines.registry import capabilities_of, prefer_transformers
from ....generation.attempts import Assignment, assign, assignments_for, row_key
from ....generation.bank import ResolvedBank
from ....generation.bank_state import BankState
from ....generation.correcting.combining import imported_rows
from ....generation.correcting.imported import human_rows
from ....generation.judging import Judge, classifier_judge, judge_demos
from ....generation.loaded_models import is_classifier
from ....generation.methods.base import GenerationMethod, MethodSettings
from ....generation.methods.registry import METHODS, method_class, method_options
from ....generation.methods.sentence_examples import WorkedExample, aligned_examples
from ....generation.outcomes import Outcome
from ....generation.prompts import built_in_examples, worked_examples
from ....generation.quality.metrics import Consistency, FlipRate, Perplexity, QualityMetric, sampled_indices
from ....generation.spec import BankSpec
from ....storage import legacy
from ....tasks.task import Task
from ...config.model_files import read_model
from ...config.models import check_scores
from ...run.context import Context
from ...run.holdout import HeldOut


def read_states(context: Context) -> dict[str, BankState]:
    """Gives each generated bank its rows, and reads what is stored for them."""
    states = {}
    for name, spec in context.job.counterfactuals.items():
        if spec.is_read:
            continue
        by_source = {
            source: assign(
                sample_examples(data.examples, spec.sample), data.examples, context.job.task, spec.seed
            )
            for source, data in context.sources.items()
        }
        bank = resolve_bank(context, name)
        if len(context.job.task.labels) > 2:
            by_source = {
                source: _as_stored(context, bank, source, rows) for source, rows in by_source.items()
            }
        states[name] = BankState(bank, by_source)
        states[name].read(context.store)
    return states


def _as_stored(context: Context, bank: ResolvedBank, source: str, rows: list[Assignment]) -> list[Assignment]:
    """Keeps the label that a row was edited for, if its turn has moved: by a holdout, or by a new release."""
    task = context.job.task
    options = [assignments_for(row.example, task) for row in rows]
    stored = set(map(row_key, bank.cache.read(context.store, {one.key for own in options for one in own})))
    own_keys = {row.key for row in rows}
    if not stored or stored >= own_keys:
        return rows
    turns = legacy.edit_turns(context.sources[source].examples, len(task.labels) - 1, bank.spec.seed)
    released = [own[turns[row.example.id]] for row, own in zip(rows, options, strict=True)]
    if all(row.key in stored for row in released):  # Unlike the search below, this tells copies apart.
        return released
    spare = stored - own_keys
    return [
        row if row.key in stored else next((one for one in own if one.key in spare), row)
        for row, own in zip(rows, options, strict=True)
    ]


def resolve_bank(context: Context, name: str) -> ResolvedBank:
    spec = context.job.counterfactuals[name]
    task = context.job.task
    assert spec.model, "a generated bank has a model"
    model = context.model(spec.model)
    for example in spec.examples or ():
        _check_example(name, example, task)
    labels, shown = spec.judge_labels, _judges_examples(spec, task)
    judge = spec.judge_model and _judge(context, spec.judge_model, labels, shown, shared=bool(spec.guide))
    guide = spec.guide_model and _judge(
        context, spec.guide_model, labels, built_in_examples(task), shared=True
    )
    if guide and guide.kind == "language" and guide.model != model:
        raise UserError(
            f"The guide of {name} must be a classifier. Leave `guide` out to use the bank's model."
        )
    if spec.judge_labels and all(not one or one.kind == "language" for one in (judge, guide)):
        raise UserError(f"The bank {name} has no classifier as `judge` or `guide`. Remove `judge_labels`.")
    method = method_class(spec.method)
    settings = MethodSettings(
        task=task,
        model=model,
        decoding=spec.decoding,
        seed=spec.seed,
        templates=_templates(spec, method),
        options=method_options(spec.method, spec.options),
        examples=_worked_examples(context, name) if method.needs_examples else (),
    )
    method(settings)  # It may refuse them.
    users_code = None if spec.method in METHODS else context.code_hash(spec.method)
    bank = ResolvedBank(
        spec, method, settings, judge, guide, users_code, _fluency_model(context, name, model)
    )
    return _as_begun(context, bank)


def _as_begun(context: Context, bank: ResolvedBank) -> ResolvedBank:
    """Earlier releases meant the paper's wording by `rationale`. A bank that they began goes on in it."""
    spec = bank.spec
    has_new_keys = spec.options or spec.examples is not None or spec.examples_from
    if spec.method not in ("rationale", "rationale-paper") or has_new_keys:
        return bank
    paper = method_class("rationale-paper")
    settings = replace(bank.settings, templates=_templates(spec, paper), options=paper.Options(), examples=())
    earlier = replace(
        bank, spec=spec.model_copy(update={"method": "rationale"}), method=paper, settings=settings
    )
    return earlier if context.store.names(earlier.cache.prefix) else bank


def _templates(spec: BankSpec, method: type[GenerationMethod]) -> dict[str, str]:
    return {key: spec.templates.given.get(key, text) for key, text in method.templates.items()}


def _worked_examples(context: Context, name: str) -> Sequence[WorkedExample]:
    spec = context.job.counterfactuals[name]
    task = context.job.task
    if not spec.examples_from:
        return method_class(spec.method).default_examples(task) if spec.examples is None else spec.examples
    examples = aligned_examples(context.held_out.others(context.pairs(name).pairs), task, spec.seed)
    if not examples:
        raise UserError(
            f"{spec.examples_from.title} gives {name} no worked example. That takes a pair in which a short "
            f"sentence of the {task.fields[task.edit_index]} is edited, and any other field is not."
        )
    return examples


def _fluency_model(context: Context, name: str, writer: Model) -> Model | None:
    """Resolves the model that scores a bank's candidates. A server gives no perplexity."""
    spec = context.job.counterfactuals[name]
    if not spec.fluency:
        return writer if spec.candidates > 1 and writer.capabilities.loads_weights else None
    return _perplexity_model(context, name, spec.fluency)


def _perplexity_model(context: Context, name: str, spec: ModelSpec) -> Model:
    if capabilities_of(spec.engine).served:
        raise UserError(f"A server cannot give the perplexity of {name}. Name a local model, such as GPT-2.")
    # One forward pass scores a whole text there, where vLLM would take a request a token.
    return context.model(prefer_transformers(spec))


def read_outcomes(context: Context, name: str) -> dict[str, list[Outcome]]:
    """Reads and checks the rows of a human or imported bank, by source."""
    spec = context.job.counterfactuals[name]
    sources = [source.title for source in context.job.sources]
    own = spec.sources_among(sources)
    if spec.is_human:
        by_source = {own[0]: human_rows(context.pairs(name))}
    else:
        by_source = imported_rows(context.pair_files(name), own)
    return {source: _sampled(rows, spec.sample, context.held_out) for source, rows in by_source.items()}


def _sampled(rows: Sequence[Outcome], sample: int | None, held_out: HeldOut) -> list[Outcome]:
    """Marks the held-out rows, and takes them into a sample only where the others do not fill it."""
    rows = [replace(row, held_out=True) if held_out.has_half(row.pair) else row for row in rows]
    room = sample or len(rows)
    taken = set[int]()
    for is_held in (False, True):
        places = [place for place, row in enumerate(rows) if row.held_out == is_held]
        if places and room > len(taken):
            taken.update(places[i] for i in sampled_indices([rows[p] for p in places], room - len(taken)))
    return [rows[place] for place in sorted(taken)]


def quality_metrics(context: Context, name: str) -> list[QualityMetric]:
    """Resolves the models under a bank's `measure`."""
    spec = context.job.counterfactuals[name]
    metrics: list[QualityMetric] = []
    if judge := spec.measure.judge:
        if judge.name in [other.name for other in (spec.judge_model, spec.guide_model) if other]:
            raise UserError(
                f"{judge.name} helps to choose the edits of {name}, so its flip rate would flatter them. "
                "Name another model as `measure.judge`."
            )
        resolved = _judge(context, judge, spec.measure.judge_labels, _judges_examples(spec, context.job.task))
        metrics += [FlipRate(resolved), Consistency(resolved)]
    if model := spec.measure.perplexity:
        metrics.append(Perplexity(_perplexity_model(context, name, model), context.job.task))
    return metrics


def _check_example(name: str, example: Mapping[str, str], task: Task) -> None:
    others = [field for index, field in enumerate(task.fields) if index != task.edit_index]
    labels = example.keys() - others
    if len(labels) < 2 or not labels <= {*task.labels} or not example.keys() >= {*others}:
        raise UserError(
            f"A worked example of {name} has the keys {', '.join(example)}. "
            f"Give each two or more of the task's labels ({', '.join(task.labels)})"
            + "".join(f", and its {other}" for other in others)
            + "."
        )


def _judges_examples(spec: BankSpec, task: Task) -> Sequence[WorkedExample]:
    return worked_examples(task) or spec.examples or ()


def _judge(
    context: Context,
    spec: ModelSpec,
    labels: Mapping[str, str],
    examples: Sequence[WorkedExample],
    shared: bool = False,
) -> Judge:
    """Resolves a model as a judge. With `shared`, `labels` may also hold another classifier's names."""
    config = read_model(spec).config if capabilities_of(spec.engine).loads_weights else {}
    if not is_classifier(config):
        task = context.job.task
        return Judge(check_scores(context.model(spec)), task, demos=judge_demos(task, examples))
    by_id = config.get("id2label") or {i: f"LABEL_{i}" for i in range(config.get("num_labels", 2))}
    names = [str(by_id[key]) for key in sorted(by_id, key=int)]
    given = {name: label for name, label in labels.items() if name in names or not shared}
    return classifier_judge(context.model(spec, "classifier"), context.job.task, names, given)
