"""Writes the page on which people accept, reject and correct a bank's edits."""

import hashlib
import math
from base64 import b64encode
from importlib import resources
from typing import Any

import jinja2

from ...core.hashing import digest
from ...outputs.output import Output
from ..export import export_table, own_column, text_columns
from .imported import REJECTED_IN_REVIEW

_USED = (
    "source id label counterfactual_label status reason distance rationale reply judge_label "
    "judge_probability flipped consistent author written_by reviewed corrected"
)


def review_page(output: Output, bank: str) -> tuple[str, int]:
    """Returns the page and its number of rows. It holds all that `export --rejected` writes."""
    task = output.task
    table = export_table(output, bank, with_rejected=True)
    names = {name: own_column(name, task) for name in _USED.split()}
    originals, edits = text_columns(table, task)
    # The browser keeps a decision under this key, so a row that has changed since starts afresh.
    identity = [own_column(name, task) for name in ("source", "id", "checksum", "status", "reviewed")]
    keys = [digest(bank, row)[:14] for row in table.select(identity).to_pylist()]
    data = {
        "bank": bank,
        "fields": task.fields,
        "labels": task.labels,
        "rejection": REJECTED_IN_REVIEW,
        "names": names,
        "originals": originals,
        "edits": edits,
        "keys": keys,
        "columns": [[name, list(map(_finite, table[name].to_pylist()))] for name in table.column_names],
    }
    own = resources.files(__name__.rpartition(".")[0])
    script = (own / "review.js").read_text("utf-8")
    templates = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    page = templates.from_string((own / "review.html.jinja").read_text("utf-8")).render(
        bank=bank,
        data=data,
        style=(own / "review.css").read_text("utf-8"),
        script=script,
        script_hash=b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    return page, len(table)


def _finite(value: Any) -> Any:
    """JSON has no NaN or infinity."""
    return None if isinstance(value, float) and not math.isfinite(value) else value
