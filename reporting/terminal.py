"""Prints the results in the terminal."""

from collections.abc import Mapping, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from ..core.formatting import counted, percent
from ..core.grouping import grouped
from ..outputs.output import Output
from ..tasks.metrics import METRICS
from .answer_text import bias_note, caveat, comparisons, headline, setting
from .flags import MEANINGS
from .formatting import (
    NONE,
    SIGNIFICANT,
    describe_key,
    flag_name,
    missing_cells,
    points,
    printable,
    signed,
    spread,
)
from .results import load_numbers
from .statistics.estimates import ALPHA, PANEL_KEYS, Answer, Numbers, Summary

_MISSING_LINES = 10


def print_summary(output: Output, console: Console) -> None:
    """Prints a table for each panel, notes, warnings and missing cells; and last, in view, the answer."""
    numbers = load_numbers(output)
    if description := output.run["job"].get("description"):
        console.print(Text(printable(description), "italic"), soft_wrap=True)
    calibration = output.task.kind.shown_calibration
    calibrated = {summary.key(): summary.score for summary in numbers.under(calibration or "")}
    for key, panel in grouped(numbers.under("none"), lambda summary: summary.key(PANEL_KEYS)).items():
        title = f"{describe_key(PANEL_KEYS, key)} ({counted(panel[0].n, 'example')})"
        console.print(Text(f"\n{printable(title)}", "bold"), soft_wrap=True)
        console.print(_table(sorted(panel, key=lambda summary: summary.shots), calibration, calibrated))
    if note := output.task.kind.note:
        console.print(Text(f"\n{note}", "dim"), soft_wrap=True)
    remarks = [(line, "") for line in ("", *numbers.remarks) if numbers.remarks]
    for line, style in (*_notes(numbers), *remarks, *_answer_lines(numbers.answers)):
        console.print(Text(printable(line), style), soft_wrap=True)


def _table(
    panel: Sequence[Summary], calibration: str | None, calibrated: Mapping[tuple[Any, ...], float]
) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, 0))
    table.add_column("method", overflow="fold")
    for name in (
        "shots\nused",
        "over-\nflow",
        METRICS[panel[0].metric].title.replace(" ", "\n") + "\n± sd",
        "95%\ninterval",
        *([f"{calibration}\ncalib."] if calibration else []),
        "vs\nbase",
    ):
        table.add_column(name, justify="right", no_wrap=True)
    table.add_column("warnings", overflow="fold", style="yellow")
    for summary in panel:
        cells = (
            summary.method,
            f"{summary.shots_used:.1f}/{summary.shots}",
            percent(summary.overflow_share),
            f"{points(summary.score, 2)} {'det.' if summary.deterministic else spread(summary):>5}",
            "few seeds" if summary.few_seeds else f"{points(summary.ci_low)}{NONE}{points(summary.ci_high)}",
            *([points(calibrated.get(summary.key()))] if calibration else []),
            signed(summary.difference) + (SIGNIFICANT if summary.is_significant else " "),
            ", ".join(flag_name(flag, summary.partly) for flag in summary.warnings),
        )
        table.add_row(*(Text(printable(cell)) for cell in cells))
    return table


def _answer_lines(answers: Sequence[Answer]) -> list[tuple[str, str]]:
    """The main answer in full, and the headline of each other one."""
    if not answers:
        return []
    main, *others = answers
    lines = [("", ""), (headline(main), "bold"), (f"  {setting(main)}", "")]
    lines += [(f"  {one.title}: {one.value}. {one.detail}", "") for one in comparisons(main)]
    lines += [(f"  {note}", "") for note in (bias_note(main), caveat(main)) if note]
    if main.best.flags:
        lines.append((f"  The best has warnings: {', '.join(main.best.flags)}.", "yellow"))
    return lines + [(headline(other), "") for other in others]


def _notes(numbers: Numbers) -> list[tuple[str, str]]:
    """The lines under the tables, each with its style."""
    plain = numbers.under("none")
    notes = []
    if plain:
        notes += [("", ""), ("Percent, as means over seeds. Intervals cover examples and seeds.", "dim")]
    if any(summary.difference is not None for summary in plain):
        notes.append(
            (f"vs base: points above {numbers.baseline}; {SIGNIFICANT} Holm-corrected p < {ALPHA}.", "dim")
        )
    if any(summary.deterministic for summary in plain):
        notes.append(("det.: deterministic, so scored once; it has no spread over seeds.", "dim"))
    if any(summary.few_seeds for summary in plain):
        notes.append(("few seeds: they are too few, and too far apart, for an interval. Add seeds.", "dim"))
    flags = {flag for summary in plain for flag in summary.warnings}
    notes += [(f"{flag}: {meaning}", "yellow") for flag, meaning in MEANINGS.items() if flag in flags]
    if numbers.missing:
        total = len(numbers.missing) + len(numbers.rows)
        lines = missing_cells(numbers.missing)
        notes.append(
            (f"Missing: {len(numbers.missing)} of {total} cells. Run the job again to finish.", "red")
        )
        notes += [(f"  {line}", "") for line in lines[:_MISSING_LINES]]
        if len(lines) > _MISSING_LINES:
            notes.append((f"  and {len(lines) - _MISSING_LINES} more, named in report.html", ""))
    return notes
