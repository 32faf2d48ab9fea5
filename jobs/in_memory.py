"""Pairs and prompts from examples in memory, with no job and no Ray."""

import os
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, TypeAdapter, ValidationError

from .. import data
from ..core.cell import RANKED, Overflow
from ..core.engine import Engine
from ..core.errors import UserError, did_you_mean
from ..core.formatting import counted
from ..core.grouping import grouped
from ..core.model import ModelSpec
from ..core.records import Dataset, Example, Pair
from ..core.settings import Count
from ..data.labels import label_given_in_code
from ..data.messages import listed
from ..data.pairs import PairSet
from ..data.spec import DataSpec
from ..engines import load_embedder, load_engine
from ..evaluation.fitting import Fitter
from ..evaluation.per_model import check_task, fitter_for
from ..evaluation.trials import TrialScorer
from ..generation.correcting.imported import human_rows
from ..generation.outcomes import accepted_pairs
from ..selectors.choosing.choose import choose_demonstrations
from ..selectors.registry import model_selector
from ..storage.folder import Folder
from ..storage.store import Store
from ..tasks.presentation import Order, Presentation, Variant
from ..tasks.prompt import Fitted
from ..tasks.task import Task
from ..workers.hardware import local_hardware
from ..workers.work import Placement
from .config.frames import FrameFiles, is_entry, without_numpy
from .config.jobfile import load_job
from .config.mistakes import explain_errors
from .config.models import resolve_model
from .config.spec import Job
from .run.opening import RunOptions, holding, open_job
from .stages import generate

Text = str | Sequence[str]
"""One text, or one per field of the task."""
ExampleLike = Example | tuple[Text, str | int]
PairLike = Pair | tuple[ExampleLike, ExampleLike]
TaskLike = Task | str | Mapping[str, Any]
ModelLike = ModelSpec | str | Mapping[str, Any]
Data = Any
"""A data set's name, or a pandas, Hugging Face or Ray table; or a mapping with that as its `name`."""
S = TypeVar("S", bound=BaseModel)
Found = TypeVar("Found", Dataset, PairSet)


def read_examples(name: Data, task: TaskLike = "sentiment", **keys: Any) -> list[Example]:
    """Read the examples of a known data set, a hub id, a file or a data frame.

    `keys` are those of a data set in a job, such as `split`. Each guess and each kind of skipped row is a
    UserWarning.
    """
    with _entry({"name": name, **keys}, "data") as spec:
        return list(_noted(data.load_dataset(spec, _settings(Task, task, "task")), spec).examples)


def read_pairs(name: Data, task: TaskLike = "sentiment", **keys: Any) -> list[Pair]:
    """Read every pair in `cad-imdb`, `cad-snli`, or a file or data frame of pairs, without checking them."""
    with _entry({"name": name, **keys}, "data") as spec:
        return _noted(data.read_pairs(spec, _settings(Task, task, "task")), spec).pairs


@contextmanager
def _entry(entry: Data, key: str) -> Iterator[DataSpec]:
    """Validates a data set's entry. A frame is a file for as long as it is being read."""
    with TemporaryDirectory() as folder:
        spec = _settings(DataSpec, FrameFiles(Path(folder)).entry(entry, key), key)
        try:
            yield spec
        except UserError as error:
            if not spec.name.startswith(folder):
                raise
            raise UserError(str(error).replace(spec.name, "frame")) from None


def _noted(found: Found, spec: DataSpec, stacklevel: int = 3) -> Found:
    for note in found.metadata["notes"]:
        warnings.warn(f"{spec.title}: {note}", stacklevel=stacklevel)
    return found


def _read_pool(pool: Data, task: Task) -> Sequence[Example | Pair]:
    """Reads a source, or a bank if the data holds pairs and `halves` does not choose one half."""
    with _entry(pool, "pool") as spec:
        found = data.load_dataset(spec, task)
        if not found.pairs or spec.halves in ("originals", "edits"):
            return _noted(found, spec, 4).examples
        # Read as a target, it is refused if its edits might have kept their labels.
        data.load_dataset(spec.model_copy(update={"split": found.metadata.get("split")}), task, "test")
        pairs = _noted(data.read_pairs(spec.model_copy(update={"halves": None}), task), spec, 4)
        outcomes = human_rows(pairs)
        for reason, own in grouped(outcomes, lambda outcome: outcome.reason).items():
            if reason:
                ids = listed(outcome.original.id for outcome in own)
                message = f"{spec.title}: Left out {counted(len(own), 'pair')} ({reason}): {ids}."
                warnings.warn(message, stacklevel=3)
        return accepted_pairs(outcomes)


