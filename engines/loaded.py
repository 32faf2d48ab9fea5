"""The one way to call a loaded model: on its own thread, and with its answers checked."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.engine import GenerateRequest, Reply, Score, ScoreRequest, Usage
from ..core.errors import JobFailed, UserError
from ..core.model import Model
from ..workers.model_thread import on_model_thread


class LoadedModel:
    """Wraps an engine, a classifier or an embedder, and supplies what a user's engine may leave out.

    One with `overlaps = True` is called on the step's thread, and hands over only the model's part of a call.
    """

    def __init__(self, model: Model, engine: Any) -> None:
        self.engine = engine
        self.structured_output: bool = getattr(engine, "structured_output", False)
        self._label = model.spec.label

    @property
    def usage(self) -> Usage:
        return Usage(getattr(self.engine, "usage", ()))

    @property
    def run_metadata(self) -> Mapping[str, Any]:
        return getattr(self.engine, "run_metadata", {})

    @property
    def busy_seconds(self) -> float | None:
        return getattr(self.engine, "busy_seconds", None)

    def score(self, requests: Sequence[ScoreRequest]) -> list[Score]:
        scores = self._answers("score", requests, Score)
        for request, score in zip(requests, scores, strict=True):
            if len(score.logprobs) != len(request.continuations):
                raise UserError(f"The engine of {self._label} must give one score for each continuation.")
            if any(value is not None and not value < math.inf for value in score.logprobs):
                raise self._not_numbers("scores")
        return scores

    def generate(self, requests: Sequence[GenerateRequest]) -> list[Reply]:
        return self._answers("generate", requests, Reply)

    def classify(self, rows: Sequence[Sequence[str]]) -> list[list[float]]:
        probabilities = self._answers("classify", rows, list)
        if not np.isfinite(probabilities).all():
            raise self._not_numbers("scores")
        return probabilities

    def embed(self, texts: Sequence[str]) -> NDArray[np.float32]:
        vectors = self._call("embed", texts)
        if not np.isfinite(vectors).all():
            raise self._not_numbers("embeddings")
        return vectors

    def close(self) -> None:
        if close := getattr(self.engine, "close", None):
            close()

    def _answers(self, method: str, requests: Sequence[Any], kind: type) -> list[Any]:
        answers = self._call(method, requests) if requests else []
        if not (
            isinstance(answers, Sequence)
            and len(answers) == len(requests)
            and all(isinstance(answer, kind) for answer in answers)
        ):
            raise UserError(
                f"`{method}` of {self._label}'s engine must return a list with one {kind.__name__} for each "
                f"request. For {len(requests)} it returned {answers!r:.200}."
            )
        return list(answers)

    def _call(self, method: str, argument: Sequence[Any]) -> Any:
        if not (function := getattr(self.engine, method, None)):
            raise UserError(f"The engine of {self._label} has no `{method}`, which this job needs.")
        if getattr(self.engine, "overlaps", False) is True:
            return function(argument)
        return on_model_thread(function, argument)

    def _not_numbers(self, what: str) -> JobFailed:
        return JobFailed(f"{self._label} gave NaN {what}. Try `dtype: float32`.")
