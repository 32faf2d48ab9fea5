"""The base of kinds whose prediction is the label with the highest log-probability."""

from collections.abc import Sequence
from itertools import islice
from typing import Any

import pyarrow as pa

from ...core.engine import Engine, Score
from ...core.model import Model
from ...core.records import Example
from ..prompt import Fitted
from .base import EXAMPLE_COLUMNS, PROMPT_COLUMNS, Kind, Row

LOGPROBS = pa.list_(pa.float64())


class Scored(Kind):
    asks = "score"
    schema = pa.schema(
        [
            *EXAMPLE_COLUMNS,
            ("prediction", pa.string()),  # Null where a served model gave no label at all.
            ("logprobs", LOGPROBS),  # Null for a label that a server did not report, or that was cut off.
            *PROMPT_COLUMNS,
            ("tie", pa.bool_()),
            ("scored_by", pa.string()),  # logprobs, top-logprobs, answer, failed, or cut-off.
        ]
    )

    @classmethod
    def ask(cls, prompts: Sequence[tuple[Kind, Fitted]], engine: Engine, model: Model) -> list[Score]:
        """Equal prompts are scored once, and none whose labels are cut off."""
        keyed = [(None if fitted.labels_cut_off else fitted.key, fitted) for _, fitted in prompts]
        distinct = {key: fitted for key, fitted in keyed if key}
        asked = {key: one.requests(with_ids=not model.capabilities.served) for key, one in distinct.items()}
        left = iter(engine.score([request for own in asked.values() for request in own]))
        scores = {key: _joined(list(islice(left, len(own)))) for key, own in asked.items()}
        return [scores[key] if key else Score((None,) * len(fitted.continuations)) for key, fitted in keyed]

    def has_failed(self, said: Score) -> bool:
        return said.scored_by == "failed"

    def stored(self, query: Example, fitted: Fitted, said: Score) -> dict[str, Any]:
        best = range(len(fitted.continuations)) if fitted.labels_cut_off else _best_labels(said)
        return {
            "prediction": self.labels(query.options)[best[0]] if best else None,
            "logprobs": said.logprobs,
            "tie": len(best) > 1,
            "scored_by": "cut-off" if fitted.labels_cut_off else said.scored_by,
            "reply": said.reply,
        }

    def label_scores(self, row: Row) -> Sequence[float | None]:
        return row["logprobs"]


def _joined(scores: Sequence[Score]) -> Score:
    """Joins the scores of one prompt's requests. With one of them missing, the others decide nothing."""
    if len(scores) == 1:
        return scores[0]
    logprobs = tuple(value for score in scores for value in score.logprobs)
    return Score((None,) * len(logprobs), "failed") if None in logprobs else Score(logprobs)


def _best_labels(score: Score) -> list[int]:
    """The labels that share the highest score; the first of them is the prediction."""
    known = [value for value in score.logprobs if value is not None]
    if not known:
        return [] if score.answer is None else [score.answer]
    best = max(known)
    return [index for index, value in enumerate(score.logprobs) if value == best]
