"""`prompts`: exactly what was scored."""

import json
import sys
from itertools import chain, islice
from typing import Annotated

import typer

from .options import OutputArgument

Words = Annotated[list[str] | None, typer.Option(help="Only this one; may be repeated.")]
Numbers = Annotated[list[int] | None, typer.Option(help="Only this one; may be repeated.")]


def command(
    directory: OutputArgument,
    model: Words = None,
    source: Words = None,
    target: Words = None,
    method: Words = None,
    shots: Numbers = None,
    seed: Numbers = None,
    overflow: Words = None,
    pool: Words = None,
    example_id: Words = None,
    wrong: Annotated[bool, typer.Option("--wrong", help="Only wrong predictions.")] = False,
    limit: Annotated[int | None, typer.Option(min=0, help="At most this many lines.")] = None,
) -> None:
    """Print each prediction with its exact prompt, as JSON Lines."""
    from ..core.cell import CELL_KEYS
    from ..core.errors import UserError
    from ..core.storage.output import Output

    output = Output(directory)
    cells = output.finished_cells
    if not cells:
        raise UserError(f"{directory} has no predictions yet. Run its job first.")
    filters = (model, source, target, method, shots, seed, overflow, pool)
    for key, wanted in zip(CELL_KEYS, filters, strict=True):
        present = list(dict.fromkeys(getattr(cell, key) for cell in output.finished_cells))
        if unknown := [value for value in wanted or () if value not in present]:
            raise UserError(f"No cell has {key} {unknown[0]}. There are: {', '.join(map(str, present))}.")
        cells = [cell for cell in cells if not wanted or getattr(cell, key) in wanted]
    rows = (
        row
        for row in chain.from_iterable(map(output.prompts, cells))
        if (not example_id or row["example_id"] in example_id)
        and not (wrong and row["prediction"] == row["label"])
    )
    for row in islice(rows, limit):
        sys.stdout.write(json.dumps(row) + "\n")
