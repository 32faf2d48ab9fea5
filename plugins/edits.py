"""Tracks whether a user's modules, as this process imported them, are still what their files say.

Python keeps no copy of the source that it imported. So we note the source whenever we look at a module.
"""

import os
import sys
from collections.abc import Container, Mapping
from importlib.machinery import ModuleSpec
from typing import NamedTuple
from uuid import uuid4

import psutil

from ..core.errors import UserError


class _Import(NamedTuple):
    spec: ModuleSpec
    """A reload gives a module a new one."""
    source: str
    is_certain: bool
    """Whether `source` is known to be what was imported."""
    token: str
    """Differs for each import."""


_imports: dict[str, _Import] = {}
_last_read: dict[str, str] = {}
_needed: dict[str, tuple[ModuleSpec | None, Mapping[str, str]]] = {}
"""For a class's module: its spec, and the sources that it needed then."""


def note_imports(sources: Mapping[str, str], just_imported: Container[str] = ()) -> None:
    for name, source in sources.items():
        spec, last_read = _spec(name), _last_read.get(name)
        _last_read[name] = source
        if not spec or (name in _imports and _imports[name].spec is spec):
            continue
        # The file held this source both before the import and after it.
        is_certain = name in just_imported or source == last_read or _predates_this_process(spec.origin or "")
        _imports[name] = _Import(spec, source, is_certain, uuid4().hex)


def import_tokens(module: str, sources: Mapping[str, str]) -> list[str]:
    """What a key needs beside `sources`, which is nothing if those are known to be the code that runs.

    Refuses code that is known to be old, since workers would run the new.
    """
    note_imports(sources)
    spec, earlier = _needed.get(module, (None, {}))
    earlier = earlier if spec is _spec(module) else {}
    imported = {name: _imports[name] for name in sources if _spec(name)}
    for name, held in imported.items():
        if held.source != sources[name]:
            raise UserError(
                f"{sys.modules[name].__file__} was edited after it was imported, so Python still has its old "
                f"code. Start Python again, or call importlib.reload on {name} and then on your modules that "
                "import it."
            )
        if earlier.get(name, held.source) != held.source and module in sources:
            raise UserError(
                f"{module} may still use code from before {name} was reloaded. Start Python again, or call "
                f"importlib.reload on {module} too."
            )
    _needed[module] = (_spec(module), {name: held.source for name, held in imported.items()})
    if all(held.is_certain for held in imported.values()):
        return []
    return sorted(held.token for held in imported.values())


def _spec(name: str) -> ModuleSpec | None:
    return getattr(sys.modules.get(name), "__spec__", None)


def _predates_this_process(file: str) -> bool:
    return not os.path.exists(file) or os.path.getmtime(file) < psutil.Process().create_time()
