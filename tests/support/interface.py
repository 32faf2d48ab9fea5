"""All that a program could use, a line for each item. released/interface.txt has those that the docs show."""

import dataclasses
import inspect
import re

import typer
from pydantic import BaseModel

import contrast_icl
from contrast_icl.cli.main import app
from contrast_icl.jobs.config.jobfile import ready_made_jobs
from contrast_icl.selectors.registry import SELECTORS


def interface():
    python = (line for name in contrast_icl.__all__ for line in _python(name, getattr(contrast_icl, name)))
    named = [*(f"job {name}" for name in ready_made_jobs()), *(f"selector {name}" for name in SELECTORS)]
    return {*python, *_command("contrast-icl", typer.main.get_command(app)), *_keys(), *named}


def _python(name, value):
    yield name
    if inspect.isfunction(value):
        for place, parameter in enumerate(inspect.signature(value).parameters.values()):
            where = f" at {place}" if parameter.kind == parameter.POSITIONAL_OR_KEYWORD else ""
            yield f"{name}({parameter.name}{where})"
            if parameter.default is not parameter.empty:
                yield f"{name}({parameter.name}={parameter.default!r})"
    if dataclasses.is_dataclass(value):
        for place, field in enumerate(dataclasses.fields(value)):
            yield from (f"{name}({field.name} at {place})", f"{name}.{field.name}")
    if inspect.isclass(value):
        own = [base for base in value.__mro__ if base.__module__.startswith("contrast_icl")]
        members = {member for base in own for member in vars(base) if not member.startswith(("_", "model_"))}
        for constructor in (vars(base).get("__init__") for base in own if not dataclasses.is_dataclass(base)):
            if inspect.isfunction(constructor):
                members.update(re.findall(r"self\.([a-z]\w*)(?::.*)? = ", inspect.getsource(constructor)))
        for member in members:
            yield from _python(f"{name}.{member}", _if_function(getattr(value, member, None)))
        if issubclass(value, BaseModel):
            yield from (f"{name}.{field}" for field in value.model_fields)


def _if_function(value):
    return value if inspect.isfunction(value) else None


def _command(name, command):
    yield name
    yield from (f"{name} {flag}" for parameter in command.params for flag in parameter.opts if flag[0] == "-")
    for word, inner in getattr(command, "commands", {}).items():
        yield from _command(f"{name} {word}", inner)


def _keys():
    for title, part in contrast_icl.Job.model_json_schema()["$defs"].items():
        for key, field in part["properties"].items():
            yield f"key {title}.{key}"
            for form in (field, *field.get("anyOf", ())):
                yield from (f"key {title}.{key}: {choice}" for choice in form.get("enum", ()))


if __name__ == "__main__":
    print("\n".join(sorted(interface())))
