"""Labels texts with a language model, a classifier, or an NLI classifier used zero-shot."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

from ..core.engine import Score, ScoreRequest
from ..core.errors import UserError
from ..core.model import Model
from ..core.records import Example
from ..tasks.task import Task
from ..tokenization.label_endings import begins_another, scored_continuations
from ..tokenization.tokenizer import load_tokenizer
from .attempts import Assignment
from .prompts import is_sentiment

Fields = tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Verdict:
    label: str | None
    """None where the judge chose none of the task's labels."""
    probabilities: Sequence[float]
    """In the task's label order."""
    failed: bool = False
    """A server gave no reply. Such a verdict is not stored."""

    def log_odds(self, task: Task, row: Assignment) -> float:
        """How much likelier the row's old label is than the one wanted."""
        chances = dict(zip(task.labels, self.probabilities, strict=True))
        return math.log((chances[row.example.label] + 1e-9) / (chances[row.target] + 1e-9))


@dataclass(frozen=True)
class Judge:
    model: Model
    task: Task
    kind: Literal["language", "classifier", "zero-shot"] = "language"
    outputs: tuple[str | None, ...] = ()
    """Per output of a classifier: the task's label, or for zero-shot use, `entailment`."""
    demos: tuple[Example, ...] = ()
    """What a language model is shown before each text. Without any, a small one is often wrong."""

    @property
    def identity(self) -> list[Any]:
        """All that determines its verdict on a text."""
        asked = self._blocks(self.task.fields) if self.kind == "language" else self._hypotheses
        return [
            self.model.identity,
            self.kind,
            self.outputs,
            self.task.labels,
            self.task.keep_break_tags,
            asked,
            # Labels that begin one another are told apart differently from the first release.
            *([self._answers] if self.kind == "language" and begins_another(self.task.labels) else []),
        ]

    @property
    def _answers(self) -> tuple[str, ...]:
        plain = self.task.model_copy(update={"chat": False})
        if self.model.capabilities.served or not begins_another(self.task.labels):
            return plain.kind.shared_continuations
        return scored_continuations(plain, load_tokenizer(self.model))

    @cached_property
    def frame_length(self) -> int:
        """The characters that a language model is shown beside a text."""
        return sum(map(len, self._blocks(("",) * len(self.task.fields))))

    def verdicts(self, loaded: Any, rows: Sequence[Fields]) -> list[Verdict]:
        """Labels each row. `loaded` is this judge's engine or classifier."""
        if not rows:
            return []
        if self.kind == "language":
            return self._by_scoring(loaded, rows)
        shown = [tuple(map(self.task.shown, row)) for row in rows]
        if self.kind == "classifier":
            return [self._by_name(found) for found in loaded.classify(shown)]
        pairs = [("\n".join(row), hypothesis) for row in shown for hypothesis in self._hypotheses]
        entailed = iter(found[self.outputs.index("entailment")] for found in loaded.classify(pairs))
        return [self._normalised([next(entailed) for _ in self.task.labels]) for _ in rows]

    @property
    def _hypotheses(self) -> list[str]:
        stem = "The sentiment of this text is" if is_sentiment(self.task) else "This example is"
        return [f"{stem} {label.lower()}." for label in self.task.labels]

    def _by_name(self, found: Sequence[float]) -> Verdict:
        totals: dict[str | None, float] = {}
        for label, probability in zip(self.outputs, found, strict=True):
            totals[label] = totals.get(label, 0.0) + probability
        return Verdict(max(totals, key=totals.__getitem__), [totals[label] for label in self.task.labels])

    def _normalised(self, weights: Sequence[float]) -> Verdict:
        best = max(weights)
        total = sum(weights)
        label = self.task.labels[weights.index(best)] if weights.count(best) == 1 else None
        return Verdict(label, [weight / total if total else 0.0 for weight in weights])

    def _by_scoring(self, engine: Any, rows: Sequence[Fields]) -> list[Verdict]:
        windows = [self._requests(row) for row in rows]
        scores = iter(engine.score([request for requests in windows for request in requests]))
        verdicts = []
        for requests in windows:
            own = [next(scores) for _ in requests]
            found = [self._from_score(score).probabilities for score in own]
            verdict = self._normalised([sum(p[i] for p in found) for i in range(len(self.task.labels))])
            verdicts.append(replace(verdict, failed=any(score.scored_by == "failed" for score in own)))
        return verdicts

    def _from_score(self, score: Score) -> Verdict:
        if all(logprob is None for logprob in score.logprobs):
            return self._normalised([float(i == score.answer) for i in range(len(self.task.labels))])
        return self._normalised([0.0 if logprob is None else math.exp(logprob) for logprob in score.logprobs])

    def _blocks(self, fields: Fields) -> list[str]:
        """Writes the task's own prompt, which suits base, instruction and reasoning models alike."""
        task = self.task
        instruction = task.instruction or f"The task is {task.name}. The labels are {', '.join(task.labels)}."
        return task.model_copy(update={"instruction": instruction}).kind.blocks(
            self.demos, Example("", tuple(fields), "")
        )

    def _requests(self, fields: Fields) -> list[ScoreRequest]:
        """Builds a request for each window of the longest field, or none if not even a word of it fits."""
        blocks = self._blocks(fields)
        answers = self._answers
        tokenizer = load_tokenizer(self.model)
        window = self.model.window
        if not tokenizer or not window or tokenizer.scoring_ids(blocks, answers).length <= window:
            return [ScoreRequest("".join(blocks), answers)]
        at = max(range(len(fields)), key=lambda i: len(fields[i]))
        before, text, after = fields[:at], fields[at], fields[at + 1 :]
        if (
            len(text) < 2
            or tokenizer.scoring_ids(self._blocks((*before, "a", *after)), answers).length > window
        ):
            return []
        space = text.find(" ", len(text) // 2, len(text) * 3 // 4)
        cut = space if space > 0 else len(text) // 2
        return [
            r for half in (text[:cut], text[cut:]) for r in self._requests((*before, half.strip(), *after))
        ]


def judge_demos(task: Task, examples: Sequence[Mapping[str, str]]) -> tuple[Example, ...]:
    """Takes two demonstrations of each label from worked examples, or none if they lack a label."""
    demos = []
    # Neither a run nor an alternation, which a small model would continue.
    for place, label in enumerate([*task.labels, *reversed(task.labels)]):
        # A text that stays the same under two labels shows neither.
        own = [one for one in examples if label in one and [*one.values()].count(one[label]) == 1]
        if not own:
            return ()
        example = own[place % len(own)]
        keys = (label if index == task.edit_index else field for index, field in enumerate(task.fields))
        demos.append(Example("", tuple(example[key] for key in keys), label))
    return tuple(dict.fromkeys(demos))


def classifier_judge(model: Model, task: Task, names: Sequence[str], given: Mapping[str, str]) -> Judge:
    """Matches the classifier's label `names` to the task's, or says what to write."""
    known = {label.casefold(): label for label in task.labels}
    listed = (
        f"{model.spec.label} answers {', '.join(names)}, and the task's labels are {', '.join(task.labels)}."
    )
    for name, label in given.items():
        if name not in names or label.casefold() not in known:
            raise UserError(f"judge_labels cannot map '{name}' to '{label}': {listed}")
    outputs = tuple(known.get(given.get(name, name).casefold()) for name in names)
    if set(task.labels) <= set(outputs):
        return Judge(model, task, "classifier", outputs)
    if not given and "entailment" in map(str.casefold, names):
        return Judge(model, task, "zero-shot", tuple(map(str.casefold, names)))
    example = ", ".join(f"{name}: {label}" for name, label in zip(names, task.labels, strict=False))
    raise UserError(f"{listed}\nSay which is which, in the form `judge_labels: {{{example}}}`.")
