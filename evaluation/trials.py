"""Scores trial prompts, for selectors that ask the evaluated model which demonstrations suit a query."""

import math
from collections.abc import Sequence
from dataclasses import replace
from os.path import commonprefix
from typing import Any

from ..core.engine import Engine, Score, ScoreRequest, TokenIds
from ..core.errors import JobFailed, UserError
from ..core.grouping import batched
from ..core.model import Model
from ..core.records import Trial
from ..tasks.task import Task
from .per_model import fitter_for

_CONTEXT_TOKENS = 4_000_000
"""Bounds an engine call's memory. Each token that is scored has a copy of its context there."""


class TrialScorer:
    """Writes each trial as a job would write its prompt, and has a loaded engine score it."""

    def __init__(self, task: Task, model: Model, engine: Engine) -> None:
        self._fitter = fitter_for(task, model)
        self._model = model
        self._engine = engine
        self._takes_ids = not model.capabilities.served

    def labels(self, trials: Sequence[Trial]) -> list[list[float]]:
        """Returns each label's log-probability, or -inf if a server does not report it."""
        prompts = [self._fitter.fit(t.demos, t.ranks, t.query, "drop") for t in trials]
        return self._score([request for one in prompts for request in one.requests(self._takes_ids)])

    def text(self, trials: Sequence[Trial]) -> list[float]:
        """Returns the log-probability of each query's text after its demonstrations."""
        return [logprob for (logprob,) in self._score(list(map(self._text_request, trials)))]

    def _text_request(self, trial: Trial) -> ScoreRequest:
        # Shortened, since a demonstration that was dropped would not be tried at all.
        fitted = self._fitter.fit(trial.demos, trial.ranks, trial.query, "shorten")
        blank_query = replace(trial.query, fields=("",) * len(trial.query.fields))
        blank = self._fitter.fit(fitted.demos, range(len(fitted.demos)), blank_query, "drop")
        before, text = _split_at_text(fitted.prompt, blank.prompt)
        stem = before.rstrip(" ")
        ids = None
        if self._takes_ids and fitted.ids and blank.ids:
            before_ids, text_ids = _split_at_text(fitted.ids.prompt, blank.ids.prompt)
            ids = TokenIds(before_ids, (text_ids,))
        return ScoreRequest(stem, (before[len(stem) :] + text,), ids, needs_logprobs=True)

    def _score(self, requests: Sequence[ScoreRequest]) -> list[list[float]]:
        """Scores each distinct request once. They are sorted, so that a call holds those with one prefix."""
        logprobs: dict[ScoreRequest, list[float]] = {}
        distinct = sorted(set(requests), key=lambda r: (r.prompt, r.continuations))
        for batch in batched(distinct, _context_tokens, _CONTEXT_TOKENS):
            logprobs.update(zip(batch, map(self._checked, self._engine.score(batch)), strict=True))
        if logprobs and all(max(values) == -math.inf for values in logprobs.values()):
            raise UserError(
                f"{self._model.spec.label} gave no log-probabilities, which this selector needs. "
                "Use another model or method."
            )
        return [logprobs[request] for request in requests]

    def _checked(self, score: Score) -> list[float]:
        name = self._model.spec.label
        if score.scored_by == "failed":
            raise JobFailed(f"A reply of {name} stayed empty or cut, so no demonstrations could be chosen.")
        return [-math.inf if value is None else value for value in score.logprobs]


def _split_at_text(whole: Any, blank: Any) -> tuple[Any, Any]:
    """Returns what precedes the query's text, and that text: the part that a blank query's prompt lacks.

    It takes strings or token ids. The text is never empty.
    """
    start = min(len(commonprefix([whole, blank])), len(whole) - 1)
    after = len(commonprefix([whole[start + 1 :][::-1], blank[start:][::-1]]))
    return whole[:start], whole[start : len(whole) - after]


def _context_tokens(request: ScoreRequest) -> int:
    return request.ids.length * sum(map(len, request.ids.continuations)) if request.ids else 0
