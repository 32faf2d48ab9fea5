"""Exports a bank's accepted pairs as a data set with a card, as CSV, or as JSON Lines."""

import json
from codecs import BOM_UTF8
from collections.abc import Iterator
from typing import Literal

import pyarrow as pa

from ..core.errors import UserError, did_you_mean
from ..core.records import Example
from ..data.column_hints import name_key
from ..outputs.output import Output
from ..storage.spreadsheet import to_csv
from ..storage.store import from_parquet, to_parquet
from ..tasks.task import Task
from .correcting.authorship import AUTHORSHIP_SCHEMA, Authorship, checksum, with_authorship
from .methods.registry import HUMAN
from .quality.card import DATA_FILE, card

Format = Literal["dataset", "csv", "jsonl"]
_OF_PAIRS = ("text", "counterfactual", "fields", "counterfactual_fields")
_OF_REJECTIONS = ("status", "reason", "reply")
_FIRST_FIELD = 2


def choose_bank(output: Output, name: str | None) -> str:
    """Picks the named bank, or else the only bank or the only one that is not `human`."""
    banks = [bank for bank in output.banks if bank in output.run["banks"]]
    if not banks:
        raise UserError(f"{output.folder.location} has no finished bank. Run `contrast-icl generate` first.")
    generated = [bank for bank in banks if output.run["job"]["counterfactuals"][bank]["method"] != HUMAN]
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
    table = with_authorship(table, output.run, bank)
    table = table.append_column("checksum", pa.array(_checksums(table), pa.string()))
    if not with_rejected:
        table = table.filter([status == "accepted" for status in table["status"].to_pylist()])
        table = table.drop_columns([*_OF_REJECTIONS])
    if not len(table):
        raise UserError(f"The bank {bank} has no accepted pair. --rejected writes the rejected rows too.")
    table = table.rename_columns([own_column(name, output.task) for name in table.column_names])
    if "fields" not in table.column_names:
        return table
    lists = table
    table = table.drop_columns([*_OF_PAIRS])
    for prefix in ("counterfactual_", ""):
        rows = lists[f"{prefix}fields"].to_pylist()
        for index, field in reversed([*enumerate(output.task.fields)]):
            name = f"{prefix}{field}_" if prefix + field in table.column_names else prefix + field
            table = table.add_column(
                _FIRST_FIELD, name, pa.array([row and row[index] for row in rows], pa.string())
            )
    return table


def text_columns(table: pa.Table, task: Task) -> tuple[list[str], list[str]]:
    """Names the columns of an `export_table` that hold the original's fields, and those of the edit."""
    count = len(task.fields)
    if count == 1:
        return ["text"], ["counterfactual"]
    names = table.column_names[_FIRST_FIELD:]
    return names[:count], names[count : 2 * count]


def own_column(name: str, task: Task) -> str:
    """Names one of the bank's columns in an export. Under a field's name, it would be read back as that."""
    taken = set(map(name_key, task.fields)) - set(map(name_key, _OF_PAIRS))
    return f"bank_{name}" if name_key(name) in taken else name


def _checksums(table: pa.Table) -> Iterator[str]:
    for batch in table.to_batches(1000):
        for row in batch.to_pylist():
            original = Example(row["id"], row.get("fields") or (row["text"],), row["label"])
            edited = row.get("counterfactual_fields") or (row["counterfactual"] and (row["counterfactual"],))
            yield checksum(original, edited, row["counterfactual_label"])


def export_files(output: Output, bank: str, table: pa.Table, form: Format) -> dict[str, bytes]:
    """Returns each file's contents, by its path under the destination. A single file has the path ""."""
    if form == "csv":
        content = to_csv(table.column_names, table.to_pylist())
        # Without the mark, Excel shows `café` as `cafÃ©`.
        return {"": content if content.isascii() else BOM_UTF8 + content}
    if form == "jsonl":
        return {"": "".join(f"{json.dumps(row)}\n" for row in table.to_pylist()).encode()}
    columns = (table[own_column(name, output.task)].to_pylist() for name in AUTHORSHIP_SCHEMA.names)
    rows = [Authorship(*values) for values in zip(*columns, strict=True)]
    status = own_column("status", output.task)
    rejected = table[status].to_pylist().count("rejected") if status in table.column_names else 0
    return {DATA_FILE: to_parquet(table), "README.md": card(output.run, bank, rows, rejected).encode()}
