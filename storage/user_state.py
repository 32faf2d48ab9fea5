"""Remembers facts about this user, such as which files were written for them, in their home folder."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..core.hashing import digest


def remember(*fact: Any) -> None:
    """Without a writable home nothing is remembered, and the user is asked instead."""
    with suppress(OSError):
        _marker(fact).parent.mkdir(parents=True, exist_ok=True)
        _marker(fact).touch()


def is_remembered(*fact: Any) -> bool:
    return os.path.exists(_marker(fact))


def forget(*fact: Any) -> None:
    with suppress(OSError):
        _marker(fact).unlink()


def _marker(fact: tuple[Any, ...]) -> Path:
    """An empty file for each fact, so that commands which run at once need no lock."""
    home = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    return Path(home, "contrast-icl", digest(*fact))
