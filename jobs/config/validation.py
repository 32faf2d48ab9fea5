"""Validates a job's keys, and lists all of its errors at once."""

import json
import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cache
from itertools import product
from math import prod
from typing import Any

from pydantic import ConfigDict, TypeAdapter, ValidationError

from ...core.cell import AXES, NO_SHORTCUT, WHOLE_POOL, holdout_name
from ...core.errors import UserError, did_you_mean
from ...core.model import ModelSpec
from ...data.sources.resolve import why_absent
from ...engines.registry import backend_of, capabilities_of, check_spec
from ...selectors.registry import UNRELATED, parse_method, selector_class, selector_options
from ...tasks.presentation import is_within_pairs
from ...tasks.shortcuts import Shortcut
from ...tasks.task import Task
from ..dependencies import model_specs
from .data_entries import data_entries
from .entries import MODEL_KEYS, with_entries
from .grid import value_of
from .mistakes import explain_errors
from .spec import Job
from .task_conflicts import task_conflicts

MAX_CELLS = 100_000
_AXES = tuple(key for key in Job.model_fields if key in {axis.job_key for axis in AXES})
_MAX_SHOWN = 30
_NAME = re.compile(r"\w[\w.+-]{0,99}")


def validate_job(keys: Mapping[str, Any], origin: str) -> Job:
    """Returns the job, or raises one error that lists everything wrong with it."""
    values = {}
    errors = []
    for key in (key for key in keys if key not in Job.model_fields):
        errors.append(f"{key}: unknown key.{did_you_mean(str(key).lower(), Job.model_fields)}")
    for key, field in Job.model_fields.items():
        if keys.get(key) is None:
            if field.is_required():
                errors.append(f"{key}: missing. Add a line such as `{key}: [imdb]`.")
            else:
                values[key] = field.default
            continue
        if key in _AXES and isinstance(text := keys[key], str) and "," in text and not os.path.exists(text):
            errors.append(f"{key}: {text!r:.60} is one item. Write a list as [a, b].")
            continue
        try:
            values[key] = _adapter(key).validate_python(keys[key], context={"check_model": check_spec})
        except ValidationError as error:
            errors += explain_errors(error, key, field.annotation)
    banks = keys.get("counterfactuals")
    errors += _conflicts(values, set(map(str, banks)) if isinstance(banks, Mapping) else set())
    if errors:
        # Absent data alone is left to the readers: a job may be checked where its files are not.
        errors = list(dict.fromkeys([*errors, *_absent_data(values)]))
        count = "a mistake" if len(errors) == 1 else f"{len(errors)} mistakes"
        first = f", of which the first {_MAX_SHOWN} are" if len(errors) > _MAX_SHOWN else ""
        lines = (f"  {line[:400]}" for line in errors[:_MAX_SHOWN])
        raise UserError("\n".join([f"{origin} has {count}{first}:", *lines]))
    return Job(**values)


def models_among(keys: Mapping[str, Any]) -> list[ModelSpec]:
    """Validates only the models of a job. Unlike `validate_job`, it imports no class."""
    specs = []

    def collect(entry: Any, key: str) -> None:
        try:
            if entry is not False:  # As in `judge: false`.
                specs.append(ModelSpec.model_validate(entry))
        except ValidationError as error:
            raise UserError("\n".join(explain_errors(error, key, ModelSpec))) from None

    with_entries(keys, MODEL_KEYS, collect)
    return specs


def _unpriced(job: dict[str, Any]) -> Iterator[str]:
    for spec in model_specs(job) if job.get("budget") is not None else ():
        if spec.price or not capabilities_of(spec.engine).served:
            continue
        if backend_of(spec.engine).is_metered:
            yield (
                f"budget: {spec.label} has no `price`, so its cost cannot be counted. Give it one "
                "wherever it stands; for a server of your own, `price: {input: 0, output: 0}`."
            )
        else:
            yield f"budget: the engine of {spec.label} does not count its cost. Only `engine: openai` does."


def _absent_data(job: dict[str, Any]) -> Iterator[str]:
    for entry in data_entries(job)[:_MAX_SHOWN]:
        if why := why_absent(entry.spec):
            yield f"{entry.key}: {why}"


