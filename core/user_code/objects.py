"""Describes a class that has no file, as in a notebook, by its compiled code and the values that it uses."""

import dis
import hashlib
import logging
from collections.abc import Container, Iterator
from contextlib import suppress
from functools import cached_property
from types import CodeType, FunctionType, ModuleType
from typing import Any

_BOOKKEEPING = ("__", "_abc_")


def describe_code(code: CodeType) -> list[Any]:
    """What compiled code does, as JSON. Its file, lines and comments are left out."""
    arguments = (code.co_argcount, code.co_kwonlyargcount, code.co_varnames, code.co_freevars)
    return Describer(()).describe(
        [code.co_code, code.co_exceptiontable, code.co_consts, code.co_names, arguments]
    )


class Describer:
    """Turns objects into JSON that is the same in every process, as long as they are."""

    def __init__(self, own_modules: Container[str]) -> None:
        self._own_modules = own_modules
        """Classes and functions of these modules are described in full, and others only named."""
        self._seen: dict[int, tuple[int, Any]] = {}
        self.modules = set[str]()
        """The modules that were named."""
        self.named: list[type | FunctionType] = []
        """The classes and functions that were named."""

    def describe(self, value: Any) -> Any:
        kind = type(value)
        if value is None or kind in (bool, int, float, complex, str):
            return repr(value)
        if kind is bytes:
            return hashlib.sha256(value).hexdigest()
        if kind is tuple:
            return [self.describe(item) for item in value]
        if kind in (set, frozenset):
            return sorted((self.describe(item) for item in sorted(value, key=repr)), key=repr)
        if kind is CodeType:
            return describe_code(value)
        if id(value) in self._seen:  # It may refer to itself.
            return self._seen[id(value)][0]
        self._seen[id(value)] = (len(self._seen), value)  # Holding it keeps its id from being reused.
        return [kind.__name__, *map(self.describe, self._parts(value))]

    def _parts(self, value: Any) -> list[Any]:
        if type(value) is list:
            return value
        if type(value) is dict:
            return list(value.items())
        if isinstance(value, ModuleType):
            self.modules.add(value.__name__)
            return [value.__name__]
        if isinstance(value, type):
            return self._class_parts(value)
        if isinstance(value, FunctionType):
            return self._function_parts(value)
        if isinstance(value, property):
            return [value.fget, value.fset]
        if isinstance(value, cached_property):
            return [value.func]
        if isinstance(value, logging.Logger):
            return []
        with suppress(Exception):  # Not everything can be pickled: an open file, a lock, a client.
            if wrapped := getattr(value, "__wrapped__", None):
                return [wrapped]
            reduced = value.__reduce_ex__(4)
            if isinstance(reduced, str):
                return [reduced]
            return [list(part) if isinstance(part, Iterator) else part for part in reduced]
        return [type(value)]

    def _class_parts(self, cls: type) -> list[Any]:
        if cls.__module__ not in self._own_modules:
            return self._name(cls)
        attributes = [
            (name, value)
            for name, value in vars(cls).items()
            if not name.startswith(_BOOKKEEPING) or isinstance(value, FunctionType)
        ]
        defaults = {name: field.default for name, field in vars(cls).get("__pydantic_fields__", {}).items()}
        return [cls.__qualname__, cls.__bases__, attributes, defaults]

    def _function_parts(self, function: FunctionType) -> list[Any]:
        closure = []
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # The variable has no value yet.
                closure.append(cell.cell_contents)
        scope = function.__globals__
        if scope.get("__name__", "") not in self._own_modules:
            # It may be a decorator's wrapper, around a function of the user's.
            return [*self._name(function), *(held for held in closure if isinstance(held, FunctionType))]
        codes = [function.__code__, *nested_code(function.__code__)]
        names = dict.fromkeys(name for code in codes for name in code.co_names)
        used = [(name, scope[name]) for name in names if name in scope and not name.startswith("__")]
        modules = [value.__name__ for _, value in used if isinstance(value, ModuleType)]
        modules += [
            op.argval for code in codes for op in dis.get_instructions(code) if op.opname == "IMPORT_NAME"
        ]
        # Any name in the function may be that of a submodule.
        self.modules.update(modules, (f"{module}.{name}" for module in modules for name in names))
        return [function.__code__, function.__defaults__, function.__kwdefaults__, closure, used]

    def _name(self, value: type | FunctionType) -> list[Any]:
        self.modules.add(value.__module__ or "builtins")
        self.named.append(value)
        return [value.__module__, value.__qualname__]


def nested_code(code: CodeType) -> Iterator[CodeType]:
    """The code of every function, class and comprehension inside `code`."""
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from nested_code(constant)
