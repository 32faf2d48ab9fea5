"""`contrast-icl export`."""

from enum import StrEnum
from typing import Annotated

import typer

from .options import OutputArgument


class Format(StrEnum):
    dataset = "dataset"
    csv = "csv"
    jsonl = "jsonl"


def command(
    folder: OutputArgument,
    bank: Annotated[
        str | None, typer.Option(metavar="NAME", help="The bank, where there are several.")
    ] = None,
    to: Annotated[
        str | None, typer.Option("--to", "--out", metavar="PATH", help="By default DIR/exports/BANK.")
    ] = None,
    form: Annotated[
        Format | None, typer.Option("--format", help="By default from PATH's ending, else `dataset`.")
    ] = None,
    rejected: Annotated[bool, typer.Option("--rejected", help="Also write the rejected rows.")] = False,
    force: Annotated[bool, typer.Option("--force", help="Replace files at PATH that differ.")] = False,
) -> None:
    """Write a bank as a data set with a card, as CSV, or as JSON Lines."""
    from ..core.errors import UserError
    from ..core.storage.folder import Folder
    from ..core.storage.output import Output
    from ..generation.export import choose_bank, export_files, export_table

    output = Output(folder)
    bank = choose_bank(output, bank)
    ending = (to or "").lower().rpartition(".")[2]
    form = form or {"csv": Format.csv, "jsonl": Format.jsonl, "ndjson": Format.jsonl}.get(
        ending, Format.dataset
    )
    default = f"{output.folder.location.rstrip('/')}/exports/{bank}" + f".{form}" * (form != Format.dataset)
    destination = Folder.at(to or default)
    table = export_table(output, bank, rejected)
    files = export_files(output, bank, table, form.value)
    try:
        for name, content in files.items():
            if to and not force and destination.exists(name) and destination.read(name) != content:
                raise UserError(f"{destination.path(name)} exists. Choose another --to, or add --force.")
        for name, content in files.items():
            destination.write(name, content)
    except OSError as error:
        raise UserError(f"Cannot write {destination.location}: {error}. Choose another --to.") from error
    typer.echo(f"Wrote {len(table):,} rows of {bank} to {destination.location}")
