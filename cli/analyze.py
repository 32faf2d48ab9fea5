"""`analyze`: the paper's two analyses."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import typer

from ..core.grouping import grouped
from .options import Address, JobArgument, Local, Out, Overrides, Quiet

app = typer.Typer(
    no_args_is_help=True, rich_markup_mode=None, help="The paper's two analyses (its Figure 3)."
)
Models = Annotated[
    list[str] | None, typer.Option("--model", metavar="NAME", help="One of the job's models. By default all.")
]
_HALVES = {"original": "  originals", "counterfactual": "  edits"}
Shots = Annotated[int, typer.Option(min=1, help="Demonstrations in each prompt.")]


@app.command()
def saliency(
    job: JobArgument,
    out: Out,
    overrides: Overrides = None,
    models: Models = None,
    bank: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Its edits mark the causal tokens. By default the first."),
    ] = None,
    shots: Shots = 4,
    prompts: Annotated[int, typer.Option(min=1, max=1000, help="Prompts per method.")] = 100,
    shallow: Annotated[int, typer.Option(min=1, help="Layers that count as shallow.")] = 5,
    local: Local = False,
    address: Address = None,
    quiet: Quiet = False,
) -> None:
    """How much of the flow into each demonstration's label comes from its causal tokens."""
    from ..jobs.config.jobfile import load_job
    from ..jobs.run.opening import RunOptions
    from ..reporting.formatting import interval, points, signed

    loaded = load_job(job, overrides or ())
    options = RunOptions(out, local, address, quiet, capture=True)
    # After the job file is checked, since this import takes seconds.
    from ..jobs.analyses.saliency import analyze_saliency

    rows = analyze_saliency(
        loaded, options, models=models or (), bank=bank, shots=shots, prompts=prompts, shallow=shallow
    )

    def cells(row: Mapping[str, Any]) -> dict[str, str]:
        gap = interval(row.get("difference_low"), row.get("difference_high"), signed)
        return {
            "method": row["method"] if row["half"] == "all" else _HALVES[row["half"]],
            "prompts": str(row["prompts"]),
            "of flow": points(row["contribution"]),
            "95% interval": interval(row["contribution_low"], row["contribution_high"]),
            "of tokens": points(row["token_share"]),
            "excess vs base": f"{signed(row['difference'])} {gap}" if "difference" in row else "",
        }

    _print(
        [(f"{row['model']}, {row['source']} → {row['target']}", cells(row)) for row in rows],
        [
            f"Causal tokens' share in percent, over the first {shallow} layers. Intervals are over prompts.",
            "Excess is the share of flow less the share of tokens.",
            f"Wrote {out.rstrip('/')}/analyses/saliency",
        ],
    )


@app.command()
def instructions(
    job: JobArgument,
    out: Out,
    overrides: Overrides = None,
    models: Models = None,
    judge: Annotated[
        str | None,
        typer.Option(
            metavar="MODEL", help="A name, or a mapping as under `models`. By default the first model."
        ),
    ] = None,
    labels: Annotated[
        list[str] | None, typer.Option(metavar="FILE", help="A filled sheet. Give one for each person.")
    ] = None,
    shots: Shots = 4,
    sets: Annotated[int, typer.Option(min=1, max=1000, help="Sets of demonstrations per method.")] = 100,
    local: Local = False,
    address: Address = None,
    quiet: Quiet = False,
) -> None:
    """How often a model that sees only the demonstrations can state the task."""
    from ..jobs.config.jobfile import load_job
    from ..jobs.run.opening import RunOptions
    from ..reporting.formatting import interval, points

    loaded = load_job(job, overrides or ())
    options = RunOptions(out, local, address, quiet, capture=True)
    # After the job file is checked, since this import takes seconds.
    from ..jobs.analyses.instructions import analyze_instructions

    found = analyze_instructions(
        loaded, options, models=models or (), judge=judge, shots=shots, sets=sets, labels=labels or ()
    )

    def cells(row: Mapping[str, Any]) -> dict[str, str]:
        return {
            "method": row["method"],
            "labelled": f"{row['labelled']} of {row['sets']}",
            "right (%)": points(row["accuracy"]),
            "95% interval": interval(row["ci_low"], row["ci_high"]),
            "shortened": str(row["shortened"]),
        }

    _print(
        [
            (f"{row['model']}, sets from {row['source']}: {row['labels']}", cells(row))
            for row in found.summary
        ],
        _instruction_notes(found.metadata, out.rstrip("/")),
    )


def _instruction_notes(metadata: Mapping[str, Any], out: str) -> list[str]:
    is_withheld = metadata["verdicts_withheld"]
    notes = [
        f"The judge is {metadata['judge']}." if is_withheld else f"Model-labelled by {metadata['judge']}."
    ]
    if check := metadata["judge_check"]:
        notes.append(f"It agrees with {check['agreed']} of the paper's {check['cases']} marked examples.")
        if is_withheld:
            notes.append("So its verdicts are left out. Name a stronger model, or this one, with --judge.")
        elif check["agreed"] < check["cases"]:
            notes.append("Do not rely on its labels: use a stronger --judge.")
    notes += [f"Read {count} marks from {file}." for file, count in metadata["sheets_read"].items()]
    if agreed := metadata["agreement"]:
        kappa = "" if agreed["kappa"] is None else f" (kappa {agreed['kappa']:.2f})"
        notes.append(
            f"The judge matches the sheets on {agreed['share']:.0%} of {agreed['instructions']}{kappa}."
        )
    notes.append(f"For people's labels, fill in {out}/{metadata['sheet']} and run this again.")
    return [*notes, f"Wrote {out}/analyses/instructions"]


def _print(rows: Sequence[tuple[str, Mapping[str, str]]], notes: Sequence[str]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    from ..reporting.formatting import printable

    console = Console()
    for title, same in grouped(rows, lambda row: row[0]).items():
        first, *rest = same[0][1]
        columns = [Column(first, overflow="fold"), *(Column(name, justify="right") for name in rest)]
        table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
        for _, cells in same:
            table.add_row(*(Text(printable(cell)) for cell in cells.values()))
        console.print(Text(printable(title), "bold"), table, "", sep="\n")
    for note in notes:
        console.print(Text(printable(note)), soft_wrap=True)
