"""Lists the files that a user's engine is pointed at, since its weights may be among them."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

FileState = tuple[str, int, int]
"""A file's name, size and time. Hashing gigabytes at every start would cost more than it saves."""


def weight_files(name: str | None, options: Mapping[str, Any]) -> list[FileState]:
    """Lists the files that a model's name and options name, and those in the folders that they name."""
    paths = [text for text in sorted(_strings(options)) if text.strip("./~")]  # "/" may be a separator.
    files = (file for path in filter(None, [name, *paths]) for file in _files(os.path.expanduser(path)))
    return [
        (file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files if os.path.isfile(file)
    ]


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str | os.PathLike):
        yield os.fspath(value)
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _strings(item)


def _files(path: str) -> Iterator[Path]:
    """The path and the files under it, in order. Hidden files, Python's caches and outputs are left out."""
    yield Path(path)
    visited = set()
    for folder, folders, files in os.walk(path, followlinks=True) if os.path.isdir(path) else ():
        is_output = "run.json" in files and not {"store", "logs"}.isdisjoint(folders)
        if is_output or os.path.realpath(folder) in visited:
            folders.clear()
            continue
        visited.add(os.path.realpath(folder))
        folders[:] = sorted(name for name in folders if name[0] != "." and name != "__pycache__")
        yield from (Path(folder, name) for name in sorted(files) if name[0] != ".")
