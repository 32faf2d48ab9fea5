"""Measures flip rate, consistency and perplexity on a sample, with models that did not make the bank."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from ...core.engine import ScoreRequest, TokenIds
from ...core.hashing import digest
from ...core.model import Model
from ...core.text import sentence_spans
from ...data import sample_examples
from ...storage.store import Store
from ...tasks.task import Task
from ...tokenization.tokenizer import load_tokenizer
from ..judging import Fields, Judge, Verdict
from ..loaded_models import LoadedModels
from ..outcomes import Outcome
from ..result_cache import Fluency, ResultCache, perplexity_cache, verdict_cache

_SURE = 0.9


@dataclass(frozen=True)
class FlipRate:
    """Asks a second judge whether each accepted edit has the label wanted."""

    judge: Judge

    @property
    def model(self) -> Model:
        return self.judge.model

    @property
    def cache(self) -> ResultCache[Verdict]:
        return verdict_cache(self.judge)

    def texts(self, outcome: Outcome) -> list[Fields]:
        return [outcome.edited] if outcome.edited and not outcome.reason else []

    def with_measure(self, outcome: Outcome, found: Mapping[str, Any]) -> Outcome:
        return replace(
            outcome, flipped=any(found[digest(t)].label == outcome.target for t in self.texts(outcome))
        )

    def __call__(self, chunk: pa.Table, models: LoadedModels, store: Store) -> dict[str, pa.Table]:
        rows = [tuple(fields) for fields in chunk["fields"].to_pylist()]
        verdicts = self.judge.verdicts(models[self.judge.model], rows)
        found = zip(map(digest, rows), verdicts, strict=True)
        return self.cache.shard({key: verdict for key, verdict in found if not verdict.failed})


@dataclass(frozen=True)
class Consistency(FlipRate):
    """Asks that judge about each sentence of an accepted edit. None may surely have the old label."""

    def texts(self, outcome: Outcome) -> list[Fields]:
        """Cuts each edited field into sentences. The other fields stand whole beside each one."""
        return [
            (*edited[:at], text[start:end], *edited[at + 1 :])
            for edited in super().texts(outcome)
            for at, text in enumerate(edited)
            if text != outcome.original.fields[at]
            for start, end in sentence_spans(text)
        ]

    def with_measure(self, outcome: Outcome, found: Mapping[str, Any]) -> Outcome:
        old = self.judge.task.labels.index(outcome.original.label)
        unturned = any(found[digest(text)].probabilities[old] >= _SURE for text in self.texts(outcome))
        return replace(outcome, consistent=not outcome.reason and not unturned)


@dataclass(frozen=True)
class Perplexity:
    """Scores the fluency of each accepted edit and of its original."""

    model: Model
    task: Task

    @property
    def cache(self) -> ResultCache[Fluency]:
        return perplexity_cache(self.model.identity, self.task.keep_break_tags)

    def texts(self, outcome: Outcome) -> list[Fields]:
        return [outcome.edited, outcome.original.fields] if outcome.edited and not outcome.reason else []

    def with_measure(self, outcome: Outcome, found: Mapping[str, Any]) -> Outcome:
        edited, original = [found[digest(text)].perplexity for text in self.texts(outcome)] or (None, None)
        return replace(outcome, perplexity=edited, original_perplexity=original)

    def __call__(self, chunk: pa.Table, models: LoadedModels, store: Store) -> dict[str, pa.Table]:
        rows = chunk["fields"].to_pylist()
        return self.cache.shard({digest(fields): Fluency(self.of(fields, models)) for fields in rows})

    def of(self, fields: Fields, models: LoadedModels) -> float | None:
        windows = self._windows(self.task.shown("\n".join(fields)))
        scores = models[self.model].score([ScoreRequest("", ("",), ids) for ids in windows])
        count = sum(ids.length - 1 for ids in windows)
        return math.exp(-sum(score.logprobs[0] for score in scores) / count) if count else None

    def _windows(self, text: str) -> list[TokenIds]:
        """Cuts the text into windows that overlap by a token, so all but the first are predicted once."""
        tokenizer = load_tokenizer(self.model)
        ids = tokenizer.prompt_ids(text) if tokenizer else ()
        step = max(1, (self.model.window or len(ids)) - 1)
        return [TokenIds(ids[at - 1 : at], (ids[at : at + step],)) for at in range(1, len(ids), step)]


QualityMetric = FlipRate | Consistency | Perplexity


def sampled_indices(outcomes: Sequence[Outcome], size: int) -> list[int]:
    """Picks the rows to measure among all that were attempted, so that failures count."""
    chosen = {example.id for example in sample_examples([outcome.original for outcome in outcomes], size)}
    return [index for index, outcome in enumerate(outcomes) if outcome.original.id in chosen]
