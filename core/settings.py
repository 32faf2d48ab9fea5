"""The base of every part of a job file."""

import inspect
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

T = TypeVar("T")


class Settings(BaseModel):
    """Frozen, and an unknown key is an error."""

    model_config = ConfigDict(
        extra="forbid",
        coerce_numbers_to_str=True,
        frozen=True,
        protected_namespaces=(),
        use_attribute_docstrings=True,
    )
    _omitted_from_keys: ClassVar[Mapping[str, Any]] = {}
    """A setting with this value is left out of stored results' keys. Never change a value here.

    They are the defaults of format 1. For a new setting, add the value that keeps the earlier behaviour.
    A function stands for all the values that it accepts.
    """


def key_values(settings: BaseModel) -> dict[str, Any]:
    """The settings as they enter a stored result's key, which is the same whatever their defaults become."""
    values = settings.model_dump(mode="json")
    changed = settings.model_dump(mode="json", exclude_defaults=True)
    key = {}
    for name in values:
        owner = next(
            (c for c in type(settings).__mro__ if name in inspect.get_annotations(c)), type(settings)
        )
        if owner.__module__.partition(".")[0] == __name__.partition(".")[0]:
            omitted = getattr(owner, "_omitted_from_keys", {}).get(name, lambda _: False)
            value = getattr(settings, name)
            if not (omitted(value) if callable(omitted) else value == omitted):
                key[name] = values[name]
        elif name in changed:  # A user's defaults are in their code, whose hash is in the key.
            key[name] = changed[name]
    return key


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple | range) else [value]


OneOrMore = Annotated[tuple[T, ...], BeforeValidator(_listed), Field(json_schema_extra={"oneOrMore": True})]
"""A list, for which a single item may stand."""


def _not_a_flag(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("write a whole number.")
    return value


Count = Annotated[int, Field(ge=0, lt=2**32), BeforeValidator(_not_a_flag)]
"""Small enough for every library that takes a seed."""
