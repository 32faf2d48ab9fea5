"""`verify`: stored scores against a plain forward pass."""

import json
from collections.abc import Iterator
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from ..options import OutputArgument

if TYPE_CHECKING:
    from ...jobs.checks.verify import Verification


def command(
    directory: OutputArgument,
    sample: Annotated[int, typer.Option(min=1, help="Predictions to score again, per model.")] = 32,
    model: Annotated[list[str] | None, typer.Option(help="Only this model; may be repeated.")] = None,
    seed: Annotated[int, typer.Option(help="Of the sample.")] = 0,
    tolerance: Annotated[
        float | None,
        typer.Option(min=0, help="Exit 1 above this difference. By default it is measured."),
    ] = None,
    weights: Annotated[
        str | None, typer.Option(help="The hub id or folder to compare with, for a served model.")
    ] = None,
    dtype: Annotated[
        Literal["float32", "bfloat16", "float16"], typer.Option(help="Of the plain pass.")
    ] = "float32",
    device: Annotated[
        Literal["cpu", "cuda"] | None, typer.Option(help="By default a GPU, where there is one.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print a line of JSON per model.")] = False,
) -> None:
    """Score a sample again by a plain transformers forward pass, and compare."""
    from ...core.errors import UserError
    from ...jobs.checks.verify import VerifyOptions, verify
    from ...outputs.output import Output

    results = []
    options = VerifyOptions(sample, seed, dtype, device, tolerance, weights)
    for result in verify(Output(directory), model or (), options):
        results.append(result)
        record = asdict(result) | {"passed": result.passed if result.rows else None}
        typer.echo(json.dumps(record) if as_json else "\n".join(_lines(result)))
    if not any(result.rows for result in results):
        reasons = dict.fromkeys(reason for result in results for reason in result.skipped)
        raise UserError(f"Nothing could be verified: {'; '.join(reasons)}.")
    if not all(result.passed for result in results):
        raise typer.Exit(1)


def _lines(result: "Verification") -> Iterator[str]:
    yield f"{result.model} ({result.engine}, {result.dtype}): {result.rows} predictions scored again"
    if result.largest_at:
        judged = ""
        if result.tolerance is not None:
            judged = f", {'within' if result.passed else 'OVER'} the tolerance of {result.tolerance:g}"
        yield f"  largest difference in log-probability: {result.largest_difference:.2g}{judged}"
        yield f"    at {_place(result.largest_at)}"
        yield f"  changed predictions: {len(result.changed)}"
    for row in result.changed:
        yield f"    {_place(row)}: {row['prediction']!r} became {row['plain_prediction']!r}"
    for reason, count in result.skipped.items():
        yield f"  skipped {count}, since {reason}"


def _place(row: dict[str, Any]) -> str:
    cell = f"{row['source']} to {row['target']}, {row['method']}, {row['shots']} shots, seed {row['seed']}"
    return f"{row['example_id']} ({cell})"
