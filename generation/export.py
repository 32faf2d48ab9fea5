"""Exports a bank's accepted pairs as a data set with a card, as CSV, or as JSON Lines."""

import json
from collections.abc import Mapping
from typing import Any, Literal

import pyarrow as pa
import yaml

from ..core.errors import UserError, did_you_mean
from ..core.storage.output import Output
from ..core.storage.spreadsheet import to_csv
from ..core.storage.store import from_parquet, to_parquet
from ..data import credit
from ..data.column_hints import name_key

Format = Literal["dataset", "csv", "jsonl"]
_DATA_FILE = "data/train.parquet"
_OF_PAIRS = ("text", "counterfactual", "fields", "counterfactual_fields")
_OF_REJECTIONS = ("status", "reason", "reply")
_MEASURES = {
    "attempted": "Examples attempted",
    "accepted": "Pairs accepted",
    "yield": "Share accepted",
    "distance": "Mean word edit distance over the original's length",
    "only_adds": "Share of edits that only add to the original",
    "flip_rate": "Flip rate, with rejected rows counted as not flipped",
    "flip_rows": "Rows on which the flip rate was measured",
    "perplexity": "Mean perplexity of the edits",
    "original_perplexity": "Mean perplexity of their originals",
}
_ROLES = {
    "model": "Wrote the edits",
    "guide": "Located the spans",
    "judge": "Filtered the edits",
    "flip_judge": "Measured the flip rate",
    "perplexity_model": "Measured the perplexity",
}


def choose_bank(output: Output, name: str | None) -> str:
    """Picks the named bank, or else the only bank or the only generated one."""
    banks = [bank for bank in output.banks if bank in output.run.get("banks", {})]
    if not banks:
        raise UserError(f"{output.folder.location} has no finished bank. Run `contrast-icl generate` first.")
    generated = [bank for bank in banks if output.run["banks"][bank]["model"]]
    if name is None and len(generated or banks) == 1:
        return (generated or banks)[0]
    if name is None or name not in banks:
        raise UserError(
            f"Name one of these with --bank: {', '.join(banks)}.{did_you_mean(name or '', banks)}"
        )
    return name


def export_table(output: Output, bank: str, with_rejected: bool) -> pa.Table:
    """Reads the bank's rows. A task of several fields gets a column for each, and one for its edit."""
    folder = output.folder
    files = [file for file in folder.files(f"counterfactuals/{bank}") if file.endswith(".parquet")]
    try:
        table = pa.concat_tables(from_parquet(folder.read(file)) for file in files)
    except (pa.ArrowException, OSError) as error:
        raise UserError(f"Cannot read the bank {bank}: {error} Run its job again.") from error
    if not with_rejected:
        table = table.filter([status == "accepted" for status in table["status"].to_pylist()])
        table = table.drop_columns([*_OF_REJECTIONS])
    if not len(table):
        raise UserError(f"The bank {bank} has no accepted pair. --rejected writes the rejected rows too.")
    # A column that has the name of a field, such as `source` or `reply`, would be read back as that field.
    taken = set(map(name_key, output.task.fields)) - set(map(name_key, _OF_PAIRS))
    table = table.rename_columns([f"bank_{n}" if name_key(n) in taken else n for n in table.column_names])
    if "fields" not in table.column_names:
        return table
    lists = table
    table = table.drop_columns([*_OF_PAIRS])
    for prefix in ("counterfactual_", ""):
        rows = lists[f"{prefix}fields"].to_pylist()
        for index, field in reversed([*enumerate(output.task.fields)]):
            name = prefix + field + "_" * (prefix + field in table.column_names)
            table = table.add_column(2, name, pa.array([row and row[index] for row in rows], pa.string()))
    return table


