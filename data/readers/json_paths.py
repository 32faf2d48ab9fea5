"""Reaches values inside JSON lists, by paths such as `annotations[0].value.choices[0]`."""

import re
from collections.abc import Iterator
from typing import Any

_STEP = re.compile(r"\[(-?[0-9]{1,9})\]|([^.\[]+)")
_ITEMS_LISTED = 2


def is_list_path(name: str) -> bool:
    return bool(re.search(r"\[-?[0-9]+\]", name))


def value_at(value: Any, path: str) -> Any:
    """Returns the value at a path, or None if there is none."""
    for index, key in _STEP.findall(path):
        if key:
            value = value.get(key) if isinstance(value, dict) else None
        else:
            inside = isinstance(value, list) and -len(value) <= int(index) < len(value)
            value = value[int(index)] if inside else None
    return value


def values_in_lists(value: Any, path: str = "", in_list: bool = False) -> Iterator[tuple[str, Any]]:
    """Yields the paths and values inside the first objects of each list of objects."""
    if isinstance(value, dict):
        for key, item in value.items():
            if in_list or isinstance(item, dict | list):
                yield from values_in_lists(item, f"{path}.{key}" if path else key, in_list)
    elif isinstance(value, list) and value and isinstance(value[0], dict):
        for index, item in enumerate(value[:_ITEMS_LISTED]):
            yield from values_in_lists(item, f"{path}[{index}]", True)
    elif in_list:
        yield path, value
