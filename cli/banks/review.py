"""`review`: write a page on which to check and correct a bank."""

from typing import Annotated

import typer

from ..options import OutputArgument
from .export import BankOption


def command(
    folder: OutputArgument,
    bank: BankOption = None,
    to: Annotated[
        str | None, typer.Option("--to", "--out", metavar="FILE", help="By default DIR/review.html.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace FILE if it differs.")] = False,
) -> None:
    """Write an offline page on which to accept, reject and correct a bank's edits."""
    from ...core.storage.output import Output
    from ...jobs.export import write_review

    written = write_review(Output(folder), bank, to, force=force)
    typer.echo(f"Wrote {written.rows:,} rows of {written.name} to {written.location}. Open it in a browser.")
