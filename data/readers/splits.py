"""Recognises the names of splits, and chooses one."""

import re
from collections.abc import Sequence

from ..messages import listed, quote, visible
from ..questions import Question
from ..spec import DataSpec

_SYNONYMS = {
    "dev": "validation",
    "val": "validation",
    "valid": "validation",
    "training": "train",
    "testing": "test",
}
_SPLIT = re.compile(r"(train|training|test|testing|dev|val|valid|validation|eval)(_\w+)?", re.IGNORECASE)


def is_split(name: str) -> bool:
    return bool(_SPLIT.fullmatch(name))


def find_split(available: Sequence[str], wanted: str | None) -> str | None:
    """Finds a split by its name or a synonym, such as `dev`. By default `train`, or else the first."""
    if wanted is None:
        return find_split(available, "train") or next(iter(available), None)
    if wanted in available:
        return wanted
    return next((name for name in available if _key(name) == _key(wanted)), None)


def choose_split(available: Sequence[str], spec: DataSpec, default: str | None) -> str:
    """Returns the job's split or else the default, and refuses one that is not available."""
    wanted = spec.split or default
    if found := find_split(available, wanted):
        return found
    raise Question(
        f"{spec.name} has no split {quote(wanted or 'train')}; it has {listed(map(visible, available))}. "
        "Choose one with `split`.",
        ({"split": name} for name in reversed(available)),
    )


def _key(name: str) -> str:
    return _SYNONYMS.get(name.strip().lower(), name.strip().lower())
