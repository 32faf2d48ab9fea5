"""Draws a chart with matplotlib."""

from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from ...core.grouping import grouped
from ..statistics.estimates import Summary
from .charts import Chart, Point
from .style import DPI, figure_files, house_style, look, wrapped

CAPTION = (
    "Bars are 95% intervals over examples and seeds. A hollow mark has cut prompts, or gave nearly every "
    "example one label under every seed."
)


def render(chart: Chart) -> dict[str, bytes]:
    """Draws a chart, and returns its files by suffix."""
    with house_style():
        return figure_files(draw(chart))


def draw(chart: Chart) -> Figure:
    points = [point for panel in chart.panels.values() for point in panel]
    series = list(dict.fromkeys(point.series for point in points))
    places = list(dict.fromkeys(point.place for point in points))
    if chart.by_shots:
        places.sort(key=int)
    count = len(chart.panels)
    columns = min(count, 2 if count in (4, 8, 10) else 3)
    rows = -(-count // columns)
    width = 4.6 if columns == 1 else 3.3 * columns
    height = 2.6 if chart.by_shots else 1.1 + len(places) * (0.16 + 0.08 * len(series))
    legend_columns = min(len(series), max(1, int(width / (0.4 + 0.07 * min(36, max(map(len, series)))))))
    figure = Figure((width, height * rows + 0.25 * -(-len(series) // legend_columns)), layout="constrained")
    limits = (
        100 * min(point.summary.ci_low for point in points) - 2,
        100 * max(point.summary.ci_high for point in points) + 2,
    )
    for number, (title, panel) in enumerate(chart.panels.items()):
        axes = figure.add_subplot(rows, columns, number + 1)
        lines = (panel[0].summary.model, title.removeprefix(f"{panel[0].summary.model}, "))
        axes.set_title("\n".join(wrapped(line, 56 if columns == 1 else 42) for line in lines))
        _draw_points(axes, panel, series, places, chart.by_shots)
        _draw_axes(axes, places, limits, chart, is_first=number % columns == 0)
    handles = [Line2D([], [], linestyle="", **look(number)) for number in range(len(series))]  # pyright: ignore
    # Matplotlib would leave a name that starts with an underscore out of the legend.
    names = [f" {wrapped(name, 36)}" for name in series]
    figure.legend(handles, names, loc="outside lower center", ncols=legend_columns, handletextpad=0)
    return figure


def _draw_points(
    axes: Axes, panel: Sequence[Point], series: Sequence[str], places: Sequence[str], by_shots: bool
) -> None:
    step = min(0.07 if by_shots else 0.2, 0.7 / len(series))

    def ordered(along: Sequence[float], values: Sequence[float]) -> tuple[Sequence[float], Sequence[float]]:
        return (along, values) if by_shots else (values, along)

    for name, points in grouped(panel, lambda point: point.series).items():
        number = series.index(name)
        points.sort(key=lambda point: places.index(point.place))
        along = [places.index(point.place) + step * (number - (len(series) - 1) / 2) for point in points]
        means, lows, highs = (
            [100 * getattr(point.summary, key) for point in points] for key in ("score", "ci_low", "ci_high")
        )
        colour = look(number)["color"]
        marker = look(number)["marker"]
        (axes.vlines if by_shots else axes.hlines)(along, lows, highs, colors=colour, linewidth=1, alpha=0.75)
        if by_shots:
            axes.plot(along, means, color=colour, linewidth=1.1)
        faces = ["white" if _is_hollow(point.summary) else colour for point in points]
        axes.scatter(*ordered(along, means), 22, marker=marker, facecolors=faces, edgecolors=colour, zorder=3)


def _is_hollow(summary: Summary) -> bool:
    flags = [flag for flag in ("constant", "near-constant") if flag in summary.warnings]
    seeds = sum(summary.seeds_warned[flag] for flag in flags)
    return "cut" in summary.warnings or seeds == summary.seeds


def _draw_axes(
    axes: Axes, places: Sequence[str], limits: tuple[float, float], chart: Chart, is_first: bool
) -> None:
    by_shots = chart.by_shots
    along, values = (axes.xaxis, axes.yaxis) if by_shots else (axes.yaxis, axes.xaxis)
    along.set_ticks(range(len(places)), [wrapped(place, 20) for place in places])
    values.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    values.grid(True)
    if by_shots:
        axes.set(xlim=(-0.5, len(places) - 0.5), ylim=limits, xlabel="Shots asked for")
    else:
        axes.set(ylim=(len(places) - 0.5, -0.5), xlim=limits)
        axes.tick_params(labelleft=is_first)
    if is_first or not by_shots:
        values.set_label_text(f"{chart.metric} (%)")


def shown_width(png: bytes) -> int:
    """The width in CSS pixels at which a figure's text is the size of the page's captions."""
    return int.from_bytes(png[16:20]) * 108 // DPI