@cache
def _adapter(key: str) -> TypeAdapter[Any]:
    annotation = Job.model_fields[key].rebuild_annotation()
    return TypeAdapter(
        annotation, config=ConfigDict(coerce_numbers_to_str=True) if annotation is str else None
    )


def _conflicts(job: dict[str, Any], banks: set[str]) -> Iterator[str]:
    """Yields the conflicts between keys. `job` holds only the keys that are valid by themselves."""
    sizes = {axis: len(job.get(axis, ())) for axis in _AXES}
    sizes["targets"] += sizes["sources"] if job.get("holdout") else 0
    if (size := prod(max(count, 1) for count in sizes.values())) > MAX_CELLS:
        yield f"the grid has {size:,} cells, and the limit is {MAX_CELLS:,}. Split it into several jobs."
        return
    for axis in (axis for axis in _AXES if axis in job):
        names = [value_of(item) for item in job[axis]]
        hint = "Give one an `alias`." if axis in ("sources", "targets", "models") else "Remove one."
        yield from (f"{axis}: '{name}' stands twice. {hint}" for name, n in Counter(names).items() if n > 1)
        if not names and axis not in ("targets", "models"):
            yield f"{axis}: is empty. Give at least one."
    # A holdout that is invalid has its own message.
    needed = ("models",) if job.get("holdout", True) else ("targets", "models")
    lacking = [f"`{key}`" for key in needed if job.get(key) == ()]
    # A job of banks alone may have targets, for their utility. One that names methods has forgotten `models`.
    only_banks = banks and job.get("models") == () and (len(lacking) == 2 or _has_default_methods(job))
    if lacking and not only_banks:
        yield f"there is nothing to evaluate. Add {' and '.join(lacking)}."
    yield from _shared_titles(job)
    yield from _unclear_domains(job)
    yield from _bank_conflicts(job, banks)
    yield from _variant_conflicts(job)
    yield from _shortcut_conflicts(job)
    yield from task_conflicts(job)
    yield from _unpriced(job)
    if not any("+" in method for method in job.get("methods", ("+",))):
        for order in filter(is_within_pairs, job.get("orders", ())):
            yield f"orders: `{order}` arranges the halves of pairs, and no method shows any. Remove it."
    for method in job.get("methods", ()):
        yield from _method_conflicts(method, job, banks)
    for name, options in job.get("selectors", {}).items():
        try:
            selector_options(name, options)
        except UserError as error:
            yield f"selectors: {error}".replace("selectors: selectors.", "selectors.")
    if (baseline := job.get("baseline")) and baseline not in job.get("methods", (baseline,)):
        yield f"baseline: '{baseline}' is not among the methods.{did_you_mean(baseline, job['methods'])}"


def _has_default_methods(job: dict[str, Any]) -> bool:
    return job.get("methods") == Job.model_fields["methods"].default


def _shared_titles(job: dict[str, Any]) -> Iterator[str]:
    """Reports two files with one title. Ids start with the title, so their ids would collide."""
    first: dict[str, str] = {}
    for spec in (entry.spec for entry in data_entries(job)):
        if (other := first.setdefault(spec.title, spec.name)) != spec.name:
            yield f"{other} and {spec.name} are both called '{spec.title}'. Give one an `alias`."
    for name in (holdout_name(spec.title) for spec in job.get("sources", ()) if job.get("holdout")):
        if name in first:
            yield f"{first[name]}: '{name}' is also the name of a holdout. Give it another `alias`."


def _unclear_domains(job: dict[str, Any]) -> Iterator[str]:
    """A domain on a data set's target alone could name the whole data set, or set one split apart."""
    for source, target in product(job.get("sources", ()), job.get("targets", ())):
        if (
            source.data_set == target.data_set
            and not source.domain
            and target.domain not in (None, source.title)
        ):
            yield (
                f"sources: {source.title} has no `domain`, and the same data set has `{target.domain}` as a "
                "target. Give the source that domain too, or another if its texts are of another kind."
            )


