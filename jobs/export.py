"""Writes one of an output's banks to a folder, a file or a page for review."""

import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import count

from ..core.errors import UserError
from ..core.storage.folder import Folder
from ..core.storage.output import CHECKSUMS, Output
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
    kept: str | None = None
    """Where the export that this one replaced was saved, if someone may have changed it."""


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
    table = export_table(output, bank, rejected)
    files = export_files(output, bank, table, form)
    if to:
        destination = Folder.at(to)
        _write(destination, files, replace=force)
        return ExportedBank(bank, len(table), destination.location)
    ending = "" if form == "dataset" else f".{form}"
    destination = _under_exports(output, bank + ending)
    record = CHECKSUMS.format(f"export-{bank}{ending}")
    with _writing(destination):
        is_changed = not force and _holds_changes(destination, files, _recorded(output, record))
        kept = _keep(output, bank, ending, files) if is_changed else None
        _write(destination, files, replace=True)
        output.folder.write_json(record, {file: zlib.crc32(content) for file, content in files.items()})
    return ExportedBank(bank, len(table), destination.location, kept)


def write_review(output: Output, bank: str | None, to: str | None, *, force: bool) -> ExportedBank:
    """Writes the bank's review page as `export_bank` writes a file, by default to review.html."""
    bank = choose_bank(output, bank)
    destination = Folder.at(to or f"{output.folder.location.rstrip('/')}/review.html")
    page, rows = review_page(output, bank)
    _write(destination, {"": page.encode()}, replace=force or not to)
    return ExportedBank(bank, rows, destination.location)


def _under_exports(output: Output, name: str) -> Folder:
    return Folder.at(f"{output.folder.location.rstrip('/')}/exports/{name}")


def _recorded(output: Output, record: str) -> Mapping[str, int]:
    """Reads the checksums of the last export. The first release wrote none."""
    with suppress(FileNotFoundError, ValueError):
        return output.folder.read_json(record)
    return {}


def _holds_changes(destination: Folder, files: Mapping[str, bytes], recorded: Mapping[str, int]) -> bool:
    """Whether one of the files that would be replaced is neither the last export's nor this one's."""
    return any(
        zlib.crc32(destination.read(file)) not in (recorded.get(file), zlib.crc32(content))
        for file, content in files.items()
        if destination.exists(file)
    )


def _keep(output: Output, bank: str, ending: str, files: Mapping[str, bytes]) -> str:
    """Copies an export to a free name beside it. To refuse would stop a script that exports twice."""
    old = _under_exports(output, bank + ending)
    copies = (_under_exports(output, f"{bank}.kept-{number}{ending}") for number in count(1))
    copy = next(copy for copy in copies if not any(map(copy.exists, files)))
    for file in filter(old.exists, files):
        copy.write(file, old.read(file))
    return copy.location


def _write(destination: Folder, files: Mapping[str, bytes], replace: bool) -> None:
    with _writing(destination):
        for file, content in files.items():
            if not replace and destination.exists(file) and destination.read(file) != content:
                raise UserError(f"{destination.path(file)} exists. Choose another --to, or add --force.")
        for file, content in files.items():
            destination.write(file, content)


@contextmanager
def _writing(destination: Folder) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError(f"Cannot write {destination.location}: {error}. Choose another --to.") from error
