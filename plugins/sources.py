"""Finds and reads the files that a user's module imports, without running any."""

import ast
import linecache
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, resolve_name
from pathlib import Path

OWN_PACKAGE = __name__.partition(".")[0]


def user_sources(modules: Iterable[str], package: str) -> dict[str, str]:
    """The source of these modules and all that they import, by name. Of libraries, only `package` counts."""
    sources = {}
    seen = set()
    pending = list(modules)
    while pending:
        name = pending.pop()
        top = name.partition(".")[0]
        if name in seen or top in ("__main__", OWN_PACKAGE):
            continue
        seen.add(name)
        spec = _find(name)
        if not (spec and spec.origin and spec.origin.endswith(".py")):
            continue
        if top == package or not _is_installed(Path(spec.origin)):
            sources[name] = _read(spec.origin, name)
            pending += _imports(sources[name], spec.parent or "")
    return sources


def _is_installed(path: Path) -> bool:
    in_packages = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    return in_packages or path.is_relative_to(sysconfig.get_path("stdlib"))


def _find(name: str) -> ModuleSpec | None:
    """As `find_spec`, which would import the module's parents."""
    if name in sys.modules:
        return getattr(sys.modules[name], "__spec__", None)
    parent = name.rpartition(".")[0]
    if not parent:
        return find_spec(name)
    above = _find(parent)
    with suppress(KeyError):  # A folder without __init__.py, in a package that is not imported.
        if above and above.submodule_search_locations:
            return PathFinder.find_spec(name, list(above.submodule_search_locations))
    return None


def _read(file: str, name: str) -> str:
    """The text that `inspect.getsource` gives, but never an earlier reading."""
    return "".join(linecache.updatecache(file, getattr(sys.modules.get(name), "__dict__", None)))


def _imports(source: str, package: str) -> Iterator[str]:
    """Every name that may be a module which `source` imports, inside functions too."""
    with suppress(SyntaxError):  # Importing the file will report it.
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                with suppress(ImportError):
                    base = resolve_name("." * node.level + (node.module or ""), package)
                    yield base
                    yield from (f"{base}.{alias.name}" for alias in node.names)
