"""Finds the keys of a job that its kind of task cannot serve."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from ...core.errors import UserError
from ...selectors.registry import UNRELATED, parse_method, selector_class
from ...tasks.calibrations import OF_LABELS, PROBE_COLUMNS
from ...tasks.task import Task


def task_conflicts(job: dict[str, Any]) -> Iterator[str]:
    """Yields a line for each. `job` holds only the keys that are valid by themselves."""
    if (task := job.get("task")) is None:
        return
    if why := task.kind.lacks("shared labels"):
        for name in job.get("counterfactuals", ()):
            yield f"counterfactuals.{name}: a counterfactual {why}. Remove the bank."
        for name in job.get("calibration", ()):
            yield f"calibration: `{name}` {why}. Remove it."
    yield from _fixed_calibration(job, task)
    no_labels = task.kind.lacks("labels")
    for method in job.get("methods", ()):
        with suppress(UserError):  # Reported with the other mistakes in methods.
            selector, partner = parse_method(method)
            if (why and partner == UNRELATED) or (no_labels and selector_class(selector).needs_labels):
                yield f"methods: {method} {why}. Use another, such as random, bm25 or kate."
    for name, variant in job.get("variants", {}).items():
        if variant.label_noise and no_labels:
            yield f"variants.{name}.label_noise: a {task.type} task has no wrong labels to show. Remove it."


def _fixed_calibration(job: dict[str, Any], task: Task) -> Iterator[str]:
    name = job.get("fixed_calibration") or "none"
    possible = ["none", *([] if task.kind.lacks("shared labels") else OF_LABELS), task.kind.shown_calibration]
    if name not in possible:
        names = ", ".join(dict.fromkeys(filter(None, possible)))
        yield f"fixed_calibration: a {task.type} task has no `{name}`. It has: {names}."
    elif name in PROBE_COLUMNS and name not in job.get("calibration", (name,)):
        yield f"fixed_calibration: `{name}` needs prompts of its own. Add `calibration: {name}`."
