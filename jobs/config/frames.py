"""Turns a job from Python into what a file could hold: each data frame becomes a file's name."""

import os
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ...core.errors import UserError
from ...data.sources.frames import as_arrow, in_sorted_order, kind_of_frame, save_frame
from .entries import as_mapping

_TITLES = {"sources": "source", "targets": "target", "examples_from": "worked-examples"}


class FrameFiles:
    """Saves each frame of one job once. Results call them `source`, `source-2`, `target` and so on."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._paths: dict[int, Path] = {}
        self._counts = Counter[str]()

    def entry(self, entry: Any, key: str) -> Any:
        """Returns the entry that stands under `key`, with a path in place of any frame."""
        keys = {"name": entry} if kind_of_frame(entry) else as_mapping(entry)
        for misplaced in (name for name, value in keys.items() if name != "name" and kind_of_frame(value)):
            raise UserError(
                f"{key}: a frame stands under `{misplaced}`. Give it as `name`, and what results call it as "
                '`alias`, as in {"name": frame, "alias": "films"}.'
            )
        if not kind_of_frame(frame := keys.get("name")):
            if hasattr(frame, "shape"):
                raise UserError(
                    f"{key}: cannot read a {type(frame).__name__} of {type(frame).__module__.split('.')[0]}. "
                    "Give the texts and labels as a pandas DataFrame, or a Hugging Face or Ray Dataset."
                )
            return entry
        title = _TITLES.get(key, key)
        if id(frame) not in self._paths:
            try:
                self._paths[id(frame)] = save_frame(_tables(frame), self._folder, title)
            except UserError as error:
                raise UserError(f"{key}: {error}") from None
        if not keys.get("alias"):
            self._counts[key] += 1
            keys["alias"] = title if self._counts[key] == 1 else f"{title}-{self._counts[key]}"
        return keys | {"name": str(self._paths[id(frame)])}


def is_entry(value: object) -> bool:
    """Whether a value is a name, a frame or a job's entry, and not a list of examples."""
    return isinstance(value, str | os.PathLike | Mapping) or bool(kind_of_frame(value))


def without_numpy(value: Any) -> Any:
    """Puts Python's numbers and lists in place of numpy's, which a data frame's cells and columns give."""
    if isinstance(value, np.generic) or (isinstance(value, np.ndarray) and value.ndim < 2):
        return value.tolist()
    if isinstance(value, Mapping) and not kind_of_frame(value):  # A DatasetDict is a mapping too.
        return {without_numpy(key): without_numpy(own) for key, own in value.items()}
    if isinstance(value, list):
        return list(map(without_numpy, value))
    return tuple(map(without_numpy, value)) if isinstance(value, tuple) else value


def _tables(frame: Any) -> Any:
    if kind_of_frame(frame) != "ray.data.Dataset":
        return as_arrow(frame)
    from ...cluster.frames import blocks_of

    return in_sorted_order(blocks_of(frame))
