"""Applies `--set key=value` to a job."""

from typing import Any

from pydantic import BaseModel

from ...core.errors import UserError
from . import yaml_text

_LISTS = ("sources", "targets", "models")


def override(job: dict[str, Any], assignment: str) -> dict[str, Any]:
    """Returns a copy of the job with one dotted key set.

    In a list, a number picks one item (`targets.0.sample`), and a key reaches all (`targets.sample`).
    """
    key, equals, text = assignment.partition("=")
    path = key.strip().split(".")
    if not equals or not all(path) or len(path) > yaml_text.MAX_DEPTH:
        raise UserError(f"--set {assignment}: write key=value, such as shots=[2,4] or targets.sample=100.")
    if path[0] in _LISTS and len(path) > 1 and not isinstance(job.get(path[0], []), list | tuple):
        job = job | {path[0]: [job[path[0]]]}
    if path[0] == "task" and job.get("task") is None:
        job = job | {"task": "sentiment"}
    try:
        return _set_key(job, path, yaml_text.parse(text, f"--set {key}", path), "")
    except IndexError:
        raise UserError(f"--set {assignment}: the list has no such item. Items count from 0.") from None


def _set_key(node: Any, path: list[str], value: Any, parent: str) -> Any:
    if not path:
        return value
    key, *rest = path
    if isinstance(node, list | tuple):
        if not key.isdecimal():
            return [_set_key(item, path, value, parent) for item in node]
        items = list(node)
        items[int(key)] = _set_key(items[int(key)], rest, value, parent)
        return items
    if isinstance(node, BaseModel):
        node = node.model_dump(mode="json")
    if not isinstance(node, dict):  # `imdb` is short for `{name: imdb}`.
        node = {} if node is None else {"base" if parent == "task" else "name": node}
    return node | {key: _set_key(node.get(key), rest, value, key)}
