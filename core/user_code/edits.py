"""Refuses a module whose file was edited after this process imported it.

The driver would run the old code and workers the new, and both would store results under the new code's key.
"""

import ast
import inspect
import os
import sys
from collections import Counter
from collections.abc import Iterator
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import resolve_name
from types import CodeType, FunctionType, ModuleType
from typing import Any

import psutil

from ..errors import UserError
from .objects import describe_code, nested_code

_CLOCK_SLACK = 2
"""Seconds by which a process's start time may be off."""
_imported: dict[str, tuple[ModuleSpec, str]] = {}
"""Each checked module's source. Reloading a module gives it a new spec."""
_reloaded = set[str]()


def refuse_edited(name: str, source: str) -> None:
    """Raises a UserError if the module is imported, and not from this source."""
    module = sys.modules.get(name)
    if module is None or module.__spec__ is None:
        return
    spec, known = _imported.get(name, (None, None))
    if not (known == source if spec is module.__spec__ else _could_come_from(module, source)):
        raise UserError(
            f"{module.__file__} was edited after it was imported, so Python still has its old code. Start "
            f"Python again, or call importlib.reload on {name} and then on your modules that import it."
        )
    if known not in (None, source):
        _reloaded.add(name)
    _imported[name] = (module.__spec__, source)


def refuse_old_values(name: str, source: str) -> None:
    """Raises a UserError if the module took a value from another, which was edited and reloaded since."""
    if not _reloaded or name not in sys.modules:
        return
    held = vars(sys.modules[name])
    tree = ast.parse(source)
    times_assigned = _times_assigned(tree)
    for node in (node for node in tree.body if isinstance(node, ast.ImportFrom)):
        origin = resolve_name("." * node.level + (node.module or ""), held.get("__package__"))
        if origin not in _reloaded or origin not in sys.modules:
            continue
        for alias in node.names:
            own = alias.asname or alias.name
            if not times_assigned[own] and held.get(own) is not vars(sys.modules[origin]).get(alias.name):
                raise _outdated(name, alias.name, origin)


def refuse_replaced(used: type | FunctionType, user: str) -> None:
    """Raises a UserError if `user` holds a class or function whose module has been reloaded since."""
    current = getattr(sys.modules.get(used.__module__), used.__qualname__, used)
    is_namesake = type(current) is type(used) and current.__module__ == used.__module__
    if current is not used and is_namesake and current.__qualname__ == used.__qualname__:
        raise _outdated(user, used.__qualname__, used.__module__)


def _outdated(user: str, name: str, origin: str) -> UserError:
    return UserError(
        f"{user} still uses the {name} from before {origin} was reloaded. "
        f"Start Python again, or run {user}'s code again too: its cell, or importlib.reload."
    )


def _could_come_from(module: ModuleType, source: str) -> bool:
    """Compares a module with its file. Python keeps no copy of the source that it imported."""
    file = module.__file__ or ""
    if type(module.__loader__) is not SourceFileLoader:  # Another loader may rewrite the code.
        return True
    if not os.path.exists(file) or os.path.getmtime(file) < psutil.Process().create_time() - _CLOCK_SLACK:
        return True
    try:
        tree = ast.parse(source)
        compiled = compile(source, file, "exec", dont_inherit=True)
    except SyntaxError:
        return False
    on_disk = {(code.co_qualname, repr(describe_code(code))) for code in nested_code(compiled)}
    # A reloaded module keeps the names that its file no longer defines.
    defined = [value for name, value in vars(module).items() if name in compiled.co_names]
    running = {(code.co_qualname, repr(describe_code(code))) for code in _code_in(defined, module)}
    return running <= on_disk and _has_definitions(module, tree.body, _times_assigned(tree))


def _code_in(values: list[Any], module: ModuleType, prefix: str = "") -> Iterator[CodeType]:
    """The code of the module's own functions and methods among `values`."""
    for value in values:
        if isinstance(value, type):
            if value.__module__ == module.__name__ and value.__qualname__ == prefix + value.__name__:
                yield from _code_in(list(vars(value).values()), module, f"{value.__qualname__}.")
            continue
        function = value.fget if isinstance(value, property) else value
        if isinstance(function, FunctionType | staticmethod | classmethod) or hasattr(
            type(value), "cache_info"
        ):
            code = getattr(inspect.unwrap(function), "__code__", None)  # pyright: ignore
            if code and code.co_filename == module.__file__:
                yield code


def _times_assigned(tree: ast.Module) -> Counter[str]:
    targets = (node for node in ast.walk(tree) if isinstance(getattr(node, "ctx", None), ast.Store | ast.Del))
    return Counter(getattr(node, "id", None) or getattr(node, "attr", "") for node in targets)


def _has_definitions(holder: Any, body: list[ast.stmt], times_assigned: Counter[str]) -> bool:
    """Whether a module or class has the classes, functions and plain constants that `body` gives it."""
    held = vars(holder)
    for node in body:
        match node:
            case ast.ClassDef(name=name) if isinstance(held.get(name), type):
                is_last = node is [other for other in body if getattr(other, "name", None) == name][-1]
                if is_last and not _has_definitions(held[name], node.body, times_assigned):
                    return False
            case ast.ClassDef(name=name) | ast.FunctionDef(name=name):
                if name not in held and not name.startswith("_") and not times_assigned[name]:
                    return False
            case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
                is_plain = type(held.get(name)) in (bool, int, float, str, tuple)
                if is_plain and times_assigned[name] == 1 and _differs(node.value, held[name]):
                    return False
    return True


def _differs(expression: ast.expr | None, value: object) -> bool:
    try:
        return expression is not None and ast.literal_eval(expression) != value
    except (ValueError, TypeError):  # It is no literal.
        return False
