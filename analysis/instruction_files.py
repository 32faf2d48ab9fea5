"""What `analyze instructions` writes: every instruction, each method's accuracy, and a plot."""

from collections.abc import Mapping, Sequence
from operator import itemgetter
from typing import Any

from matplotlib.figure import Figure
from scipy import stats

from ..core.grouping import grouped
from ..reporting.figures.style import figure_files, house_style, look, wrapped
from ..storage.spreadsheet import to_csv

Rows = Sequence[Mapping[str, Any]]
LABELLERS = {"model-labelled": "correct_by_model", "from sheets": "correct_by_sheets"}
_KEYS = ("model", "source", "method")


def summarise(rows: Rows) -> list[dict[str, Any]]:
    summary = []
    for labels, column in LABELLERS.items():
        for key, same in grouped(rows, itemgetter(*_KEYS)).items():
            marks = [row[column] for row in same if row[column] is not None]
            if not marks:
                continue
            low, high = stats.binomtest(sum(marks), len(marks)).proportion_ci(method="wilson")
            summary.append(
                dict(zip(_KEYS, key, strict=True))
                | {
                    "labels": labels,
                    "sets": len(same),
                    "labelled": len(marks),
                    "accuracy": sum(marks) / len(marks),
                }
                | {"ci_low": float(low), "ci_high": float(high)}
                | {"empty": sum(not row["instruction"] for row in same)}
                | {"shortened": sum(row["shortened"] for row in same)}
            )
    return summary


def agreement(rows: Rows) -> dict[str, Any] | None:
    """Measures how well the judge agrees with the sheets, over distinct instructions, with Cohen's kappa."""
    both = {row["instruction"]: tuple(row[column] for column in LABELLERS.values()) for row in rows}
    marks = [pair for pair in both.values() if None not in pair]
    if not marks:
        return None
    share = sum(model == people for model, people in marks) / len(marks)
    first, second = (sum(side) / len(marks) for side in zip(*marks, strict=True))
    chance = first * second + (1 - first) * (1 - second)
    return {
        "instructions": len(marks),
        "share": share,
        "kappa": (share - chance) / (1 - chance) if chance < 1 else None,
    }


def instruction_files(rows: Rows, summary: Rows) -> dict[str, bytes]:
    files = {"instructions.csv": to_csv(list(rows[0]), rows)}
    if summary:
        with house_style():
            files |= {f"accuracy.{suffix}": plot for suffix, plot in figure_files(_plot(summary)).items()}
        files["summary.csv"] = to_csv(list(summary[0]), summary)
    return files


def _plot(summary: Rows) -> Figure:
    panels = grouped(summary, itemgetter("model", "source"))
    methods = list(dict.fromkeys(row["method"] for row in summary))
    kinds = list(dict.fromkeys(row["labels"] for row in summary))
    figure = Figure((5, 0.3 + (1.1 + 0.32 * len(methods)) * len(panels)), layout="constrained")
    handles = {}
    for number, (panel, rows) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(len(panels), 1, number)
        for row in rows:
            series = kinds.index(row["labels"])
            place = methods.index(row["method"]) + 0.25 * (series - (len(kinds) - 1) / 2)
            style = look(series)
            axes.hlines(place, 100 * row["ci_low"], 100 * row["ci_high"], colors=style["color"], linewidth=1)
            handles[row["labels"]] = axes.scatter(100 * row["accuracy"], place, 22, **style)  # pyright: ignore
        axes.set_yticks(range(len(methods)), [wrapped(method, 20) for method in methods])
        axes.set(
            xlim=(-2, 102), ylim=(len(methods) - 0.5, -0.5), xlabel="Right instructions (%), 95% intervals"
        )
        axes.set_title(wrapped(f"{panel[0]}, sets from {panel[1]}", 56))
        axes.xaxis.grid(True)
    figure.legend(list(handles.values()), list(handles), loc="outside lower center", ncols=2)
    return figure
