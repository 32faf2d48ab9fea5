"""The numbers that every table, figure and sentence is made from."""

from collections.abc import Iterable
from dataclasses import field
from functools import cached_property
from typing import Any, Literal, Self

from pydantic.dataclasses import dataclass

from ...core.cell import CONDITIONS, Cell, axes_except
from ...core.grouping import grouped

ALPHA = 0.05
POWER = 0.8
"""The chance of a clear result that the report plans a larger job for."""
BIASED = 0.2
"""The label bias from which the report points it out."""
ZERO_SHOTS = "zero shots"
SUMMARY_KEYS = axes_except("seed")
SETTING_KEYS = axes_except("seed", "method")
"""Methods are compared with each other within a setting."""
PANEL_KEYS = axes_except("seed", "method", "shots")
"""A panel is one table or one plot of methods by shots."""
ROBUSTNESS_KEYS = axes_except("seed", "target")
CONDITION_KEYS = tuple(axis.name for axis in CONDITIONS)


@dataclass
class Summary:
    """One method in one setting, over its seeds: a row of summary.csv, where each axis is a column."""

    axes: dict[str, Any]
    calibration: str
    deterministic: bool
    seeds: int
    n: int
    stopped: bool
    accuracy: float
    metric: str
    score: float
    """By the metric, as are the spread, the interval and the difference."""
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

    def key(self, names: Iterable[str] = SUMMARY_KEYS) -> tuple[Any, ...]:
        """Its values on the named axes."""
        return tuple(self.axes[name] for name in names)

    @property
    def method(self) -> str:
        return self.axes["method"]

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


@dataclass(frozen=True)
class Robustness:
    """One configuration over all of its targets, which weigh the same: a row of robustness.csv.

    `id` is in the source's distribution and `ood` out of it. A side without targets has None.
    """

    axes: dict[str, Any]
    calibration: str
    seeds: int
    id_accuracy: float | None
    ood_accuracy: float | None
    drop: float | None
    """By the metric, as are its interval and the choice of the worst target."""
    drop_low: float | None
    drop_high: float | None
    worst_target: str
    worst_accuracy: float
    metric: str
    id_score: float | None
    ood_score: float | None
    worst_score: float
    id_targets: list[str]
    ood_targets: list[str]
    warnings: list[str]


@dataclass(frozen=True)
class Estimate:
    """A score, with its 95% interval."""

    mean: float
    low: float
    high: float
    few_seeds: bool
    """The seeds alone leave an interval as wide as the whole scale, so it says nothing."""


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
class Tfidf:
    """TF-IDF with logistic regression, on the queries of the best prompt."""

    source: str
    rows: int
    """How many it was trained on. Over several targets, the fewest."""
    left_out: int
    """The source's rows that would have given a query's answer away."""
    score: float
    gap: Gap
    """The prompt's lead over it. If that is above 0, its `p` allows for picking the best of many."""


@dataclass(frozen=True)
class Size:
    """A larger job. None stands for as many as it has now. After a race, it is a job without one."""

    seeds: int | None
    examples: int | None


Control = Literal["plain", "originals", "balanced", "unrelated", "edits"]


@dataclass(frozen=True)
class Gain:
    """Pairs against demonstrations without them, as a mean over settings on one side of the distribution."""

    axes: dict[str, list[Any]]
    """The values that the pairs' settings have, on every axis but the seed."""
    control: Control
    against: list[str]
    """The methods that the pairs are compared with."""
    in_distribution: bool
    calibration: str
    examples: int
    seeds: int | None
    """None if both ignore the seed."""
    with_pairs: float
    without: float
    gap: Gap | None
    """Its `p` is Holm-corrected. None where too few seeds allow no test."""
    flags: list[str]
    is_main: bool = False
    """Whether it is over all methods with pairs, against their selectors alone."""
    to_settle: list[Size] = field(default_factory=list)

    @property
    def difference(self) -> float:
        return self.with_pairs - self.without

    @property
    def is_clear(self) -> bool:
        return self.gap is not None and self.gap.is_clear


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
    is_raced: bool = False
    """Whether it is on the queries of a cell that a race stopped."""

    @property
    def difference(self) -> float:
        return self.gap.mean if self.gap else self.after - self.before


