"""Tables of what was run, from run.json."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import yaml

from ...core.formatting import counted, percent
from ...outputs.output import Output
from ..formatting import NONE
from ..markup import Entry, Table

_URL_LOGIN = re.compile(r"(?<=://)[^/@\s]+@")


def scope(output: Output) -> str:
    """One line that counts the models, methods, seeds, cells and predictions."""
    finished = output.finished_cells
    counts = [
        counted(len({getattr(cell, key) for cell in output.cells}), key)
        for key in ("model", "method", "seed")
    ]
    predictions = sum(output.cells[cell]["n"] for cell in finished)
    return " · ".join([*counts, counted(len(finished), "cell"), counted(predictions, "prediction")])


def tables(run: Mapping[str, Any]) -> list[Table]:
    data = {
        f"{name} ({role[:-1]})": metadata
        for role, sets in run.get("data", {}).items()
        for name, metadata in sets.items()
    }
    credits = dict.fromkeys(metadata["credit"] for metadata in data.values() if metadata.get("credit"))
    costs = ("seconds", "rows_computed", "rows_reused", "tokens_submitted", "tokens_computed")
    versions = ", ".join(f"{name} {version}" for name, version in run.get("versions", {}).items())
    found = [
        _table("Models", run.get("models", {}), ("engine", "revision", "dtype", "window", "gpus"), ""),
        _table("Data", data, ("split", "rows", "hash"), " ".join(credits)),
        _table("Stages of the run that wrote this", run.get("stages", {}), costs, versions),
        _throughput(run.get("throughput", ())),
    ]
    return [table for table in found if table.blocks[0]]


def job_text(run: Mapping[str, Any]) -> str:
    """The job as YAML, without empty keys. Logins are removed from addresses, since reports are shared."""
    return _URL_LOGIN.sub("", yaml.safe_dump(_without_empty(run["job"]), sort_keys=False, allow_unicode=True))


def _throughput(measured: Sequence[Mapping[str, Any]]) -> Table:
    rows = [
        (
            entry["model"],
            entry["stage"],
            _shown(entry["replicas"]),
            _shown(entry["tokens"] or None),
            f"{entry['seconds']:,.1f}",
            _rate(entry["tokens_per_second"]),
            percent(entry["busy_share"]),
        )
        for entry in measured
    ]
    caption = (
        "From the last run in which each model computed. Tokens are those computed and generated. Seconds "
        "are summed over replicas and leave out loading, so the rate is one replica's. Busy is the "
        "share of those seconds in which the model, or its GPU, computed. In the rest it waited for the host."
    )
    headings = ["Model", "Stage", "Replicas", "Tokens", "Seconds", "Tokens a second", "Busy"]
    return Table("Throughput", caption, headings, [[list(map(Entry, row)) for row in rows]], names=2)


def _rate(rate: float | None) -> str:
    return NONE if rate is None else f"{rate:,.0f}" if rate >= 100 else f"{rate:.3g}"


def _without_empty(value: Any) -> Any:
    if isinstance(value, dict):
        return {
            key: kept for key, item in value.items() if (kept := _without_empty(item)) not in (None, {}, [])
        }
    return [_without_empty(item) for item in value] if isinstance(value, list) else value


def _table(title: str, rows: Mapping[str, Mapping[str, Any]], keys: Sequence[str], caption: str) -> Table:
    entries = [[Entry(name), *(Entry(_shown(row.get(key))) for key in keys)] for name, row in rows.items()]
    headings = ["GPUs" if key == "gpus" else key.replace("_", " ").capitalize() for key in keys]
    return Table(title, caption, ["Name", *headings], [entries])


def _shown(value: Any) -> str:
    return NONE if value is None else f"{value:,}" if isinstance(value, int) else str(value)
