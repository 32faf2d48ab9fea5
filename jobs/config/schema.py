"""The job file's JSON Schema, with the short forms that a job file may use."""

from typing import Any

from ...core.task import BUILT_IN_TASKS
from .spec import Job
from .yaml_text import WORD_KEYS


def job_schema() -> dict[str, Any]:
    schema = Job.model_json_schema()
    definitions = schema["$defs"]
    data, bank = definitions["DataSpec"]["properties"], definitions["BankSpec"]["properties"]
    data["header"]["anyOf"].append({"const": False})
    data["delimiter"]["anyOf"].append({"enum": ["tab", "\\t"]})
    bank["judge"]["anyOf"].append({"const": False})
    for name in ("DataSpec", "ModelSpec"):
        definitions[name] = {"anyOf": [{"type": "string"}, definitions[name]]}
    task, built_in = definitions["Task"], {"enum": list(BUILT_IN_TASKS)}
    task["properties"]["base"] = built_in | {"description": "A built-in task whose keys these override."}
    task["anyOf"] = [{"required": ["base"]}, {"required": task.pop("required")}]
    definitions["Task"] = {"anyOf": [built_in, task]}
    schema = _with_short_forms(schema)
    for key, field in schema["properties"].items():
        if key not in schema["required"]:  # A key left empty takes its default.
            schema["properties"][key] = _notes(field) | {"anyOf": [field, {"type": "null"}]}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}


def _notes(node: dict[str, Any]) -> dict[str, Any]:
    """Take out what an editor shows, to stand beside the alternatives."""
    return {key: node.pop(key) for key in ("title", "description", "default") if key in node}


def _with_short_forms(node: Any, words: bool = False) -> Any:
    """One item may stand for a list, and a label may look like a number or a boolean."""
    if isinstance(node, list):
        return [_with_short_forms(item, words) for item in node]
    if not isinstance(node, dict):
        return node
    node = {key: _with_short_forms(value, words or key in WORD_KEYS) for key, value in node.items()}
    if words and node.get("type") == "string":
        node["type"] = ["string", "number", "boolean"]
    if node.pop("oneOrMore", False):
        return _notes(node) | {"anyOf": [node, node["items"]]}
    return node
