"""results.csv and summary.csv. Light to import, since every run asks whether they are current."""

from contextlib import suppress
from dataclasses import asdict, fields

from ..core.cell import CELL_KEYS, Cell
from ..core.hashing import digest
from ..core.storage.keys import VERSIONS, versioned
from ..core.storage.output import Output
from ..core.storage.spreadsheet import to_csv
from .statistics.estimates import Numbers, Overall, Summary

_KEPT = "store/results.json"
_METADATA_KEYS = ("job", "cells", "models", "data", "banks", "overlap", "pools", "throughput")


def write_results(output: Output) -> None:
    from .statistics.tabulate import tabulate

    numbers = tabulate(output)
    columns = list(dict.fromkeys(column for row in numbers.rows for column in row))
    columns = [column for column in columns if column != "warnings"] or [*CELL_KEYS, "n", "accuracy"]
    for name, header, rows in (
        ("results.csv", [*columns, "warnings"], numbers.rows),
        ("summary.csv", [field.name for field in fields(Summary)], map(vars, numbers.summaries)),
    ):
        flat = (row | {"warnings": "; ".join(row["warnings"].values())} for row in rows)
        output.folder.write(name, to_csv(header, flat))
    output.folder.write_json(_KEPT, {"inputs": fingerprint(output), **asdict(numbers)})


def load_numbers(output: Output) -> Numbers:
    """As `write_results` kept them, or from the predictions where those have changed since."""
    if kept := _kept(output):
        return kept
    from .statistics.tabulate import tabulate

    return tabulate(output)


def is_current(output: Output) -> bool:
    """Whether the results and the report exist, and are of this job's finished cells."""
    if not all(map(output.folder.exists, ("results.csv", "summary.csv", "report.html"))):
        return False
    return _kept(output) is not None and fingerprint(output).encode() in output.folder.read("report.html")


def fingerprint(output: Output) -> str:
    files = [output.cells[cell]["file"] for cell in output.finished_cells]
    release = output.run.get("versions", {}).get("contrast-icl")
    return digest(
        [output.run.get(key) for key in _METADATA_KEYS], files, release, *versioned(VERSIONS["results"])
    )


def _kept(output: Output) -> Numbers | None:
    with suppress(OSError, ValueError, KeyError, TypeError):
        kept = output.folder.read_json(_KEPT)
        if kept["inputs"] == fingerprint(output):
            summaries = [Summary(**summary) for summary in kept["summaries"]]
            overall, missing = [Overall(**o) for o in kept["overall"]], [Cell(**c) for c in kept["missing"]]
            return Numbers(kept["baseline"], kept["rows"], summaries, overall, missing)
    return None
