"""What one of `doctor`'s checks found."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Finding:
    check: str
    state: Literal["ok", "failed", "skipped"]
    detail: str
    cure: str = ""
    """Every failure has one."""
