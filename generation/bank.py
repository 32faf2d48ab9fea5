"""A generated bank with its models settled, and what its rules make of a row's tries."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from ..core.engine import GenerateRequest, Message
from ..core.hashing import derived_seed, digest
from ..core.model import Model
from ..core.task import Task
from ..tokenization.tokenizer import load_tokenizer
from .attempts import Assignment, Attempt
from .judging import Judge, Verdict
from .prompts import template, worked_examples
from .result_cache import ResultCache, try_ledger
from .spec import BankSpec

_TEMPLATES_OF = {"rationale": ("rationale", "counterfactual"), "prompt": ("prompt",), "spans": ("spans",)}
_VERSIONS = {"rationale": 1, "prompt": 1, "spans": 2}
"""Raise one when its method or the parser would make something else of the same settings."""


@dataclass(frozen=True, slots=True)
class RowStatus:
    """Where a row stands: settled, or in need of try `number` or of the verdict on it."""

    need: Literal["try", "verdict"] | None
    number: int
    reason: str | None = None
    """Why a settled row is rejected."""


@dataclass(frozen=True)
class ResolvedBank:
    spec: BankSpec
    task: Task
    model: Model
    judge: Judge | None = None
    guide: Judge | None = None

    @property
    def tries(self) -> ResultCache[Attempt]:
        """Neither the judge nor a threshold is in its name."""
        spec, task = self.spec, self.task
        return try_ledger(
            _VERSIONS[spec.method],
            [spec.method, spec.seed, spec.decoding, self.model.identity],
            [template(spec, name) for name in _TEMPLATES_OF[spec.method]],
            [task.name, task.fields, task.labels, task.edit_index, task.keep_break_tags],
            self.guide and [self.guide.identity, worked_examples(spec, task)],
        )

    def verdict_key(self, assignment: Assignment, attempt: Attempt) -> str:
        return digest(assignment.fields_with(attempt.text or "", self.task))

    def standing(
        self, assignment: Assignment, tries: Mapping[str, Attempt], verdicts: Mapping[str, Verdict]
    ) -> RowStatus:
        """The first try that passes is accepted. A row without one has its last try's reason."""
        reason = None
        for number in range(self.spec.tries):
            attempt = tries.get(assignment.try_key(number))
            if attempt is None:
                return RowStatus("try", number)
            reason = attempt.fault or self._over_limit(attempt)
            if not reason and self.judge:
                verdict = verdicts.get(self.verdict_key(assignment, attempt))
                if verdict is None:
                    return RowStatus("verdict", number)
                reason = self._objection(verdict, assignment.target)
            if reason in (None, "too_long", "no_spans"):  # New sampling would not mend these two.
                return RowStatus(None, number, reason)
        return RowStatus(None, self.spec.tries - 1, reason)

    def request(
        self, prompt: str | tuple[Message, ...], text: str, number: int, *seed: object, spare: int = 64
    ) -> GenerateRequest:
        """A request for a reply about as long as `text`. A retry samples, with a seed of its own."""
        decoding, tokenizer = self.spec.decoding, load_tokenizer(self.model)
        length = len(tokenizer.encode(text)) if tokenizer else len(text.encode()) // 3
        temperature = decoding.retry_temperature if number else decoding.temperature
        return GenerateRequest(
            prompt,
            max_tokens=decoding.max_tokens or length * 4 // 3 + spare,
            temperature=temperature,
            top_p=decoding.top_p if temperature else 1.0,
            seed=derived_seed(self.spec.seed, number, *seed),
        )

    def _over_limit(self, attempt: Attempt) -> str | None:
        limit = self.spec.max_distance
        return "too_distant" if limit is not None and (attempt.distance or 0) > limit else None

    def _objection(self, verdict: Verdict, target: str) -> str | None:
        if verdict.label != target:
            return "judge_disagrees"
        is_sure = verdict.probabilities[self.task.labels.index(target)] >= self.spec.min_confidence
        return None if is_sure else "judge_unsure"
