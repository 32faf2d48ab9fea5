"""`contrast-icl prompts`: prints exactly what was scored."""

import json
import sys
from itertools import islice
from typing import Annotated, Any, Literal

import typer

from .options import FILTER_HELP, OutputArgument, with_axis_filters


@with_axis_filters
def command(
    directory: OutputArgument,
    *,
    example_id: Annotated[list[str] | None, typer.Option(help=FILTER_HELP)] = None,
    wrong: Annotated[bool, typer.Option("--wrong", help="Only wrong predictions.")] = False,
    limit: Annotated[int | None, typer.Option(min=0, help="At most this many predictions.")] = None,
    form: Annotated[
        Literal["jsonl", "text"], typer.Option("--format", help="JSON Lines, or text for people to read.")
    ] = "jsonl",
    **filters: list[Any] | None,
) -> None:
    """Print each prediction with its exact prompt and its scores."""
    from ..core.errors import UserError
    from ..outputs.output import Output
    from ..reporting.prompt_view import readable

    output = Output(directory)
    cells = output.finished_cells
    if not cells:
        raise UserError(f"{directory} has no predictions yet. Run its job first.")
    for key, wanted in filters.items():
        present = list(dict.fromkeys(getattr(cell, key) for cell in output.finished_cells))
        if unknown := [value for value in wanted or () if value not in present]:
            raise UserError(f"No cell has {key} {unknown[0]}. There are: {', '.join(map(str, present))}.")
        cells = [cell for cell in cells if not wanted or getattr(cell, key) in wanted]
    rows = (
        cell.as_dict() | row
        for cell in cells
        for row in output.prompts(cell, example_id or None)
        if not (wrong and output.task.kind.is_right(row))
    )
    for row in islice(rows, limit):
        sys.stdout.write(readable(row, output.task.kind) if form == "text" else json.dumps(row) + "\n")
