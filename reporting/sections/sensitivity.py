"""The tables and sentences on how much the prompt's variant and order matter."""

from collections.abc import Iterator, Sequence
from functools import cached_property

from ...core.formatting import counted
from ...core.grouping import grouped
from ...tasks.metrics import Metric
from ..formatting import NONE, SIGNIFICANT, after, describe, file_name, gap_interval, points, signed
from ..markup import Entry, Table, folded
from ..section import Finding, Section
from ..statistics.estimates import ALPHA
from ..statistics.sensitivity import Sensitivity, Spread, sensitivities, spreads

_SPREAD_COLUMNS = ("Standard deviation", "Mean range", "Widest range")


class PromptSensitivity(Section):
    title = "Sensitivity to the prompt"
    is_printed = True

    @cached_property
    def spreads(self) -> list[Spread]:
        return spreads(self.cells, self.numbers.calibrations)

    @cached_property
    def sensitivities(self) -> list[Sensitivity]:
        return sensitivities(self.cells, self.numbers.calibrations)

    def tables(self) -> dict[str, list[Table]]:
        """The spreads, and for each swept axis a table of the methods under each value."""
        tables = {}
        for name in self.numbers.calibrations:
            own = [_values_table(one, self.metric) for one in self.sensitivities if one.calibration == name]
            if name != self.numbers.calibration:
                own = folded(own)
            elif self.spreads:
                own.insert(0, _spread_table(self.spreads, self.numbers.calibrations, self.metric))
            tables[file_name("sensitivity", name)] = own
        return tables

    def findings(self) -> Iterator[Finding]:
        """Each swept axis's effect on the score, and on the ranking."""
        for axis, (first, *others) in grouped(self.sensitivities, lambda one: one.axis).items():
            if own := [one for one in self.spreads if one.axis == axis]:
                yield effect(own, self.metric.title)
            if len(first.methods) > 1:
                beside = (f"{_under(one.calibration)} it {_verdict(one)}." for one in others)
                yield (
                    f"The ranking of methods {_verdict(first)}{after(first.calibration, ', ')}{_on(first)}.",
                    " ".join([_ranking_detail(first), *beside]),
                )


def effect(found: Sequence[Spread], metric: str) -> Finding:
    """Every axis is headlined by the same measure. `found` has its spread under each calibration shown."""
    spread, *others = found
    values = counted(spread.values, spread.axis)
    beside = (f"{_under(one.calibration)} the standard deviation is {points(one.sd)}." for one in others)
    if spread.high == spread.low:
        # A model that always gives one label can vary widely once it is calibrated.
        varies = any(one.high != one.low for one in others)
        when = f" {_under(spread.calibration).lower()}" if varies else after(spread.calibration)
        detail = " ".join([f"There are {values}.", *(beside if varies else ())])
        return f"The {spread.axis} never changes {metric}{when}.", detail
    at = spread.widest_at
    place = describe(at) + (f", seed {at['seed']}" if "seed" in at else "")
    widest = f"At the widest, from {points(spread.low)}% to {points(spread.high)}%: {place}."
    return (
        f"The {spread.axis} alone moves {metric} by {points(spread.sd)} points{after(spread.calibration)} "
        f"(standard deviation over {values}).",
        " ".join([widest, *beside]),
    )


def _under(calibration: str) -> str:
    return after(calibration, "").capitalize() or "Before calibration"


def _on(found: Sensitivity) -> str:
    return f", on the {found.stopped_at:,} queries that the race gave every cell" if found.stopped_at else ""


def _verdict(found: Sensitivity) -> str:
    if not found.reversals:
        return f"is the same under every {found.axis}"
    if found.reversals[0].is_clear:
        return f"does not survive a change of {found.axis}"
    return f"changes with the {found.axis}, though no two methods clearly swap places"


def _ranking_detail(found: Sensitivity) -> str:
    detail = f"One method is best under every {found.axis} in {found.same_leader} of "
    detail += f"{counted(found.settings, 'setting')}."
    if not found.reversals:
        return detail
    swap = found.reversals[0]
    return (
        f"{swap.first} leads {swap.second} by {points(swap.first_lead)} points under {swap.first_under}, and "
        f"trails it by {points(swap.second_lead)} under {swap.second_under}. {detail}"
    )


def _spread_table(found: Sequence[Spread], calibrations: Sequence[str], metric: Metric) -> Table:
    rows = []
    for axis, same in grouped(found, lambda spread: spread.axis).items():
        by_calibration = {spread.calibration: spread for spread in same}
        entries = (entry for name in calibrations for entry in _spread_entries(by_calibration.get(name)))
        rows.append([Entry(counted(same[0].values, axis)), *entries])
    return Table(
        f"How much {metric.title} depends on each choice",
        "In points, among cells that differ in that choice alone, and then averaged over such groups, with "
        "the same weight for each method. Methods are compared by their means over seeds. A range grows with "
        "the number of values, so compare rows by the standard deviation. Few queries make all of these "
        "larger.",
        ["Varied", *_SPREAD_COLUMNS * len(calibrations)],
        [rows],
        spans=[
            (after(name, "").capitalize() or "As predicted", len(_SPREAD_COLUMNS)) for name in calibrations
        ],
    )


def _spread_entries(spread: Spread | None) -> list[Entry]:
    if spread is None:
        return [Entry(NONE)] * len(_SPREAD_COLUMNS)
    widest = Entry(points(spread.high - spread.low), f"{points(spread.low)} to {points(spread.high)}")
    return [Entry(points(spread.sd)), Entry(points(spread.mean_range)), widest]


def _values_table(found: Sensitivity, metric: Metric) -> Table:
    first = found.values[0]
    has_rivals = len(found.methods) > 1
    rows = []
    for value in found.values:
        by_score = grouped(value.scores.items(), lambda item: round(item[1], 12))
        places = [[method for method, _ in by_score[score]] for score in sorted(by_score, reverse=True)]
        best = places[0] if len(places) > 1 else []
        ranking = " > ".join(" = ".join(tied) for tied in places)
        row = [Entry(points(mean), strong=method in best) for method, mean in value.scores.items()]
        if has_rivals:
            row = [Entry(ranking), *row, Entry(points(value.mean))]
        gap = value.gap
        difference = NONE if value is first else signed(value.mean - first.mean)
        row += [Entry(difference, significant=bool(gap and gap.is_clear))]
        rows.append([Entry(value.name), *row, Entry(gap_interval(gap))])
    columns = ["Ranking", *found.methods, "Mean"] if has_rivals else found.methods
    return Table(
        f"{metric.heading} under each {found.axis}{after(found.calibration, ', ')}{_on(found)}",
        f"Percent: the mean over seeds and {counted(found.settings, 'setting')}, each a choice of model, "
        "data, shots and the job's other axes. The last two columns compare the row's mean with "
        f"{first.name}, on the same queries and seeds. {SIGNIFICANT} Holm-corrected p < {ALPHA}; "
        "the interval is uncorrected, and needs two seeds if a method depends on the seed.",
        [found.axis.capitalize(), *columns, "Difference", "95% interval"],
        [rows],
        names=2 if has_rivals else 1,
    )