def _bank_conflicts(job: dict[str, Any], banks: set[str]) -> Iterator[str]:
    for name in banks:
        is_plain = name.replace("-", "").replace("_", "").isalnum() and name[0].isalnum() and len(name) <= 100
        if name in (UNRELATED, WHOLE_POOL) or not is_plain:
            yield f"counterfactuals.{name}: use letters, digits, - and _, and not `all` or `unrelated`."
    for name, count in Counter(map(str.casefold, sorted(banks))).items():
        if count > 1:
            yield f"counterfactuals.{name}: stands twice but for case, and is a folder's name. Rename one."
    sources = [spec.title for spec in job.get("sources", ())]
    for name, bank in job.get("counterfactuals", {}).items():
        if sources and bank.source and bank.source not in sources:
            hint = did_you_mean(bank.source, sources)
            yield f"counterfactuals.{name}.source: '{bank.source}' is not among the sources.{hint}"
    for pool in set(job.get("pool", ())) - banks - {WHOLE_POOL}:
        yield f"pool: '{pool}' is neither `all` nor a bank.{did_you_mean(pool, [*banks, WHOLE_POOL])}"


def _variant_conflicts(job: dict[str, Any]) -> Iterator[str]:
    task = job.get("task")
    if task is None:
        return
    # Judges and analyses read the task too, and always ask for its own labels in one text.
    for key, is_set in (
        ("words", task.words),
        ("scoring", task.scoring != "direct"),
        ("chat", task.chat == "turns"),
    ):
        if is_set:
            value = json.dumps(getattr(task, key), ensure_ascii=False)
            yield f"task.{key}: put this in a variant, as in `variants: {{mine: {{{key}: {value}}}}}`."
    cuts = [policy for policy in job.get("overflow", ()) if policy.startswith("cut")]
    systems = [task.system if one.system is None else one.system for one in job.get("variants", {}).values()]
    if cuts and any(systems):
        yield f"overflow: `{cuts[0]}` cuts one text, so cannot serve `system`. Use `drop`."
    for name, variant in job.get("variants", {}).items():
        if not _NAME.fullmatch(name):
            yield f"variants.{name}: name it with letters, digits and . + - _"
        try:
            shown = variant.applied_to(task)
        except ValidationError as error:
            yield from explain_errors(error, f"variants.{name}", Task)
            continue
        if cuts and (shown.scoring == "channel" or shown.chat == "turns"):
            kind = "channel scoring" if shown.scoring == "channel" else "turns"
            yield f"variants.{name}: overflow `{cuts[0]}` cuts one text, so cannot serve {kind}. Use `drop`."


def _shortcut_conflicts(job: dict[str, Any]) -> Iterator[str]:
    task = job.get("task")
    for name, shortcut in job.get("shortcuts", {}).items():
        key = f"shortcuts.{name}"
        if not _NAME.fullmatch(name):
            yield f"{key}: name it with letters, digits and . + - _"
        if name == NO_SHORTCUT:
            if shortcut != Shortcut():
                yield f"{key}: this name is for the cells without a shortcut. Choose another."
        elif not (shortcut.phrases or shortcut.column):
            yield f"{key}: give it `phrases` or a `column`. For no shortcut, write `none: {{}}`."
        elif task and (why := task.kind.lacks("shared labels")):
            yield f"{key}: a shortcut {why}. Remove it."
        elif task:
            for part, cues in (("phrases", shortcut.phrases), ("values", shortcut.values)):
                if cues and (len(cues) != len(task.labels) or not all(cues)):
                    yield f"{key}.{part}: give one for each label, in their order: {', '.join(task.labels)}."
            if shortcut.field not in (None, *task.fields):
                yield f"{key}.field: '{shortcut.field}' is none of the task's: {', '.join(task.fields)}."


def _method_conflicts(method: str, job: dict[str, Any], banks: set[str]) -> Iterator[str]:
    try:
        selector, partner = parse_method(method)
        selector_class(selector)
    except UserError as error:
        yield f"methods: {error}"
        return
    if partner and partner != UNRELATED and partner not in banks:
        hint = did_you_mean(partner, [*banks, UNRELATED]) or " Define it under `counterfactuals`."
        yield f"methods: {method} names no bank of this job.{hint}"
    if partner and (odd := [shots for shots in job.get("shots", ()) if shots % 2]):
        yield f"shots: {odd[0]} is odd, and {method} shows pairs. Use even numbers."
