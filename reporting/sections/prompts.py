"""Samples of pairs, rejections and prompts for the report, since no metric shows how they read."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from rapidfuzz.distance import Levenshtein

from ...core.cell import NEWER_AXES, key_of
from ...core.errors import UserError
from ...core.text import without_break_tags
from ...outputs.output import Output
from ..statistics.estimates import grouped

DiffPiece = tuple[Literal["same", "removed", "added", "skipped"], str]
_PAIRS = 5
_REJECTIONS_PER_REASON = 2
_REASONS = 12
_PROMPTS = 16
_CONTEXT_WORDS = 14
_MOST_WORDS = 400


@dataclass(frozen=True)
class EditSample:
    row: Mapping[str, Any]
    pieces: list[DiffPiece]


@dataclass(frozen=True)
class BankSample:
    name: str
    accepted: list[EditSample]
    rejected: list[tuple[str, int, list[EditSample]]]
    """The commonest reasons, each with its count."""


def word_diff(original: str, edited: str) -> list[DiffPiece]:
    """Compares two texts word by word, leaving out the middle of long runs."""
    before, after = without_break_tags(original).split(), without_break_tags(edited).split()
    pieces: list[DiffPiece] = []
    for tag, start, stop, edited_start, edited_stop in Levenshtein.opcodes(before, after).as_list():
        if tag == "equal":
            pieces += _abridged("same", before[start:stop], _CONTEXT_WORDS)
        else:
            pieces += _abridged("removed", before[start:stop], _MOST_WORDS)
            pieces += _abridged("added", after[edited_start:edited_stop], _MOST_WORDS)
    return pieces


def bank_sample(output: Output, name: str) -> BankSample:
    """Draws accepted and rejected edits at random, with a fixed seed."""
    rows = output.counterfactuals(name).sample(frac=1, random_state=0)
    is_accepted = rows["status"] == "accepted"
    reasons = rows["reason"].fillna("unknown")

    def edits(chosen: Any, count: int) -> list[EditSample]:
        records = rows[chosen].head(count).astype(object).fillna("").to_dict("records")  # pyright: ignore
        return [
            EditSample(row, word_diff(row["text"], row["counterfactual"] or row["text"])) for row in records
        ]

    rejected = [
        (str(reason), int(count), edits(~is_accepted & (reasons == reason), _REJECTIONS_PER_REASON))
        for reason, count in reasons[~is_accepted].value_counts().head(_REASONS).items()  # pyright: ignore
    ]
    return BankSample(name, edits(is_accepted, _PAIRS), rejected)


def sample_prompts(output: Output) -> list[dict[str, Any]]:
    """The first prompt of each kind, at its most shots. Empty if the output has no store/."""
    names = ["method", "overflow", *(axis.name for axis in NEWER_AXES)]
    kinds = grouped(output.finished_cells, lambda cell: key_of(cell, names))
    cells = [max(same, key=lambda cell: cell.shots) for same in kinds.values()][:_PROMPTS]
    try:
        return [cell.as_dict() | next(output.prompts(cell)) for cell in cells]
    except UserError:
        return []


def _abridged(kind: Literal["same", "removed", "added"], words: list[str], keep: int) -> list[DiffPiece]:
    if len(words) <= 3 * keep:
        return [(kind, " ".join(words))] if words else []
    skipped = f"[{len(words) - 2 * keep} words]"
    return [(kind, " ".join(words[:keep])), ("skipped", skipped), (kind, " ".join(words[-keep:]))]
