"""Writes one of an output's banks to a folder, a file or a page for review."""

from collections.abc import Mapping
from dataclasses import dataclass

from ..core.errors import UserError
from ..core.storage.folder import Folder
from ..core.storage.output import Output
from ..generation.correcting.review import review_page
from ..generation.export import Format, choose_bank, export_files, export_table

_FORMAT_OF_ENDING: dict[str, Format] = {"csv": "csv", "jsonl": "jsonl", "ndjson": "jsonl"}
_NOT_WRITTEN = (".xlsx", ".xls", ".ods", ".tsv", ".json")
"""Whoever gives one of these endings expects a file, and would get a folder of that name."""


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
    if not form and to and to.lower().endswith(_NOT_WRITTEN):
        raise UserError(
            f"Cannot export to {to}. End the name in .csv, which spreadsheets open, or in .jsonl. "
            "A name with no ending gives a data set's folder."
        )
    form = form or _FORMAT_OF_ENDING.get((to or "").lower().rpartition(".")[2], "dataset")
    name = bank if form == "dataset" else f"{bank}.{form}"
    destination = Folder.at(to or f"{output.folder.location.rstrip('/')}/exports/{name}")
    table = export_table(output, bank, rejected)
    _write(destination, export_files(output, bank, table, form), replace=force or not to)
    return ExportedBank(bank, len(table), destination.location)


def write_review(output: Output, bank: str | None, to: str | None, *, force: bool) -> ExportedBank:
    """Writes the bank's review page as `export_bank` writes a file, by default to review.html."""
    bank = choose_bank(output, bank)
    destination = Folder.at(to or f"{output.folder.location.rstrip('/')}/review.html")
    page, rows = review_page(output, bank)
    _write(destination, {"": page.encode()}, replace=force or not to)
    return ExportedBank(bank, rows, destination.location)


def _write(destination: Folder, files: Mapping[str, bytes], replace: bool) -> None:
    try:
        for file, content in files.items():
            if not replace and destination.exists(file) and destination.read(file) != content:
                raise UserError(f"{destination.path(file)} exists. Choose another --to, or add --force.")
        for file, content in files.items():
            destination.write(file, content)
    except OSError as error:
        raise UserError(f"Cannot write {destination.location}: {error}. Choose another --to.") from error
