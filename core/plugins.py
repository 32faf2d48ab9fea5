"""Classes that a job names by import path."""

import importlib
import inspect
import sys
from types import FunctionType
from typing import Any

from .errors import UserError
from .hashing import digest
from .user_code.edits import refuse_edited, refuse_old_values, refuse_replaced
from .user_code.objects import Describer
from .user_code.sources import user_sources


def import_named(path: str) -> Any:
    module, _, name = path.partition(":")
    try:
        return getattr(importlib.import_module(module), name)
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        raise UserError(
            f"Cannot import '{path}': {error}. Write module:Class, with the module on PYTHONPATH."
        ) from error


def code_hash(path: str) -> str:
    """Hashes the class's module and the user's files that it imports, so that an edit changes its keys.

    A class without a module's file, as in a notebook or a script, is hashed as it stands in memory.
    """
    named = import_named(path)
    module = path.partition(":")[0]
    home = getattr(named, "__module__", module)
    sources = sources_of(path)
    described = []
    if home not in sources or module not in sources:
        describer = Describer({"__main__", home, module} - sources.keys())
        described.append(describer.describe(named))
        sources |= user_sources(describer.modules, "")
        for used in describer.named:
            if used.__module__ in sources:
                refuse_replaced(used, module)
    for name, source in sources.items():
        refuse_edited(name, source)
    for name, source in sources.items():
        refuse_old_values(name, source)
        for used in _imported_by(name):
            if used.__module__ in sources:
                refuse_replaced(used, name)
    if len(sources) == 1 and not described:
        return digest(*sources.values())  # The key that a class in one file has always had.
    return digest(sources, *described)


def sources_of(path: str) -> dict[str, str]:
    """The source of each of the user's modules that the class needs, by the module's name."""
    named = import_named(path)
    module = path.partition(":")[0]
    bases = inspect.getmro(named) if isinstance(named, type) else ()
    home = getattr(named, "__module__", module)
    return user_sources([module, home, *(base.__module__ for base in bases)], home.partition(".")[0])


def _imported_by(module: str) -> list[type | FunctionType]:
    values = getattr(sys.modules.get(module), "__dict__", {}).values()
    return [
        value for value in values if isinstance(value, type | FunctionType) and value.__module__ != module
    ]
