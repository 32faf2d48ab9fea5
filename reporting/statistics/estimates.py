"""The numbers that every table, figure and sentence is made from."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property
from statistics import fmean
from typing import Any, Self, TypeVar

from ...core.cell import CONDITIONS, Cell, axes_except

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)
ALPHA = 0.05
BIASED = 0.2
"""The label bias from which the report points it out."""
ZERO_SHOTS = "zero shots"
CALIBRATIONS = ("none", "batch", "contextual", "domain", "length")
SUMMARY_KEYS = axes_except("seed")
SETTING_KEYS = axes_except("seed", "method")
"""Methods are compared with each other within a setting."""
PANEL_KEYS = axes_except("seed", "method", "shots")
"""A panel is one table or one plot of methods by shots."""
CONDITION_KEYS = tuple(axis.name for axis in CONDITIONS)
OVERALL_KEYS = (*CONDITION_KEYS, "method")


@dataclass
class _OnAxes:
    """Numbers at a place in the grid. In a file, each axis is a column beside the other fields."""

    axes: dict[str, Any]

    @classmethod
    def columns(cls, axes: Iterable[str]) -> list[str]:
        """The names of a file's columns, given its axes."""
        return [*axes, *(field.name for field in fields(cls)[1:])]

    @classmethod
    def from_row(cls, row: Mapping[str, Any]) -> Self:
        """The reverse of `as_row`. A condition that the row lacks gets its default."""
        own = {name: row[name] for name in cls.columns(())}
        axes = {name: value for name, value in row.items() if name not in own}
        defaults = {axis.name: axis.default for axis in CONDITIONS if axis.name not in axes}
        return cls(axes | defaults, **own)

    def as_row(self) -> dict[str, Any]:
        return self.axes | {name: getattr(self, name) for name in self.columns(())}

    def key(self, names: Iterable[str] = SUMMARY_KEYS) -> tuple[Any, ...]:
        """Its values on the named axes."""
        return tuple(self.axes[name] for name in names)

    @property
    def method(self) -> str:
        return self.axes["method"]


@dataclass
class Summary(_OnAxes):
    """One method in one setting, over its seeds: a row of summary.csv."""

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
    ece: float | None = None
    favoured_label: str | None = None
    favoured_share: float | None = None
    label_bias: float | None = None
    warnings: dict[str, str] = field(default_factory=dict)
    seeds_warned: dict[str, int] = field(default_factory=dict)
    """How many seeds have each of the cells' warnings. It and the fields below are no columns of the file."""
    few_seeds: bool = False
    """The seeds are too few for the interval to say anything."""
    in_distribution: bool = False

    @property
    def model(self) -> str:
        return self.axes["model"]

    @property
    def source(self) -> str:
        return self.axes["source"]

    @property
    def target(self) -> str:
        return self.axes["target"]

    @property
    def shots(self) -> int:
        return self.axes["shots"]

    @property
    def partly(self) -> dict[str, str]:
        """For each warning that only some seeds have, how many: `1 of 3 seeds`."""
        counts = self.seeds_warned.items()
        return {flag: f"{count} of {self.seeds} seeds" for flag, count in counts if count < self.seeds}

    @property
    def is_significant(self) -> bool:
        return self.p_holm is not None and self.p_holm < ALPHA


@dataclass
class Overall(_OnAxes):
    """A method's mean difference from the baseline under one condition, over models, data and shots."""

    calibration: str
    difference: float
    low: float
    high: float


@dataclass(frozen=True)
class Gap:
    """A paired difference, with its 95% interval."""

    mean: float
    low: float
    high: float
    p: float

    @property
    def is_clear(self) -> bool:
        return self.p < ALPHA

    @property
    def is_clear_lead(self) -> bool:
        return self.mean > 0 and self.is_clear


@dataclass(frozen=True)
class Change:
    """One output against another, as a mean over configurations that both ran."""

    first: str
    second: str
    calibration: str
    configurations: int
    before: float
    after: float
    gap: Gap | None
    """The second less the first. None where too few seeds allow no test."""

    @property
    def difference(self) -> float:
        return self.gap.mean if self.gap else self.after - self.before


