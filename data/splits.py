"""Which split is meant."""

import re
from collections.abc import Sequence

from ..core.errors import UserError
from .messages import entry, listed, shown, visible
from .spec import DataSpec

_SAME = {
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
    """`dev` stands for `validation`. With nothing wanted: `train`, or else the first."""
    if wanted is None:
        return find_split(available, "train") or next(iter(available), None)
    if wanted in available:
        return wanted
    return next((name for name in available if _key(name) == _key(wanted)), None)


def choose_split(available: Sequence[str], spec: DataSpec, default: str | None) -> str:
    wanted = spec.split or default
    if found := find_split(available, wanted):
        return found
    raise UserError(
        f"{spec.name} has no split {shown(wanted or 'train')}; it has {listed(map(visible, available))}. "
        f"Choose one in the job:{entry(spec, split=available[-1] if available else 'train')}"
    )


def _key(name: str) -> str:
    return _SAME.get(name.strip().lower(), name.strip().lower())