def generate_pairs(
    examples: Iterable[ExampleLike] | Data,
    model: ModelLike,
    *,
    task: TaskLike = "sentiment",
    out: str | os.PathLike[str] | None = None,
    **keys: Any,
) -> list[Pair]:
    """Have `model` write a counterfactual for each example, and return the accepted pairs.

    `keys` are those of a bank in a job, such as `method` and `judge`. With `out`, a folder of its own,
    every attempt is kept there under counterfactuals/pairs, and a second call resumes.
    """
    job = load_job(
        {"task": task, "sources": "examples", "counterfactuals": {"pairs": {"model": model, **keys}}}
    )
    if is_entry(examples):
        with _entry(examples, "examples") as spec:
            examples = _noted(data.load_dataset(spec, job.task), spec).examples
    source = Dataset("examples", tuple(_example(item, row, job.task) for row, item in enumerate(examples)))
    if len({example.id for example in source.examples}) != max(len(source.examples), 1):
        raise UserError("Give one or more examples, each with an id of its own.")
    with ExitStack() as cleanup:
        options = RunOptions(out or cleanup.enter_context(TemporaryDirectory()), local=True)
        context = cleanup.enter_context(open_job(job, options))
        if context.output.exists("run.json"):
            raise UserError(f"{context.output.location} is a job's output. Give `out` a folder of its own.")
        context.sources = {source.name: source}
        generate.check(context)
        if out:
            cleanup.enter_context(holding(context, options))
        return generate.generate(context, ["pairs"])["pairs", source.name]


def build_prompt(
    pool: Iterable[ExampleLike] | Iterable[PairLike] | Data,
    query: Text | Example,
    *,
    shots: int = 4,
    selector: str = "random",
    seed: int = 0,
    task: TaskLike = "sentiment",
    model: ModelLike | None = None,
    overflow: Overflow = "drop",
    encoder: ModelLike | None = None,
    options: Mapping[str, Any] | None = None,
    variant: Variant | Mapping[str, Any] | None = None,
    order: str = RANKED,
) -> Fitted:
    """Choose demonstrations and write the prompt, as a job would. A pool of pairs gives contrastive ones.

    With `model`, the prompt is fitted to its window, for which only its tokenizer is loaded.
    `cone` and `mdl` ask that model, so they load its weights too.
    A multiple-choice or free-form task takes `Example`s, as from `read_examples`.
    `variant` has the keys of one of a job's `variants`, and `order` is one of its `orders`.
    """
    if overflow not in get_args(Overflow):
        raise UserError(f"overflow is one of {', '.join(get_args(Overflow))}, not {overflow!r}.")
    shots, seed = _count(shots, "shots"), _count(seed, "seed")
    options = without_numpy(options)
    task = _settings(Task, task, "task")
    presentation = _presentation(task, _settings(Variant, variant, "variant"), order, seed)
    if is_entry(pool):
        pool = _read_pool(pool, task)
    items: list[Any] = [_item(item, row, task) for row, item in enumerate(pool)]
    method = (
        f"{selector}+pairs" if "+" not in selector and any(isinstance(i, Pair) for i in items) else selector
    )
    asked = _query(query, task)
    encoder = _settings(ModelSpec, encoder or Job.model_fields["encoder"].default, "encoder")

    def embed(texts: Sequence[str]) -> Any:
        return _embedder(encoder.model_dump_json()).embed(texts)

    scorer = None
    if model is not None:
        resolved = resolve_model(_settings(ModelSpec, model, "model"), "language", local_hardware())
        check_task(presentation.task, resolved)
        fitter = fitter_for(presentation.task, resolved)
        if shots and model_selector(method):
            scorer = TrialScorer(task, resolved, _engine(resolved.spec.model_dump_json())[0])
    elif presentation.task.chat:
        raise UserError("A task with `chat` needs `model`, whose chat template it uses.")
    else:
        fitter = Fitter(presentation.task, None, None)
    (choice,) = choose_demonstrations(
        items, [asked], method, shots, seed, embed=embed, task=task, options=options, scorer=scorer
    )
    return fitter.fit(*presentation.arrange(choice.demos, choice.ranks), asked, overflow)


