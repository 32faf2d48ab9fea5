"""Puts Pydantic's errors in the words of a job file."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, get_args

from pydantic import BaseModel, ValidationError

from ...core.errors import did_you_mean
from ...generation.methods.registry import METHODS, method_class
from ...tasks.task import Task
from .entries import DATA_KEYS


def explain_errors(error: ValidationError, key: str, annotation: Any) -> Iterator[str]:
    """Yields a line for each of Pydantic's errors in the value of `key`."""
    problems = error.errors()
    for problem in problems:
        # Pydantic names the branch of a union in the path; those parts are not keys.
        path = [key, *(str(part) for part in problem["loc"] if "[" not in str(part) and part != "ModelSpec")]
        message = problem["msg"].removeprefix("Value error, ")
        given = problem["input"]
        if problem["type"] == "literal_error" and len(problems) > 1 and "[" in str(problem["loc"][-1:]):
            continue
        if problem["type"] == "too_short" and given and len(problems) > 1:  # Its wrong items are not counted.
            continue
        if problem["type"] == "extra_forbidden":
            hint = _option_hint(path) or did_you_mean(path[-1].lower(), _keys_under(annotation))
            message = f"unknown key.{hint}"
        elif problem["type"] == "string_type" and given is None and " " in path[-1]:
            message = "has no value. Inside { }, a comma ends a text, so put a text with a comma in quotes."
        elif problem["type"] == "missing" and path[-1] == "name" and set(path[-3:]) & set(DATA_KEYS):
            message = "missing. Give a file, a known data set or, in Python, a frame: pd.DataFrame(rows)."
        elif problem["type"] == "missing":
            message = (
                "missing. Add it, or start from `base: sentiment`." if annotation is Task else "missing."
            )
        elif isinstance(given, str) and re.fullmatch(r"\d+ *(-|\.\.) *\d+", given):
            message = f"a range such as {given:.60} is not read. List each number, as in [0, 1, 2]."
        elif problem["type"] != "value_error":
            choices = message.split("'")[1::2] if problem["type"] == "literal_error" else []
            hint = " Write a list as [a, b]." if isinstance(given, str) and "," in given else ""
            hint += did_you_mean(str(given).lower(), choices)
            message = re.sub(r"dictionary( or instance of \w+)?", "mapping", message).replace("tuple", "list")
            message = f"{message.removeprefix('Input ')}, not {given!r:.60}.{hint}"
        yield f"{'.'.join(path)}: {message}"


def _option_hint(path: Sequence[str]) -> str:
    """Says where a built-in method's option goes, if it stands among a bank's own keys."""
    if path[0] != "counterfactuals" or len(path) != 3:
        return ""
    owners = [name for name in METHODS if path[-1] in method_class(name).Options.model_fields]
    return f" For `method: {owners[0]}`, put it under `options`." if owners else ""


def _keys_under(annotation: Any) -> set[str]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        fields = annotation.model_fields
        keys = {*fields, "base"} if annotation is Task else {*fields}
        return keys.union(*(_keys_under(field.annotation) for field in fields.values()))
    return set[str]().union(*map(_keys_under, get_args(annotation)))
