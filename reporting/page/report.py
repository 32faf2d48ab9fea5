"""Writes report.html, and its tables and figures as separate files under report/."""

import hashlib
from base64 import b64encode
from collections.abc import Mapping, Sequence
from functools import partial
from importlib import resources
from itertools import accumulate
from typing import Any

import jinja2

from ...outputs.output import Output
from .. import answer_text
from ..combined import Combined
from ..figures.charts import Chart, charts
from ..flags import MEANINGS
from ..formatting import SIGNIFICANT, describe, flag_name, leaning, missing_cells, points
from ..markup import Table, to_latex, to_markdown
from ..outputs import output_notes, output_tables
from ..paper_results import PaperResults
from ..prompt_view import endings
from ..results import load_numbers, publish
from ..sections import provenance
from ..sections.accuracy import accuracy_tables, comparison_tables, diagnostic_tables
from ..sections.answer import ranking_tables, target_tables
from ..sections.banks import bank_tables
from ..sections.confusion import confusion_tables
from ..sections.findings import findings
from ..sections.overall import overall_tables
from ..sections.predictions import browser_data
from ..sections.prompts import bank_sample, sample_prompts
from ..sections.sensitivity import sensitivity_tables
from ..statistics.estimates import ALPHA, CALIBRATIONS, Numbers
from .ranking_figure import ranking_figure

_PAGE_BYTES = 9_000_000
"""The browser's predictions get what the rest leaves of this, and at least `_BROWSER_BYTES`."""
_BROWSER_BYTES = 1_000_000
_FIGURE_BYTES = 3_000_000
"""Further figures are only in report/figures/."""


def write_report(output: Output) -> None:
    numbers = load_numbers(output)
    tables = {name: found for name, found in _tables(output, numbers).items() if found}
    files = {}
    for name, found in tables.items():
        files[f"report/tables/{name}.md"] = to_markdown(found).encode(errors="replace")
        files[f"report/tables/{name}.tex"] = to_latex(found, name).encode()
    figures = [_figure(chart, files) for chart in charts(numbers.under("none"), numbers.under("batch"))]
    files["report.html"] = _page(output, numbers, tables, figures).encode(errors="replace")
    publish(output, "report", files)
    for folder in ("report/tables", "report/figures"):
        for stale in set(output.folder.files(folder)) - files.keys():
            output.folder.remove(stale)


def _tables(output: Output, numbers: Numbers) -> dict[str, list[Table]]:
    """The report's tables, by the name of their file."""
    paper = PaperResults(output.run["job"])
    tables = {
        "ranking": ranking_tables(numbers.answers),
        "targets": target_tables(numbers.answers),
        "outputs": output_tables(output) if isinstance(output, Combined) else [],
        "methods": overall_tables(numbers),
    }
    for calibration in CALIBRATIONS:
        suffix = "" if calibration == "none" else f"-{calibration}"
        tables[f"accuracy{suffix}"] = accuracy_tables(list(output.cells), numbers, calibration, paper)
        tables[f"comparisons{suffix}"] = comparison_tables(numbers, calibration)
        tables[f"sensitivity{suffix}"] = sensitivity_tables(numbers, calibration)
    return tables | {
        "diagnostics": diagnostic_tables(numbers, output.task.labels),
        "confusion": confusion_tables(output, numbers.answers),
        "banks": bank_tables(output),
    }


def _figure(chart: Chart, files: dict[str, bytes]) -> dict[str, Any]:
    """Draws a chart, adds its files to `files`, and returns what the page shows of it."""
    from ..figures.draw import CAPTION, render, shown_width

    rendered = render(chart)
    files |= {f"report/figures/{chart.name}.{suffix}": content for suffix, content in rendered.items()}
    png = rendered["png"]
    return {
        "title": chart.title,
        "caption": CAPTION,
        "png": b64encode(png).decode(),
        "width": shown_width(png),
    }


def _page(
    output: Output,
    numbers: Numbers,
    tables: Mapping[str, Sequence[Table]],
    figures: Sequence[Mapping[str, Any]],
) -> str:
    own = resources.files(__name__.rpartition(".")[0])
    templates = jinja2.Environment(
        loader=jinja2.FunctionLoader(lambda name: (own / name).read_text("utf-8")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"points": points, "leaning": leaning}
    script = (own / "predictions.js").read_text("utf-8")
    parts = output.parts if isinstance(output, Combined) else {"": output}
    answer = numbers.answers[0] if numbers.answers else None
    warned = [summary for summary in numbers.under("none") if summary.warnings]
    sizes = accumulate(len(figure["png"]) for figure in figures)
    embedded = [figure for figure, size in zip(figures, sizes, strict=True) if size <= _FIGURE_BYTES]
    render = partial(
        templates.get_template("report.html.jinja").render,
        style=(own / "report.css").read_text("utf-8"),
        task=output.task,
        description=output.run["job"].get("description"),
        scope=provenance.scope(output),
        unfinished=f"{len(numbers.missing)} of {len(output.cells)} cells" if numbers.missing else "",
        answer=answer,
        ranking=answer and ranking_figure(answer),
        output_notes=output_notes(output, numbers.answers) if isinstance(output, Combined) else [],
        findings=list(findings(numbers)),
        tables=tables,
        figures=embedded,
        more_figures=len(figures) - len(embedded),
        warnings={
            flag: (meaning, found)
            for flag, meaning in MEANINGS.items()
            if (found := [(describe(one.axes), one.warnings[flag]) for one in warned if flag in one.warnings])
        },
        missing=missing_cells(numbers.missing),
        banks=[bank_sample(output, name) for name in output.banks],
        prompts=sample_prompts(output),
        script=script,
        script_hash=b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        runs={
            name: (provenance.tables(part.run), provenance.job_text(part.run)) for name, part in parts.items()
        },
        describe=describe,
        endings=endings,
        flag_name=flag_name,
        words=answer_text,
        significant=SIGNIFICANT,
        alpha=ALPHA,
    )
    page = render(browser=None)
    if not output.finished_cells:
        return page
    room = max(_PAGE_BYTES - len(page.encode(errors="replace")), _BROWSER_BYTES)
    return render(browser=browser_data(output, answer, room))