def _presentation(task: Task, variant: Variant, order: str, seed: int) -> Presentation:
    with _explained("order", Order):
        TypeAdapter(Order).validate_python(order)
    with _explained("variant", Task):
        return Presentation(variant.applied_to(task), order, variant.label_noise, seed)


@lru_cache(maxsize=1)
def _embedder(spec_json: str) -> Any:
    model = resolve_model(ModelSpec.model_validate_json(spec_json), "encoder", local_hardware())
    return load_embedder(model, Placement(Store(Folder.at(".")), model.gpus))


@lru_cache(maxsize=1)
def _engine(spec_json: str) -> tuple[Engine, TemporaryDirectory[str]]:
    """Loads a model. The folder, which holds a server's replies, lasts as long as it is cached."""
    model = resolve_model(ModelSpec.model_validate_json(spec_json), "language", local_hardware())
    folder = TemporaryDirectory()
    return load_engine(model, Placement(Store(Folder.at(folder.name)), model.gpus)), folder


def _settings(kind: type[S], value: Any, key: str) -> S:
    with _explained(key, kind):
        return kind.model_validate(without_numpy(value))


def _count(value: Any, key: str) -> int:
    with _explained(key, Count):
        return TypeAdapter(Count).validate_python(without_numpy(value))


@contextmanager
def _explained(key: str, kind: Any) -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        raise UserError("\n".join(explain_errors(error, key, kind))) from None


def _fields(text: Text, task: Task) -> tuple[str, ...]:
    fields = tuple(text) if isinstance(text, list | tuple) else (text,)
    if len(fields) != len(task.fields) or not all(isinstance(field, str) for field in fields):
        raise UserError(
            f"{text!r:.80} is not one text for each of the task's fields ({', '.join(task.fields)})."
        )
    return fields  # pyright: ignore


def _query(query: Text | Example, task: Task) -> Example:
    asked = query if isinstance(query, Example) else Example("query", _fields(query, task), "")
    if fault := task.kind.fault(asked):
        raise UserError(f"The query {fault}")
    return replace(asked, fields=_fields(asked.fields, task), options=tuple(asked.options), answers=())


def _example(item: Any, row: int, task: Task) -> Example:
    if not isinstance(item, Example) and not (isinstance(item, list | tuple) and len(item) == 2):
        raise UserError(f"Item {row} is {item!r:.80}. Give an Example or (text, label).")
    example = item if isinstance(item, Example) else Example(f"example-{row}", item[0], item[1])
    fields = _fields(example.fields, task)
    example = replace(example, fields=fields, options=tuple(example.options), answers=tuple(example.answers))
    if fault := task.kind.fault(example):
        raise UserError(f"Item {row} {fault}")
    labels = task.kind.labels(example.options)
    label = str(example.label) if task.kind.lacks("labels") else label_given_in_code(example.label, labels)
    if label is None:
        raise UserError(
            f"Item {row} has the label {example.label!r}, and the task's are {', '.join(labels)}."
            + did_you_mean(str(example.label), labels)
        )
    if not all(field.strip() for field in fields):
        raise UserError(f"Item {row} has an empty text. Leave it out.")
    return replace(example, label=label)


def _item(item: Any, row: int, task: Task) -> Example | Pair:
    halves = (item.original, item.counterfactual) if isinstance(item, Pair) else item
    if (
        isinstance(halves, list | tuple)
        and len(halves) == 2
        and isinstance(halves[1], Example | list | tuple)
    ):
        original, edit = (_example(half, row, task) for half in halves)
        if original.label == edit.label:
            raise UserError(
                f"Both halves of pair {row} are {edit.label}. A counterfactual has another label."
            )
        return Pair(original, original.edited(edit.fields, edit.label))
    return _example(item, row, task)
