"""What became of each attempted example, and its row in a published bank."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import pyarrow as pa

from ..core.records import Example, Pair
from .attempts import Assignment, Attempt, distance, is_unchanged, words
from .bank import ResolvedBank
from .checks import row_status
from .correcting.authorship import AUTHORSHIP_SCHEMA, Authorship
from .judging import Verdict

SERVER_ERROR = "server_error"
BANK_SCHEMA = pa.schema(
    [
        *((name, pa.string()) for name in ("source", "id", "text", "label", "rationale", "counterfactual")),
        *((name, pa.string()) for name in ("counterfactual_label", "status", "reason")),
        ("distance", pa.float64()),
        ("words", pa.int64()),
        ("tries", pa.int64()),
        ("tokens_generated", pa.int64()),
        ("predicted_label", pa.string()),
        ("judge_label", pa.string()),
        ("judge_probability", pa.float64()),
        ("flipped", pa.bool_()),
        ("consistent", pa.bool_()),
        ("perplexity", pa.float64()),
        ("original_perplexity", pa.float64()),
        ("reply", pa.string()),
    ]
)
_FIELD_COLUMNS = [pa.field(name, pa.list_(pa.string())) for name in ("fields", "counterfactual_fields")]


@dataclass(frozen=True, slots=True)
class Outcome:
    original: Example
    words: int
    target: str
    edited: tuple[str, ...] | None
    reason: str | None
    """None for an accepted row."""
    last: Attempt
    tries: int = 0
    tokens: int = 0
    """Of all its attempts."""
    judge_label: str | None = None
    judge_probability: float | None = None
    flipped: bool | None = None
    """By the measuring judge, for a row in its sample. A rejected row has not flipped."""
    perplexity: float | None = None
    original_perplexity: float | None = None
    consistent: bool | None = None
    """Whether it is accepted, and that judge gives none of its sentences the old label for sure."""
    authorship: Authorship | None = None
    """Of a row that was read from a file. A generated bank has one author."""
    held_out: bool = False
    """Whether it has a text of the job's holdout. It then stays in the bank, and gives no pair."""

    @property
    def pair(self) -> Pair:
        return Pair(self.original, self.original.edited(self.edited or (), self.target))


_OWN_COLUMNS = [name for name in BANK_SCHEMA.names if name in Outcome.__slots__]


def generated_outcome(
    bank: ResolvedBank, row: Assignment, attempts: Mapping[str, Attempt], verdicts: Mapping[str, Verdict]
) -> Outcome:
    """Sums up a row's attempts. A row that is still open after a run was never answered by its server."""
    status = row_status(bank, row, attempts, verdicts)
    made = status.made
    last = status.best if status.best and not status.need else Attempt()
    verdict = None if last.text is None else verdicts.get(bank.verdict_key(row, last))
    return Outcome(
        original=row.example,
        words=len(words(row.example.text)),
        target=row.target,
        edited=None if last.text is None else row.fields_with(last.text, bank.task),
        reason=SERVER_ERROR if status.need else last.fault,
        last=last,
        tries=len(made) // bank.spec.candidates,
        tokens=sum(attempt.tokens for attempt in made),
        judge_label=verdict and verdict.label,
        judge_probability=verdict and verdict.probabilities[bank.task.labels.index(row.target)],
    )


def human_outcome(pair: Pair) -> Outcome:
    original = pair.original
    edit = pair.counterfactual
    faults = {
        "empty": not all(field.strip() for field in edit.fields),
        "unchanged": is_unchanged(original.text, edit.text),
        "label_not_flipped": edit.label == original.label,
    }
    reason = next((name for name, applies in faults.items() if applies), None)
    last = Attempt(distance=distance(original.text, edit.text))
    return Outcome(original, len(words(original.text)), edit.label, edit.fields, reason, last)


def accepted_pairs(outcomes: Sequence[Outcome]) -> list[Pair]:
    return [o.pair for o in outcomes if o.edited and not o.reason and not o.held_out]


def bank_table(source: str, outcomes: Sequence[Outcome], fields: int) -> pa.Table:
    """Builds a bank's published table. A task of several fields also gets them as lists."""
    authorship = AUTHORSHIP_SCHEMA if any(outcome.authorship for outcome in outcomes) else []
    schema = pa.schema([*BANK_SCHEMA, *(_FIELD_COLUMNS if fields > 1 else []), *authorship])
    return pa.Table.from_pylist([_row(source, outcome) for outcome in outcomes], schema)


def _row(source: str, outcome: Outcome) -> dict[str, Any]:
    original = outcome.original
    last = outcome.last
    return {name: getattr(outcome, name) for name in _OWN_COLUMNS} | {
        "source": source,
        "id": original.id,
        "text": original.text,
        "label": original.label,
        "rationale": last.rationale,
        "counterfactual": outcome.edited and "\n".join(outcome.edited),
        "counterfactual_label": outcome.target,
        "status": "rejected" if outcome.reason else "accepted",
        "distance": last.distance,
        "tokens_generated": outcome.tokens,
        "predicted_label": last.label,
        "reply": last.reply if outcome.reason and last.reply else None,
        "fields": original.fields,
        "counterfactual_fields": outcome.edited,
        **(asdict(outcome.authorship) if outcome.authorship else {}),
    }
