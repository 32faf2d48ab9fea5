"""The rough cost of a bank's open rows, from their lengths alone."""

from collections.abc import Sequence

from ..core.text import sentence_spans
from ..tokenization.tokenizer import CHARACTERS_PER_TOKEN
from .attempts import Assignment
from .bank import ResolvedBank, RowStatus

_WORDING = 100
"""Tokens of a request apart from the text."""


def estimate(recipe: ResolvedBank, unsettled: Sequence[tuple[Assignment, RowStatus]]) -> dict[str, int]:
    """Requests, and tokens read and written, for the next try of each row and its verdict."""
    requests = read = written = 0.0
    for row, standing in unsettled:
        text = row.example.text
        length = len(text) / CHARACTERS_PER_TOKEN
        if recipe.judge:
            requests, read = requests + 1, read + length + _WORDING
        if standing.need == "verdict":
            continue
        if recipe.spec.method == "spans":  # Each sentence is scored twice, and about half are edited.
            calls = 2.5 * len(sentence_spans(text))
            cost = (calls, 2 * (length + calls * _WORDING), length / 3)
        elif recipe.spec.method == "rationale":  # The text stands once in step 1 and twice in step 2.
            cost = (2, 3.2 * length + 2 * _WORDING, 1.2 * length)
        else:
            cost = (1, length + _WORDING, length)
        requests, read, written = requests + cost[0], read + cost[1], written + cost[2]
    return {"requests": round(requests), "tokens": round(read + written), "tokens_generated": round(written)}
