"""The table of the banks' quality, from the generate stage's figures in run.json."""

from collections.abc import Mapping
from typing import Any

from ...core.storage.output import Output
from ..formatting import NONE, points
from .markup import Entry, Table

Quality = Mapping[str, Any]
_COLUMNS = ("Attempted", "Accepted", "Yield", "Flip rate", "Distance", "Perplexity", "of originals")
_ROLES = {
    "model": "written by",
    "guide": "guided by",
    "judge": "judged by",
    "flip_judge": "flip rate by",
    "perplexity_model": "perplexity by",
}


def bank_tables(output: Output) -> list[Table]:
    banks: Mapping[str, Quality] = output.run.get("banks", {})
    if not banks:
        return []
    credits = " ".join(_credits(name, bank) for name, bank in banks.items())
    return [
        Table(
            "Bank quality",
            "Yield and flip rate are percent of attempted rows. Distance (word edits over the original's "
            "length) and perplexity are of accepted rows. Flip rate alone rewards rewriting everything. "
            + credits,
            ["Bank", "Rows", *_COLUMNS],
            [_rows(name, bank) for name, bank in banks.items()],
            names=2,
        )
    ]


def _rows(name: str, bank: Quality) -> list[list[Entry]]:
    """A row for the whole bank, then one for each subset of it."""
    seen = ", ".join(bank.get("judge_trained_on", ()))
    title = Entry(name, warnings={"judge": f"its judge was trained on {seen}"} if seen else {})
    parts = {}
    for key, form in (("by_source", "from {}"), ("by_label", "{} originals"), ("by_length", "{} words")):
        if len(bank.get(key, ())) > 1:
            parts |= {form.format(group): quality for group, quality in bank[key].items()}
    if beside := bank.get("beside_human"):
        parts[f"those also in {beside['bank']}"] = beside["generated"]
        parts[f"{beside['bank']} on the same"] = beside["human"]
    rest = [[Entry(""), Entry(part), *_quality_entries(quality)] for part, quality in parts.items()]
    return [[title, Entry("all"), *_quality_entries(bank)], *rest]


def _quality_entries(quality: Quality) -> list[Entry]:
    def shown(key: str, form: str) -> str:
        return NONE if quality.get(key) is None else format(quality[key], form)

    texts = [shown("attempted", ","), shown("accepted", ","), points(quality.get("yield"))]
    texts += [points(quality.get("flip_rate")), shown("distance", ".2f")]
    return [*map(Entry, [*texts, shown("perplexity", ".1f"), shown("original_perplexity", ".1f")])]


def _credits(name: str, bank: Quality) -> str:
    """Says which models wrote and judged a bank."""
    roles = [f"{role} {bank[key]}" for key, role in _ROLES.items() if bank.get(key)]
    return f"{name}: {', '.join([bank['method'], *roles])}."
