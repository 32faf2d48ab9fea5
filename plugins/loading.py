"""Classes that a job names by import path."""

import importlib
import inspect
import sys
from collections.abc import Mapping
from typing import Any, TypeVar
from uuid import uuid4

from pydantic import BaseModel, ValidationError

from ..core.errors import UserError, did_you_mean
from ..core.hashing import digest
from .edits import import_tokens, note_imports
from .sources import OWN_PACKAGE, user_sources

S = TypeVar("S", bound=BaseModel)


def import_named(path: str) -> Any:
    module, _, name = path.partition(":")
    before = None if module in sys.modules else set(sys.modules)
    try:
        named = getattr(importlib.import_module(module), name)
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        raise UserError(
            f"Cannot import '{path}': {error}. Write module:Class, with the module on PYTHONPATH."
        ) from error
    if before:
        note_imports(sources_of(path), just_imported=set(sys.modules) - before)
    return named


def import_subclass(path: str, noun: str, *bases: type) -> Any:
    """Imports a class, and refuses one that extends none of `bases` or leaves a method unwritten."""
    named = import_named(path)
    if not (isinstance(named, type) and issubclass(named, bases)):
        choices = " or ".join(base.__name__ for base in bases)
        raise UserError(f"'{path}' is not a {noun}. Make it a subclass of {choices}, from contrast_icl.")
    if missing := sorted(getattr(named, "__abstractmethods__", ())):
        raise UserError(f"The {noun} '{path}' lacks {', '.join(missing)}(). Add it.")
    return named


def code_hash(path: str) -> str:
    """Hashes the class's module and the user's files that it imports, so that an edit changes its keys.

    A class in a notebook or a script has no such module. Unless it states a `version`, no two calls agree.
    """
    named = import_named(path)
    module = path.partition(":")[0]
    sources = sources_of(path)
    extra: list[object] = [*import_tokens(module, sources)]
    unread = {module, getattr(named, "__module__", module)} - sources.keys()
    if any(name.partition(".")[0] != OWN_PACKAGE for name in unread):
        extra += [path, getattr(named, "__dict__", {}).get("version") or uuid4().hex]
    elif unread:  # It is one of ours.
        extra += [path, getattr(named, "version", 1)]
    if len(sources) == 1 and not extra:
        return digest(*sources.values())  # The key that a class in one file has always had.
    return digest(sources, *extra)


def sources_of(path: str) -> dict[str, str]:
    """The source of each of the user's modules that the class needs, by the module's name."""
    named = import_named(path)
    module = path.partition(":")[0]
    bases = inspect.getmro(named) if isinstance(named, type) else ()
    home = getattr(named, "__module__", module)
    return user_sources([module, home, *(base.__module__ for base in bases)], home.partition(".")[0])


def read_options(options: type[S], given: Mapping[str, Any], owner: str, where: str) -> S:
    """Checks a selector's or a method's options. `where` is their place in a job."""
    try:
        return options.model_validate(given)
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"]))
        if first["type"] != "extra_forbidden":
            raise UserError(f"{where}.{key}: {first['msg'].removeprefix('Value error, ')}.") from None
        known = options.model_fields
        takes = f"It takes: {', '.join(known) or 'none'}.{did_you_mean(key, known)}"
        raise UserError(f"The {owner} has no option '{key}'. {takes}") from None
