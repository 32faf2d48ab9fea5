"""Formats the parts of messages about data."""

import re
from collections.abc import Iterable
from typing import Any

import yaml

from .spec import DataSpec

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def visible(text: str, width: int = 60) -> str:
    """Shortens a user's text to one line, and escapes the characters that steer a terminal."""
    cut = text if len(text) <= width else text[: width - 3] + "..."
    return _CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), cut)


def quote(text: str) -> str:
    return f"'{visible(text)}'"


def listed(items: Iterable[object], limit: int = 10) -> str:
    """Joins the first items with commas, and counts the rest."""
    parts = [str(item) for item in items]
    return ", ".join(parts[:limit]) + (f" and {len(parts) - limit:,} more" if len(parts) > limit else "")


def job_entry(spec: DataSpec, **keys: Any) -> str:
    """Formats the job's entry with `keys` added, on a line of its own, ready to paste."""
    value = _with_numbers(spec.model_dump(mode="json", exclude_defaults=True) | keys)
    line = yaml.safe_dump(value, default_flow_style=True, sort_keys=False, allow_unicode=True, width=1 << 30)
    return "\n  " + line.strip()


def _with_numbers(value: Any) -> Any:
    if isinstance(value, dict):
        return {_with_numbers(key): _with_numbers(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_with_numbers(item) for item in value]
    return int(value) if isinstance(value, str) and re.fullmatch(r"0|-?[1-9][0-9]{0,8}", value) else value
