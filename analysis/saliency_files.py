"""What `analyze saliency` writes: tables, the plot by layer, and a heat map of tokens."""

from base64 import b64encode
from collections.abc import Mapping, Sequence
from importlib import resources
from typing import Any

import jinja2
import pyarrow as pa
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ..core.errors import UserError
from ..core.grouping import grouped
from ..reporting.figures.style import figure_files, house_style, look, wrapped
from ..storage.spreadsheet import to_csv
from ..storage.store import to_parquet
from .causal import DemoTokens
from .contribution import PromptFlows, by_layer, demonstration_rows, in_shallow_layers

Rows = Sequence[Mapping[str, Any]]
_HEAT_MAPS_PER_METHOD = 2


def saliency_files(
    measured: Sequence[PromptFlows], shallow: int, baseline: str
) -> tuple[Rows, dict[str, bytes]]:
    """Returns the summary's rows, and the files' contents by name."""
    rows = demonstration_rows(measured)
    if rows.empty:
        raise UserError(
            "No demonstration has a word that its counterfactual changes, and a layer above it to carry the "
            "flow. Raise --prompts, or use another bank or model."
        )
    layers = by_layer(rows)
    summary = in_shallow_layers(rows, shallow, baseline)
    with house_style():
        plots = figure_files(_plot(layers, shallow))
    page = (resources.files(__name__.rpartition(".")[0]) / "heat_map.html.jinja").read_text("utf-8")
    html = jinja2.Template(page, autoescape=True, undefined=jinja2.StrictUndefined).render(
        shallow=shallow, plot=b64encode(plots["png"]).decode(), maps=_heat_maps(measured, shallow)
    )
    return summary, {
        "summary.csv": _csv(summary),
        "layers.csv": _csv(layers),
        "demonstrations.parquet": to_parquet(pa.Table.from_pandas(rows, preserve_index=False)),
        "heat-map.html": html.encode(errors="replace"),
        **{f"layers.{suffix}": content for suffix, content in plots.items()},
    }


def _csv(rows: Rows) -> bytes:
    return to_csv(list(dict.fromkeys(column for row in rows for column in row)), rows)


def _title(keys: Mapping[str, Any]) -> str:
    return f"{keys['model']}, {keys['source']} → {keys['target']}"


def _plot(layers: Rows, shallow: int) -> Figure:
    titles = grouped(layers, _title)
    methods = list(dict.fromkeys(r["method"] for r in layers))
    figure = Figure((6.2, 0.3 + 2.8 * len(titles)), layout="constrained")
    for number, (title, own) in enumerate(titles.items(), 1):
        axes = figure.add_subplot(len(titles), 1, number)
        for series, rows in sorted(grouped(own, lambda row: methods.index(row["method"])).items()):
            name = f" {wrapped(methods[series], 24)}"
            _draw_method(axes, sorted(rows, key=lambda row: row["layer"]), look(series), name)
        deepest = max(row["layer"] for row in own)
        axes.axvspan(0.5, min(shallow, deepest) + 0.5, color="#f1f1f1", zorder=0)
        axes.set(
            xlabel="Layer (shaded: shallow)", ylabel="Causal tokens' share (%)", xlim=(0.5, deepest + 0.5)
        )
        axes.set_ylim(bottom=0)
        axes.set_title(wrapped(title, 70))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1))
    figure.supxlabel(
        "Solid: of the flow into the label, with 95% intervals. Dashed: of the tokens.", fontsize=8
    )
    return figure


def _draw_method(axes: Any, rows: Rows, style: Mapping[str, str], name: str) -> None:
    def percent(column: str) -> list[float]:
        return [float("nan") if row[column] is None else 100 * row[column] for row in rows]

    layers = [row["layer"] for row in rows]
    colour = style["color"]
    axes.plot(layers, percent("contribution"), label=name, markersize=4, linewidth=1.2, **style)
    axes.fill_between(
        layers, percent("contribution_low"), percent("contribution_high"), color=colour, alpha=0.1, lw=0
    )
    axes.plot(layers, percent("token_share"), color=colour, linestyle="--", linewidth=0.9)


def _heat_maps(measured: Sequence[PromptFlows], shallow: int) -> dict[str, list[Any]]:
    """Shades the tokens of each method's first prompts. They are not picked for being striking."""
    by_method = grouped(measured, lambda one: f"{one.keys['method']}: {_title(one.keys)}")
    return {
        title: [
            [_heat(demo, flow[:shallow]) for demo, flow in zip(one.demos, one.flows, strict=True)]
            for one in prompts[:_HEAT_MAPS_PER_METHOD]
        ]
        for title, prompts in by_method.items()
    }


def _heat(demo: DemoTokens, flow: Any) -> dict[str, Any]:
    live = flow[flow.sum(1) > 0]
    shares = (live / live.sum(1, keepdims=True)).sum(0) / max(len(live), 1)
    top = shares.max(initial=0) or 1
    return {
        "label": demo.demo.label,
        "tokens": list(zip(demo.pieces, demo.causal, shares, shares / top, strict=True)),
    }
