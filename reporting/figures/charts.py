"""Chooses the figures for a job's cells, and the points in each."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from ...core.cell import CONDITIONS, Axis
from ...core.grouping import grouped
from ...tasks.metrics import METRICS
from ..formatting import describe_key
from ..statistics.estimates import SUMMARY_KEYS, Summary

_PANELS_PER_FIGURE = 12


@dataclass(frozen=True)
class Point:
    place: str
    series: str
    summary: Summary


@dataclass(frozen=True)
class Chart:
    name: str
    subject: str
    """What the score is shown by."""
    panels: dict[str, list[Point]]
    by_shots: bool = False
    """Lines over the number of shots. Otherwise each place is a row of dots."""

    @property
    def metric(self) -> str:
        return METRICS[next(iter(self.panels.values()))[0].summary.metric].heading


def charts(summaries: Sequence[Summary], calibrated: Sequence[Summary] = ()) -> list[Chart]:
    """Every figure for which the job has something to compare."""
    shown = [summary for summary in summaries if summary.shots]  # Zero shots are the same for all.
    return [
        *_over_shots("shots", "by number of shots (as the paper's Figure 4)", summaries),
        *_over_shots("shots-batch", "by number of shots, after batch calibration", calibrated),
        *_charts(
            "sources",
            "by source of the demonstrations (as the paper's Figure 1)",
            _panels(shown, ("method", "source"), _by_source, _with_two_series),
        ),
        *_charts(
            "selectors",
            "Each selector alone and with pairs (as the paper's Figure 5)",
            _panels(shown, ("method",), _by_partner, _selectors_both_ways),
        ),
        *_charts(
            "banks",
            "by kind of pair (as the paper's Figure 6)",
            _panels(shown, ("method",), _by_selector, _selectors_with_two_partners),
        ),
        *(chart for axis in CONDITIONS if axis.has_figure for chart in _over_condition(axis, shown)),
    ]


def _over_condition(axis: Axis, summaries: Sequence[Summary]) -> Iterator[Chart]:
    """Compares the values of one axis for each method, where the job has several."""

    def point(summary: Summary) -> Point:
        return Point(summary.method, str(summary.axes[axis.name]), summary)

    panels = _panels(summaries, ("method", axis.name), point, _with_two_series)
    return _charts(axis.name, f"by {axis.title or axis.name}", panels)


def _over_shots(name: str, title: str, summaries: Sequence[Summary]) -> Iterator[Chart]:
    panels = _panels(summaries, ("method", "shots"), lambda one: Point(str(one.shots), one.method, one), list)
    return _charts(name, title, panels, by_shots=True)


def _charts(name: str, title: str, panels: dict[str, list[Point]], by_shots: bool = False) -> Iterator[Chart]:
    """Splits panels into figures that fit a page."""
    items = list(panels.items())
    for page, start in enumerate(range(0, len(items), _PANELS_PER_FIGURE), 1):
        part = dict(items[start : start + _PANELS_PER_FIGURE])
        yield Chart(
            *((name, title) if page == 1 else (f"{name}-{page}", f"{title}, part {page}")), part, by_shots
        )


def _panels(
    summaries: Sequence[Summary],
    varying: Sequence[str],
    point: Callable[[Summary], Point],
    keep: Callable[[list[Point]], list[Point]],
) -> dict[str, list[Point]]:
    """Groups summaries into panels by the axes not in `varying`. `keep` picks the points worth showing."""
    fixed = [key for key in SUMMARY_KEYS if key not in varying]
    return {
        describe_key(fixed, key): points
        for key, same in grouped(summaries, lambda summary: summary.key(fixed)).items()
        if (points := keep([point(summary) for summary in same]))
    }


def _by_source(summary: Summary) -> Point:
    kind = "in distribution" if summary.in_distribution else "out of distribution"
    return Point(summary.method, f"from {summary.source} ({kind})", summary)


def _by_partner(summary: Summary) -> Point:
    selector, _, partner = summary.method.partition("+")
    return Point(selector, f"+{partner}" if partner else "no pairs", summary)


def _by_selector(summary: Summary) -> Point:
    point = _by_partner(summary)
    return Point(point.series, point.place, summary)


def _with_two_series(points: list[Point]) -> list[Point]:
    return points if len({point.series for point in points}) > 1 else []


def _selectors_both_ways(points: list[Point]) -> list[Point]:
    selectors = [same for same in grouped(points, lambda point: point.place).values() if len(same) > 1]
    return [point for same in selectors for point in same] if len(selectors) > 1 else []


def _selectors_with_two_partners(points: list[Point]) -> list[Point]:
    selectors = grouped(points, lambda point: point.series).values()
    return [point for same in selectors if sum("+" in p.summary.method for p in same) > 1 for point in same]
