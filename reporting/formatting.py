"""Formats numbers and settings for the terminal, the page and the tables."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from ..core.cell import CONDITIONS, Cell, key_of
from ..core.formatting import counted, percent
from ..core.grouping import grouped
from .statistics.estimates import BIASED, SUMMARY_KEYS, Gap, Placing, Summary

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
NONE = "\N{EN DASH}"
SIGNIFICANT = "*"
FEW_SEEDS = "too few seeds"


def printable(text: str) -> str:
    """Replaces control characters, which could steer a terminal or reverse the text around them."""
    return _CONTROL.sub(" ", text)


def points(share: float | None, digits: int = 1) -> str:
    """A share as percentage points, without the % sign."""
    return NONE if share is None else f"{100 * share:.{digits}f}"


def signed(share: float | None) -> str:
    return NONE if share is None else f"{round(100 * share, 1) + 0.0:+.1f}"


def p_value(p: float | None) -> str:
    return NONE if p is None else "<0.001" if p < 0.001 else f"{p:.3f}"


def interval(low: float | None, high: float | None, write: Callable[[float], str] = points) -> str:
    return NONE if low is None or high is None else f"[{write(low)}, {write(high)}]"


def gap_interval(gap: Gap | None) -> str:
    return interval(gap.low, gap.high, signed) if gap else NONE


def after(calibration: str, lead: str = " ") -> str:
    """What a title adds under a calibration."""
    return "" if calibration == "none" else f"{lead}after {calibration} calibration"


def file_name(name: str, calibration: str) -> str:
    return name if calibration == "none" else f"{name}-{calibration}"


def spread(summary: Summary) -> str:
    """The standard deviation over seeds. Empty for a single run."""
    return "" if summary.sd is None else f"±{points(summary.sd)}"


def leaning(found: Summary | Placing) -> str:
    """Such as `92% Positive`, where label bias is large enough to explain the accuracy. Else empty."""
    if found.favoured_share is None or (found.label_bias or 0) < BIASED - 1e-9:
        return ""
    return f"{percent(found.favoured_share)} {found.favoured_label or 'one label'}"


def describe(keys: Mapping[str, Any]) -> str:
    """Names a place in the grid, such as `gpt2, imdb → sst2, 4 shots`, from whichever axes are given."""
    parts = [keys.get("model"), " → ".join(keys[key] for key in ("source", "target") if key in keys)]
    parts.append(keys.get("method"))
    if "shots" in keys:
        parts.append(counted(keys["shots"], "shot"))
    for axis in CONDITIONS:
        if axis.name in keys and (axis.shows_default or keys[axis.name] != axis.default):
            parts.append(f"{axis.name}: {keys[axis.name]}")
    return ", ".join(filter(None, parts))


def describe_key(names: Iterable[str], values: Iterable[Any]) -> str:
    return describe(dict(zip(names, values, strict=True)))


def with_conditions_that_matter(names: Iterable[str], places: Sequence[Mapping[str, Any]]) -> list[str]:
    """Leaves out each condition that has its default in all of these places, which a title need not name."""
    usual = {axis.name for axis in CONDITIONS if all(one[axis.name] == axis.default for one in places)}
    return [name for name in names if name not in usual]


def fit_note(row: Mapping[str, Any]) -> str:
    """Says how one prediction's prompt fitted the window."""
    parts = [f"{counted(row['shots_used'], 'shot')} used"]
    if row["prompt_tokens"]:
        parts.append(counted(row["prompt_tokens"], "token"))
    notes = {"overflowed": "the prompt overflowed", "query_shortened": "the query was shortened"}
    return ", ".join([*parts, *(note for column, note in notes.items() if row[column])])


def missing_cells(cells: Sequence[Cell]) -> list[str]:
    """Lists cells briefly: a line for each method in each setting, with its seeds."""
    return [
        f"{describe_key(SUMMARY_KEYS, key)}, seed {', '.join(str(cell.seed) for cell in same)}"
        for key, same in grouped(cells, lambda cell: key_of(cell, SUMMARY_KEYS)).items()
    ]