@dataclass(frozen=True)
class Placing:
    """One configuration under one calibration, in a ranking."""

    axes: dict[str, Any]
    """Without the target and the seed; at zero shots, also without those that concern demonstrations."""
    calibration: str
    accuracy: float
    low: float
    high: float
    few_seeds: bool
    uncalibrated: float
    gap: Gap | None
    """The leader's lead over it. None for the leader, and where too few seeds allow no test."""
    flags: list[str]
    # These describe its predictions before calibration.
    favoured_label: str | None = None
    favoured_share: float | None = None
    label_bias: float | None = None

    @property
    def method(self) -> str:
        return self.axes.get("method", ZERO_SHOTS)

    @property
    def is_behind(self) -> bool:
        return self.gap is not None and self.gap.is_clear_lead

    def differences(self, other: Self) -> set[str]:
        """The axes on which two configurations differ. To have no demonstrations counts as a method."""
        found = {name for name, value in self.axes.items() if other.axes.get(name, value) != value}
        if (self.method == ZERO_SHOTS) != (other.method == ZERO_SHOTS):
            return found - {"shots"} | {"method"}
        return found


@dataclass(frozen=True)
class Answer:
    """The ranking of all configurations on one target, or on several that weigh the same."""

    targets: list[str]
    examples: int
    placings: list[Placing]
    """Best first."""
    optimism: float
    seeds: int | None
    """How many the best ran under. None if it ignores the seed."""
    commonest: float | None = None
    """The accuracy of always giving each target's commonest label. None for a free-form task."""
    commonest_label: str | None = None
    """None if it differs between the targets."""
    over_commonest: Gap | None = None
    by_guessing: bool = False
    """`commonest` is the accuracy of guessing, since each example has options of its own."""
    changed: list[str] = field(default_factory=list)
    """Among several outputs: what differs that no axis shows, such as `the template`."""
    changes: list[Change] = field(default_factory=list)
    """What that did, before calibration and then under each."""

    @property
    def best(self) -> Placing:
        return self.placings[0]

    @cached_property
    def credited(self) -> set[str]:
        """The axes that a lead is owed to.

        That is the method alone only if each other method also ran with all else as the best has it.
        """
        others = grouped(self.placings, lambda one: one.method)
        own = others.pop(self.best.method)
        if not others:
            return set().union(*map(self.best.differences, own))
        return set().union(*(min(map(self.best.differences, same), key=len) for same in others.values()))

    @property
    def rivals(self) -> list[Placing]:
        """What the best must beat: all that differs from it on a credited axis."""
        return [one for one in self.placings if self.best.differences(one) & self.credited]

    @property
    def is_clear(self) -> bool:
        return bool(self.rivals) and all(one.is_behind for one in self.rivals)

    @property
    def zero_shots(self) -> Placing | None:
        """The best that the leader's model did without demonstrations."""
        own = (one for one in self.placings if one.axes["model"] == self.best.axes["model"])
        return next((one for one in own if one.method == ZERO_SHOTS), None)


@dataclass(frozen=True)
class Spread:
    """How far accuracy moves among cells that differ on one axis alone, over all such groups of cells."""

    axis: str
    calibration: str
    values: int
    sd: float
    mean_range: float
    # The worst and the best accuracy of the group with the widest range, and its other axes.
    low: float
    high: float
    widest_at: dict[str, Any]


@dataclass(frozen=True)
class AxisValue:
    """The methods under one variant or one order."""

    name: str
    accuracy: dict[str, float]
    """By method."""
    gap: Gap | None
    """Its mean less the first value's. None for that one, and where too few seeds allow no test."""

    @property
    def mean(self) -> float:
        return fmean(self.accuracy.values())


@dataclass(frozen=True)
class Reversal:
    """Two methods, each of which leads the other under some value of an axis."""

    first: str
    second: str
    first_under: str
    first_lead: float
    second_under: str
    second_lead: float
    is_clear: bool
    """Whether both leads are."""


@dataclass(frozen=True)
class Sensitivity:
    """The methods under each value of one axis."""

    axis: str
    calibration: str
    values: list[AxisValue]
    reversals: list[Reversal]
    """Clear ones first, and then the largest."""
    settings: int
    """How many combinations of the other axes the means are taken over."""
    same_leader: int
    """In how many of those one method is best under every value."""

    @property
    def methods(self) -> list[str]:
        return list(self.values[0].accuracy)


@dataclass(frozen=True)
class Numbers:
    """All statistics of one output."""

    baseline: str
    rows: list[dict[str, Any]]
    """The rows of results.csv, with `warnings` as a mapping."""
    summaries: list[Summary]
    overall: list[Overall]
    missing: list[Cell]
    answers: list[Answer]
    """The first is the job's main answer."""
    spreads: list[Spread]
    sensitivities: list[Sensitivity]

    def under(self, calibration: str) -> list[Summary]:
        """The summaries under one calibration, or under `none`."""
        return [summary for summary in self.summaries if summary.calibration == calibration]


def grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    """Groups items by key, in order of first appearance, which is the job's order."""
    groups: dict[K, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups
