"""Finds the keys of a job that its multiple-choice or free-form task cannot serve."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from ...core.errors import UserError
from ...selectors.registry import UNRELATED, parse_method, selector_class


def task_conflicts(job: dict[str, Any]) -> Iterator[str]:
    """Yields a line for each. `job` holds only the keys that are valid by themselves."""
    task = job.get("task")
    if task is None or task.type == "classification":
        return
    why = f"needs labels that all rows share, and a {task.type} task has none"
    for name in job.get("counterfactuals", ()):
        yield f"counterfactuals.{name}: a counterfactual {why}. Remove the bank."
    for name in job.get("calibration", ()):
        yield f"calibration: `{name}` {why}. Remove it."
    for method in job.get("methods", ()):
        with suppress(UserError):  # Reported with the other mistakes in methods.
            selector, partner = parse_method(method)
            if partner == UNRELATED or (task.type == "free-form" and selector_class(selector).needs_labels):
                yield f"methods: {method} {why}. Use another, such as random, bm25 or kate."
    for name, variant in job.get("variants", {}).items():
        if variant.label_noise and task.type == "free-form":
            yield f"variants.{name}.label_noise: a free-form task has no wrong labels to show. Remove it."