@dataclass(frozen=True)
class Placing(Estimate):
    """A configuration and a calibration in a ranking. The best's interval allows for its being picked."""

    axes: dict[str, Any]
    calibration: str
    gap: Gap | None
    """The best's lead over it: the interval is uncorrected, and `p` is Holm-corrected over all the others.
    None for the best, and where too few seeds allow no test."""
    behind: float = 0.0
    """The best's score less its own, on the queries that it has."""
    stopped_at: int | None = None
    """How many those are, if a race left it fewer than the best."""
    flags: tuple[str, ...] = ()
    # These describe its predictions before calibration.
    uncalibrated: float = 0.0
    favoured_label: str | None = None
    favoured_share: float | None = None
    label_bias: float | None = None

    @property
    def method(self) -> str:
        return self.axes.get("method", ZERO_SHOTS)

    @property
    def configuration(self) -> tuple[tuple[str, Any], ...]:
        return tuple(self.axes.items())

    @property
    def is_level(self) -> bool:
        """Whether it is the best, or ties with it."""
        return self.behind < 1e-12 and not self.stopped_at

    @property
    def is_behind(self) -> bool:
        """Whether it is clearly worse than the best."""
        return self.gap is not None and self.gap.is_clear_lead

    def differences(self, other: Self) -> set[str]:
        """The axes on which two configurations differ. To have no demonstrations counts as a method."""
        found = {name for name, value in self.axes.items() if other.axes.get(name, value) != value}
        if (self.method == ZERO_SHOTS) != (other.method == ZERO_SHOTS):
            return found - {"shots"} | {"method"}
        return found


@dataclass(frozen=True)
class Ranking:
    placings: list[Placing]
    """Best first. Equal scores keep the order in which they were given."""
    optimism: float
    """By how much the best's score is estimated to flatter it, as these examples and seeds chose it."""

    @property
    def best(self) -> Placing:
        return self.placings[0]

    @property
    def rivals(self) -> list[Placing]:
        """What the best must beat."""
        return self.placings[1:]

    @property
    def contenders(self) -> list[Placing]:
        """The rivals that are within noise of the best, or could not be tested."""
        return [one for one in self.rivals if not one.is_behind]

    @property
    def is_clear(self) -> bool:
        return bool(self.rivals) and not self.contenders


@dataclass(frozen=True)
class Answer(Ranking):
    """The ranking of all configurations on one target, or on several that weigh the same.

    Its axes lack the target and the seed; at zero shots, also those that concern demonstrations.
    """

    metric: str
    targets: list[str]
    examples: int
    seeds: int | None
    """How many the best ran under. None if it ignores the seed."""
    commonest: float | None = None
    """The score of always giving each target's commonest label. None for a free-form task."""
    commonest_label: str | None = None
    """None if it differs between the targets."""
    unpicked_low: float = 0.0
    """The lower limit that the best's interval would have, had it not been picked."""
    by_guessing: bool = False
    """`commonest` is the accuracy of guessing, since each example has options of its own."""
    changed: list[str] = field(default_factory=list)
    """Among several outputs: what differs that no axis shows, such as `the template`."""
    changes: list[Change] = field(default_factory=list)
    """What that did, before calibration and then under each."""
    fixed_calibration: str | None = None
    """The only one that was ranked, if the job fixed one."""
    to_settle: list[Size] = field(default_factory=list)
    """The jobs that would make the best's lead clear, if it is not."""
    tfidf: Tfidf | None = None
    label_shares: dict[str, dict[str, float]] = field(default_factory=dict)
    """For each target, each label's share of its examples."""
    is_part: bool = False
    """Whether it is for one of several targets, which a race judges only together."""

    @property
    def unsettled(self) -> list[Placing]:
        """What a race stopped over all targets, and could be the best on this one."""
        return [one for one in self.placings if self.is_part and one.stopped_at and not one.is_behind]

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
        """All that differs from the best on a credited axis."""
        return [one for one in self.placings if self.best.differences(one) & self.credited]

    @property
    def zero_shots(self) -> Placing | None:
        """The best that the leader's model did without demonstrations."""
        own = (one for one in self.placings if one.axes["model"] == self.best.axes["model"])
        return next((one for one in own if one.method == ZERO_SHOTS), None)


@dataclass(frozen=True)
class Comparison:
    """One figure of the first screen, in words."""

    title: str
    value: str
    detail: str


@dataclass(frozen=True)
class Numbers:
    """All statistics of one output."""

    metric: str
    baseline: str
    rows: list[dict[str, Any]]
    """The rows of results.csv, with `warnings` as a mapping."""
    summaries: list[Summary]
    missing: list[Cell]
    answers: list[Answer]
    """The first is the job's main answer."""
    robustness: list[Robustness]
    gains: list[Gain]
    """Of pairs, under each of `calibrations`."""
    calibrations: list[str]
    """The one that the job fixed, or else `none`; and then any that the report sets beside it."""
    remarks: list[str] = field(default_factory=list)
    """The sections' findings that the terminal prints too."""
    weak_spots: list[Comparison] = field(default_factory=list)
    """What the mean score of the main answer's best hides, such as its worst group."""

    @property
    def calibration(self) -> str:
        """The one that the report shows first."""
        return self.calibrations[0]

    def under(self, calibration: str) -> list[Summary]:
        """The summaries under one calibration, or under `none`."""
        return [summary for summary in self.summaries if summary.calibration == calibration]

    @property
    def shown(self) -> list[Summary]:
        """The summaries under `calibration`. Where that does not apply, they stand as they are."""
        calibrated = {summary.key(): summary for summary in self.under(self.calibration)}
        return [calibrated.get(summary.key(), summary) for summary in self.under("none")]
