"""Flip rate and perplexity, on a sample, by models that took no part in making the bank."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from ...core.engine import ScoreRequest, TokenIds
from ...core.hashing import digest
from ...core.model import Model
from ...core.storage.store import Store
from ...core.task import Task
from ...data import sample_examples
from ...tokenization.tokenizer import load_tokenizer
from ..judging import Fields, Judge, Verdict
from ..loaded_models import LoadedModels
from ..outcomes import Outcome
from ..result_cache import Fluency, ResultCache, fluency_ledger, verdict_ledger


@dataclass(frozen=True)
class Flips:
    judge: Judge

    @property
    def model(self) -> Model:
        return self.judge.model

    @property
    def ledger(self) -> ResultCache[Verdict]:
        return verdict_ledger(self.judge)

    def texts(self, outcome: Outcome) -> list[Fields]:
        return [outcome.edited] if outcome.edited and not outcome.reason else []

    def noted(self, outcome: Outcome, found: Mapping[str, Any]) -> Outcome:
        return replace(
            outcome, flipped=any(found[digest(t)].label == outcome.target for t in self.texts(outcome))
        )

    def __call__(self, chunk: pa.Table, held: LoadedModels, store: Store) -> dict[str, pa.Table]:
        rows = [tuple(fields) for fields in chunk["fields"].to_pylist()]
        verdicts = self.judge.verdicts(held[self.model], rows)
        return self.ledger.shard(dict(zip(map(digest, rows), verdicts, strict=True)))


@dataclass(frozen=True)
class Perplexities:
    model: Model
    task: Task

    @property
    def ledger(self) -> ResultCache[Fluency]:
        return fluency_ledger(self.model.identity, self.task.keep_break_tags)

    def texts(self, outcome: Outcome) -> list[Fields]:
        return [outcome.edited, outcome.original.fields] if outcome.edited and not outcome.reason else []

    def noted(self, outcome: Outcome, found: Mapping[str, Any]) -> Outcome:
        edited, original = [found[digest(text)].perplexity for text in self.texts(outcome)] or (None, None)
        return replace(outcome, perplexity=edited, original_perplexity=original)

    def __call__(self, chunk: pa.Table, held: LoadedModels, store: Store) -> dict[str, pa.Table]:
        found = {}
        for fields in chunk["fields"].to_pylist():
            windows = self._windows(self.task.shown("\n".join(fields)))
            scores = held[self.model].score([ScoreRequest("", ("",), ids) for ids in windows])
            total, count = sum(s.logprobs[0] for s in scores), sum(ids.length - 1 for ids in windows)
            found[digest(fields)] = Fluency(math.exp(-total / count) if count else None)
        return self.ledger.shard(found)

    def _windows(self, text: str) -> list[TokenIds]:
        """Every token but the first is predicted once: a window starts on the previous one's last."""
        tokenizer = load_tokenizer(self.model)
        ids = tokenizer.prompt_ids(text) if tokenizer else ()
        step = max(1, (self.model.window or len(ids)) - 1)
        return [TokenIds(ids[at - 1 : at], (ids[at : at + step],)) for at in range(1, len(ids), step)]


QualityMetric = Flips | Perplexities


def sampled_places(outcomes: Sequence[Outcome], size: int) -> list[int]:
    """Among all attempted rows, so that failures count."""
    chosen = {example.id for example in sample_examples([outcome.original for outcome in outcomes], size)}
    return [place for place, outcome in enumerate(outcomes) if outcome.original.id in chosen]