def export_files(output: Output, bank: str, table: pa.Table, form: Format) -> dict[str, bytes]:
    """Returns each file's contents, by its path under the destination. A single file has the path ""."""
    if form == "csv":
        return {"": to_csv(table.column_names, table.to_pylist())}
    if form == "jsonl":
        return {"": "".join(f"{json.dumps(row)}\n" for row in table.to_pylist()).encode()}
    return {_DATA_FILE: to_parquet(table), "README.md": card(output.run, bank, table).encode()}


def card(run: Mapping[str, Any], bank: str, table: pa.Table) -> str:
    """Writes the data set's card from run.json alone, so that a user's method need not be importable."""
    summary = run["banks"][bank]
    spec = run["job"]["counterfactuals"][bank]
    version = run["versions"].get("contrast-icl", "")
    header = {
        "pretty_name": f"Counterfactual pairs: {bank}",
        "task_categories": ["text-classification"],
        "tags": [
            "counterfactuals",
            "contrast-icl",
            *([] if spec["data"] else ["model-generated", "synthetic"]),
        ],
        **({} if spec["data"] else {"annotations_creators": ["machine-generated"]}),
        "configs": [{"config_name": "default", "data_files": [{"split": "train", "path": _DATA_FILE}]}],
    }
    origin = (
        "The counterfactuals were read from the data set credited below; no model wrote them here."
        if spec["data"]
        else "**The counterfactuals are model-generated.** Their labels are the ones that were asked for, "
        "and no person checked them."
    )
    sources = [spec["data"]["name"]] if spec["data"] else [source["name"] for source in run["job"]["sources"]]
    models = [(role, summary[key]) for key, role in _ROLES.items() if summary[key]]
    sections = [
        f"---\n{yaml.safe_dump(header, sort_keys=False)}---",
        f"# {header['pretty_name']}",
        f"{len(table):,} rows for {run['job']['task']['name']}, each an example and an edit of it with "
        f"another label. Method: `{spec['method']}`, in contrast-icl {version}.",
        origin,
        "## Source\n\n" + "\n".join(f"- {_credited(name)}" for name in sources),
        "The source's terms also apply to these texts. Check them before you publish.",
        _table("Models", ("Role", "Model", "Revision"), [(*row, _revision(run, row[1])) for row in models]),
        _table(
            "Measures",
            ("Measure", "Value"),
            [(t, summary[k]) for k, t in _MEASURES.items() if summary[k] is not None],
        ),
        _table("Rejections", ("Reason", "Rows"), [*summary["reasons"].items()]),
        "" if spec["data"] else f"## Settings\n\n```yaml\n{_settings(spec)}```",
    ]
    return "\n\n".join(filter(None, sections)) + "\n"


def _credited(name: str) -> str:
    # A card is published, so it shows no folder of the user's.
    return f"{name}: {credit(name)}" if credit(name) else f"{_public(name)}: add its authors and licence here"


def _public(name: str) -> str:
    return name.rpartition("/")[2] if name.startswith(("/", "~", ".")) or "://" in name else name


def _revision(run: Mapping[str, Any], label: str) -> str:
    return run["models"].get(label, {}).get("revision") or "not reported by its server"


def _settings(spec: Mapping[str, Any]) -> str:
    """Lists the bank's settings, without the models' entries, which may hold a private server's address."""
    private = {"model", "judge", "guide", "measure", "data", "source"}
    shown = {key: value for key, value in spec.items() if key not in private}
    shown["options"] = {
        key: _public(value) if isinstance(value, str) else value
        for key, value in spec.get("options", {}).items()
    } or None
    return yaml.safe_dump(_without_none(shown), sort_keys=False)


def _without_none(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return {key: _without_none(item) for key, item in value.items() if item is not None}


def _table(title: str, columns: tuple[str, ...], rows: list[Any]) -> str:
    lines = [columns, ["---"] * len(columns), *([_public(str(cell)) for cell in row] for row in rows)]
    return f"## {title}\n\n" + "\n".join(f"| {' | '.join(line)} |" for line in lines) if rows else ""
