"""Writes one of an output's banks to a folder or a file."""

from dataclasses import dataclass

from ..core.errors import UserError
from ..core.storage.folder import Folder
from ..core.storage.output import Output
from ..generation.export import Format, choose_bank, export_files, export_table

_FORMAT_OF_ENDING: dict[str, Format] = {"csv": "csv", "jsonl": "jsonl", "ndjson": "jsonl"}


@dataclass(frozen=True)
class ExportedBank:
    name: str
    rows: int
    location: str


def export_bank(
    output: Output, bank: str | None, to: str | None, form: Format | None, *, rejected: bool, force: bool
) -> ExportedBank:
    """Writes the bank to `to`, by default under exports/. A differing file at `to` needs `force`."""
    bank = choose_bank(output, bank)
    form = form or _FORMAT_OF_ENDING.get((to or "").lower().rpartition(".")[2], "dataset")
    name = bank if form == "dataset" else f"{bank}.{form}"
    destination = Folder.at(to or f"{output.folder.location.rstrip('/')}/exports/{name}")
    table = export_table(output, bank, rejected)
    files = export_files(output, bank, table, form)
    try:
        for file, content in files.items():
            if to and not force and destination.exists(file) and destination.read(file) != content:
                raise UserError(f"{destination.path(file)} exists. Choose another --to, or add --force.")
        for file, content in files.items():
            destination.write(file, content)
    except OSError as error:
        raise UserError(f"Cannot write {destination.location}: {error}. Choose another --to.") from error
    return ExportedBank(bank, len(table), destination.location)
