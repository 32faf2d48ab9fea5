"""Writes results.csv and summary.csv. Light to import, since every run asks whether they are current."""

import json
import re
import zlib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import asdict, fields
from functools import lru_cache
from typing import Any

from pydantic import TypeAdapter

from ..core.cell import CELL_KEYS
from ..core.hashing import digest
from ..outputs.output import CHECKSUMS, Output
from ..storage.folder import Folder
from ..storage.keys import VERSIONS, versioned
from ..storage.spreadsheet import to_csv
from ..tasks.calibrations import CALIBRATIONS
from ..tasks.metrics import METRICS
from .section import SECTIONS, Section, sections_of
from .statistics.estimates import SUMMARY_KEYS, Numbers, Summary

_STORED = "store/results.json"
_NO_COLUMNS = ("axes", "seeds_warned", "few_seeds", "in_distribution")
_METADATA_KEYS = ("job", "cells", "models", "data", "banks", "overlap", "pools", "weak_picks", "throughput")


def write_results(output: Output) -> None:
    """Writes the CSV files, and stores the numbers for the report and the terminal."""
    numbers, sections = analyse(output)
    sheets = {name: rows for one in sections.values() for name, rows in one.sheets().items()}
    columns = [column for column in _columns(numbers.rows) if column != "warnings"]
    summary_columns = [field.name for field in fields(Summary) if field.name not in _NO_COLUMNS]
    summaries = [summary.axes | vars(summary) for summary in numbers.summaries]
    files = {name: to_csv(_columns(rows), rows) for name, rows in sheets.items() if rows}
    for name, header, rows in (
        ("results.csv", [*(columns or [*CELL_KEYS, "n", "accuracy"]), "warnings"], numbers.rows),
        ("summary.csv", [*SUMMARY_KEYS, *summary_columns], summaries),
    ):
        files[name] = to_csv(
            header, (row | {"warnings": "; ".join(row["warnings"].values())} for row in rows)
        )
    for stale in written_sheets(output.folder) - files.keys():
        output.folder.remove(stale)
    publish(output, "results", files | {_STORED: json.dumps(asdict(numbers), indent=1).encode()})


def written_sheets(folder: Folder) -> set[str]:
    """The CSV files that were last written, the sections' own among them."""
    return {name for name in _written(folder, "results") if re.fullmatch(r"[\w-]+\.csv", name)}


def written_report_files(folder: Folder) -> set[str]:
    """The files under report/ that the last report wrote. Any other there is the user's."""
    return _written(folder, "report").intersection(folder.files("report", recursive=True))


def _written(folder: Folder, group: str) -> set[str]:
    with suppress(OSError, ValueError, KeyError, TypeError):
        return set(folder.read_json(CHECKSUMS.format(group))["files"])
    return set()


@lru_cache(maxsize=1)  # The report is written straight after the results.
def analyse(output: Output) -> tuple[Numbers, dict[str, Section]]:
    """Computes the statistics, with what the sections add to them."""
    from .statistics.scoring import score_cells
    from .statistics.tabulate import tabulate

    cells = score_cells(output, output.finished_cells, output.task.ranked_by)
    numbers = tabulate(output, cells)
    sections = sections_of(output, numbers, cells)
    for section in sections.values():
        for row, cell in zip(numbers.rows, cells, strict=True):
            row |= section.columns(cell)
        if section.is_printed:
            numbers.remarks.extend(headline for headline, _ in section.findings())
        if numbers.answers and (weak_spot := section.weak_spot(numbers.answers[0].best)):
            numbers.weak_spots.append(weak_spot)
    return numbers, sections


def _columns(rows: Iterable[Mapping[str, Any]]) -> list[str]:
    return list(dict.fromkeys(column for row in rows for column in row))


def publish(output: Output, group: str, files: Mapping[str, bytes]) -> None:
    """Writes a group of files and then their checksums, by which a later run finds one that is damaged."""
    for name, content in files.items():
        output.folder.write(name, content)
    checksums = {name: zlib.crc32(content) for name, content in files.items()}
    output.folder.write_json(CHECKSUMS.format(group), {"inputs": fingerprint(output), "files": checksums})


def load_numbers(output: Output) -> Numbers:
    """Reads the stored numbers, or computes them again if the output has changed since."""
    if _is_intact(output, "results"):
        with suppress(OSError, ValueError):
            return TypeAdapter(Numbers).validate_python(output.folder.read_json(_STORED))
    return analyse(output)[0]


def is_current(output: Output) -> bool:
    """Whether the results and the report are intact, and of this job's finished cells."""
    return _is_intact(output, "results") and _is_intact(output, "report")


def _is_intact(output: Output, group: str) -> bool:
    """Whether a group's files were made from today's inputs, and are as they were written."""
    with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
        written = output.folder.read_json(CHECKSUMS.format(group))
        return written["inputs"] == fingerprint(output) and all(
            zlib.crc32(output.folder.read(name)) == checksum for name, checksum in written["files"].items()
        )
    return False


def fingerprint(output: Output) -> str:
    """A hash of everything that the results depend on. `data` has the hash of each target's pairs."""
    files = [output.cells[cell]["file"] for cell in output.finished_cells]
    release = output.run["versions"].get("contrast-icl")
    metadata = [output.run.get(key) for key in _METADATA_KEYS]
    metadata += output.run.get("spending", ())
    parts = (CELL_KEYS, list(METRICS), list(CALIBRATIONS), SECTIONS)
    return digest(metadata, files, release, parts, *versioned(VERSIONS["results"]))
