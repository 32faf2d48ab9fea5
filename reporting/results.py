"""Writes results.csv and summary.csv. Light to import, since every run asks whether they are current."""

import json
import zlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict

from pydantic import TypeAdapter

from ..core.cell import CELL_KEYS, Cell
from ..core.hashing import digest
from ..core.storage.keys import VERSIONS, versioned
from ..core.storage.spreadsheet import to_csv
from ..outputs.output import CHECKSUMS, Output
from .statistics.estimates import SUMMARY_KEYS, Answer, Numbers, Overall, Sensitivity, Spread, Summary

_STORED = "store/results.json"
_NO_COLUMNS = ("seeds_warned", "few_seeds", "in_distribution")
_METADATA_KEYS = ("job", "cells", "models", "data", "banks", "overlap", "pools", "weak_picks", "throughput")


def write_results(output: Output) -> None:
    """Writes the two CSV files, and stores the numbers for the report and the terminal."""
    from .statistics.tabulate import tabulate

    numbers = tabulate(output)
    columns = list(dict.fromkeys(column for row in numbers.rows for column in row))
    columns = [column for column in columns if column != "warnings"] or [*CELL_KEYS, "n", "accuracy"]
    summary_columns = [column for column in Summary.columns(SUMMARY_KEYS) if column not in _NO_COLUMNS]
    files = {}
    for name, header, rows in (
        ("results.csv", [*columns, "warnings"], numbers.rows),
        ("summary.csv", summary_columns, map(Summary.as_row, numbers.summaries)),
    ):
        flat = (row | {"warnings": "; ".join(row["warnings"].values())} for row in rows)
        files[name] = to_csv(header, flat)
    stored = {
        "baseline": numbers.baseline,
        "rows": numbers.rows,
        "summaries": [summary.as_row() for summary in numbers.summaries],
        "overall": [overall.as_row() for overall in numbers.overall],
        "missing": [cell.as_dict() for cell in numbers.missing],
        "answers": [asdict(answer) for answer in numbers.answers],
        "spreads": [asdict(spread) for spread in numbers.spreads],
        "sensitivities": [asdict(one) for one in numbers.sensitivities],
    }
    files[_STORED] = json.dumps(stored, indent=1).encode()
    publish(output, "results", files)


def publish(output: Output, group: str, files: Mapping[str, bytes]) -> None:
    """Writes a group of files and then their checksums, by which a later run finds one that is damaged."""
    for name, content in files.items():
        output.folder.write(name, content)
    checksums = {name: zlib.crc32(content) for name, content in files.items()}
    output.folder.write_json(CHECKSUMS.format(group), {"inputs": fingerprint(output), "files": checksums})


def load_numbers(output: Output) -> Numbers:
    """Reads the stored numbers, or computes them again if the output has changed since."""
    if stored := _load_stored(output):
        return stored
    from .statistics.tabulate import tabulate

    return tabulate(output)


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
    """A hash of everything that the results depend on."""
    files = [output.cells[cell]["file"] for cell in output.finished_cells]
    release = output.run.get("versions", {}).get("contrast-icl")
    metadata = [output.run.get(key) for key in _METADATA_KEYS]
    return digest(metadata, files, release, *versioned(VERSIONS["results"]))


def _load_stored(output: Output) -> Numbers | None:
    """The stored numbers, or None if they are absent, damaged or out of date."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        stored = output.folder.read_json(_STORED)
        if _is_intact(output, "results"):
            return Numbers(
                stored["baseline"],
                [Cell.from_dict(row).as_dict() | row for row in stored["rows"]],
                [Summary.from_row(row) for row in stored["summaries"]],
                [Overall.from_row(row) for row in stored["overall"]],
                [Cell.from_dict(row) for row in stored["missing"]],
                TypeAdapter(list[Answer]).validate_python(stored["answers"]),
                [Spread(**spread) for spread in stored["spreads"]],
                TypeAdapter(list[Sensitivity]).validate_python(stored["sensitivities"]),
            )
    return None
