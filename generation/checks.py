"""The checks that every method's attempts go through, and what they make of a row."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

from ..core.task import Task
from .attempts import Assignment, Attempt, distance, is_unchanged, storable
from .bank import ResolvedBank
from .judging import Verdict

Need = Literal["attempt", "verdict"]


@dataclass(frozen=True, slots=True)
class RowStatus:
    """What a row needs next: the attempt of this `number`, the judge's verdict on it, or nothing."""

    need: Need | None
    number: int
    reason: str | None = None
    """Why a finished row is rejected."""


def checked(attempt: Attempt, row: Assignment, task: Task) -> Attempt:
    """Adds what is stored with every attempt: its distance, and a fault if it is empty or unchanged."""
    attempt = replace(
        attempt, reply=storable(attempt.reply), rationale=attempt.rationale and storable(attempt.rationale)
    )
    if not attempt.text or attempt.text.isspace():
        return replace(attempt, text=None, fault=attempt.fault or "empty")
    text = storable(attempt.text)
    original = row.example.text
    edited = "\n".join(row.fields_with(text, task))
    fault = "unchanged" if is_unchanged(original, edited) else attempt.fault
    return replace(attempt, text=text, fault=fault, distance=distance(original, edited))


def row_status(
    bank: ResolvedBank, row: Assignment, attempts: Mapping[str, Attempt], verdicts: Mapping[str, Verdict]
) -> RowStatus:
    """Accepts the first attempt that passes. If none does, the row is rejected for its last one's reason."""
    reason = None
    for number in range(bank.spec.tries):
        attempt = attempts.get(row.attempt_key(number))
        if attempt is None:
            return RowStatus("attempt", number)
        reason = attempt.fault or _distance_fault(bank, attempt)
        if not reason and bank.judge:
            verdict = verdicts.get(bank.verdict_key(row, attempt))
            if verdict is None:
                return RowStatus("verdict", number)
            reason = _judge_fault(bank, verdict, row.target)
        if not reason or reason in bank.method.final_faults:
            return RowStatus(None, number, reason)
    return RowStatus(None, bank.spec.tries - 1, reason)


def _distance_fault(bank: ResolvedBank, attempt: Attempt) -> str | None:
    limit = bank.spec.max_distance
    return "too_distant" if limit is not None and (attempt.distance or 0) > limit else None


def _judge_fault(bank: ResolvedBank, verdict: Verdict, target: str) -> str | None:
    if verdict.label != target:
        return "judge_disagrees"
    is_sure = verdict.probabilities[bank.task.labels.index(target)] >= bank.spec.min_confidence
    return None if is_sure else "judge_unsure"
