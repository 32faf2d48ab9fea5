"""The numbers that every table, figure and sentence is made from."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from ...core.cell import Cell

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)
ALPHA = 0.05
CALIBRATIONS = ("none", "batch", "contextual", "domain")
SUMMARY_KEYS = ("model", "source", "target", "method", "shots", "overflow", "pool")
SETTING_KEYS = tuple(key for key in SUMMARY_KEYS if key != "method")
PANEL_KEYS = tuple(key for key in SETTING_KEYS if key != "shots")
REGIME_KEYS = ("overflow", "pool")


@dataclass
class Summary:
    """One method in one setting, over its seeds. The fields are the columns of summary.csv."""

    model: str
    source: str
    target: str
    method: str
    shots: int
    overflow: str
    pool: str
    calibration: str
    deterministic: bool
    seeds: int
    n: int
    accuracy: float
    sd: float | None
    min: float
    max: float
    ci_low: float
    ci_high: float
    overflow_share: float
    shots_used: float
    baseline: str | None = None
    difference: float | None = None
    difference_low: float | None = None
    difference_high: float | None = None
    p: float | None = None
    p_holm: float | None = None
    p_holm_job: float | None = None
    warnings: dict[str, str] = field(default_factory=dict)

    def key(self, names: Iterable[str] = SUMMARY_KEYS) -> tuple[Any, ...]:
        return tuple(getattr(self, name) for name in names)

    @property
    def is_significant(self) -> bool:
        return self.p_holm is not None and self.p_holm < ALPHA


@dataclass(frozen=True)
class Overall:
    """A method's mean difference from the baseline over models, data and shots."""

    overflow: str
    pool: str
    method: str
    calibration: str
    difference: float
    low: float
    high: float


@dataclass(frozen=True)
class Numbers:
    baseline: str
    rows: list[dict[str, Any]]
    """Of results.csv, with `warnings` as a mapping."""
    summaries: list[Summary]
    overall: list[Overall]
    missing: list[Cell]

    def under(self, calibration: str) -> list[Summary]:
        return [summary for summary in self.summaries if summary.calibration == calibration]


def grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    """In order of first appearance, which is the job's order."""
    groups: dict[K, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def key_of(cell: Cell, names: Iterable[str] = SUMMARY_KEYS) -> tuple[Any, ...]:
    return tuple(getattr(cell, name) for name in names)
