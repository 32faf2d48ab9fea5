"""Classes that a job names by import path."""

import importlib
import inspect
from typing import Any

from .errors import UserError
from .hashing import digest


def import_named(path: str) -> Any:
    module, _, name = path.partition(":")
    try:
        return getattr(importlib.import_module(module), name)
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        raise UserError(
            f"Cannot import '{path}': {error}. Write module:Class, with the module on PYTHONPATH."
        ) from error


def code_hash(path: str) -> str:
    """Hashes the class's module, so that an edit keeps its stored results from being reused."""
    named = import_named(path)
    for holder in (inspect.getmodule(named), named):
        try:
            return digest(inspect.getsource(holder or named))
        except (OSError, TypeError):
            continue
    return digest(path)
