"""Builds the job file's JSON Schema, with the short forms that a job file may use."""

from typing import Any

from ...tasks.task import BUILT_IN_TASKS
from .spec import Job
from .yaml_text import TEXT_KEYS


def job_schema() -> dict[str, Any]:
    schema = Job.model_json_schema()
    definitions = schema["$defs"]
    data = definitions["DataSpec"]["properties"]
    data["header"]["anyOf"].append({"const": False})
    data["delimiter"]["anyOf"].append({"enum": ["tab", "\\t"]})
    definitions["BankSpec"]["properties"]["judge"]["anyOf"].append({"const": False})
    for name in ("DataSpec", "ModelSpec"):
        definitions[name] = {"anyOf": [{"type": "string"}, definitions[name]]}
    task = definitions["Task"]
    built_in = {"enum": list(BUILT_IN_TASKS)}
    task["properties"]["base"] = built_in | {"description": "A built-in task whose keys these override."}
    task["anyOf"] = [{"required": ["base"]}, {"required": task.pop("required")}]
    definitions["Task"] = {"anyOf": [built_in, task]}
    schema = _with_short_forms(schema)
    for key, field in schema["properties"].items():
        if key not in schema["required"]:  # A key left empty takes its default.
            schema["properties"][key] = _pop_annotations(field) | {"anyOf": [field, {"type": "null"}]}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}


def _pop_annotations(node: dict[str, Any]) -> dict[str, Any]:
    """Removes and returns the keys that an editor shows, to be put beside an `anyOf`."""
    return {key: node.pop(key) for key in ("title", "description", "default") if key in node}


def _with_short_forms(node: Any, words: bool = False) -> Any:
    """Allows a single item in place of a list, and a number or a boolean in place of a label."""
    if isinstance(node, list):
        return [_with_short_forms(item, words) for item in node]
    if not isinstance(node, dict):
        return node
    node = {key: _with_short_forms(value, words or key in TEXT_KEYS) for key, value in node.items()}
    if words and node.get("type") == "string":
        node["type"] = ["string", "number", "boolean"]
    if node.pop("oneOrMore", False):
        return _pop_annotations(node) | {"anyOf": [node, node["items"]]}
    return node
