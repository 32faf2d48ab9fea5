"""Lists the files that a user's engine may load its weights from."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

_WEIGHTS = re.compile(
    r"weight|param|model|\.(bin|ckpt|gguf|h5|joblib|keras|msgpack|np[yz]|onnx|pickle|pkl|pth?|safetensors)$",
    re.IGNORECASE,
)
_LOGS = (".log", ".jsonl", ".lock")
_WORKING_FILES = ("", ".yaml", ".yml")
"""An option may name a working folder, with job files and marker files in it."""
FileState = tuple[str, int, int]
"""A file's name, size and time. Hashing gigabytes at every start would cost more than it saves."""


def weight_files(name: str | None, options: Mapping[str, Any]) -> list[FileState]:
    """The files that a model's name and options point at, but for those that running a job may change."""
    files = list(_files(Path(os.path.expanduser(name)))) if name else []
    for text in sorted(_strings(options)):
        path = Path(os.path.expanduser(text))
        # "/" may be a separator, and a single file may be one that the engine writes.
        if text.strip("./~") and (os.path.isdir(path) or _WEIGHTS.search(path.name)):
            found = _files(path)
            files += [
                file for file in found if file.suffix not in _WORKING_FILES or _WEIGHTS.search(file.name)
            ]
    kept = [file for file in files if file.suffix not in _LOGS and os.path.isfile(file)]
    return [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in kept]


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str | os.PathLike):
        yield os.fspath(value)
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _strings(item)


def _files(path: Path) -> Iterator[Path]:
    """The path and the files under it, in order. Hidden files, caches, logs and outputs are left out."""
    yield path
    visited = set()
    for folder, folders, files in os.walk(path, followlinks=True) if os.path.isdir(path) else ():
        is_output = "run.json" in files and not {"store", "logs"}.isdisjoint(folders)
        if is_output or os.path.realpath(folder) in visited:
            folders.clear()
            continue
        visited.add(os.path.realpath(folder))
        folders[:] = sorted(
            name for name in folders if name[0] != "." and name not in ("__pycache__", "logs")
        )
        yield from (Path(folder, name) for name in sorted(files) if name[0] != ".")
