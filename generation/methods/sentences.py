"""`sentences`: rewrite a text sentence by sentence, check each one, and repair only those that fail.

A guide reads each sentence and each of its clauses. Where one still speaks for the old label after the first
rewrite, the guide finds the words to blame, and the writer has to replace them. A sentence that no repair
turns is left out, while the edit stays near its original.
"""

from collections.abc import Sequence

from pydantic import Field, NonNegativeInt

from ...core.text import sentence_spans
from ...tasks.task import Task
from ...tokenization.tokenizer import CHARACTERS_PER_TOKEN
from ..attempts import Attempt, EditRequest, distance
from ..prompts import PROMPT_TOKENS
from ..replies import UnusableReply
from .base import GenerationMethod, MethodModels, MethodOptions, TokenEstimate
from .sentence_checks import SentenceChecker, doubt, fails
from .sentence_drafts import Sentence, SentenceDraft, Version, short_sentence_spans
from .sentence_examples import WorkedExample, built_in_sentences
from .sentence_prompts import SentencePrompts

_ALREADY_TURNED = -0.6
"""A sentence with less doubt than this is not sent to the writer."""
_NOISE = 0.05
"""A rewrite may add this much doubt. A sure guide does not notice when one of several faults is mended."""

Ask = tuple[Sentence, str, bool]
"""A sentence, the words that must be replaced if any, and whether to sample."""


class SentencesMethod(GenerationMethod):
    class Options(MethodOptions):
        repairs: NonNegativeInt = 2
        """How often to ask again for a sentence that still speaks for the old label."""
        drop_within: float = Field(default=0.2, ge=0)
        """Such a sentence is then left out, if the edit's distance stays within this. 0 keeps them all."""

    version = 3
    templates = {
        "sentences": (
            "In the task of {task}, each {label} text is rewritten so that all of it is {target}. "
            "The other words stay as they are."
        )
    }
    needs_guide = True
    needs_examples = True

    @staticmethod
    def default_examples(task: Task) -> Sequence[WorkedExample]:
        return built_in_sentences(task)

    def write(self, edits: Sequence[EditRequest], models: MethodModels) -> list[Attempt | None]:
        checker = SentenceChecker(self.task, models)
        drafts = self._drafts(edits, checker)
        due = [sentence for draft in drafts for sentence in _worth_rewriting(draft)]
        self._ask([(sentence, "", False) for sentence in due], models, checker)
        for _ in range(self.options.repairs):
            due = checker.failing(drafts)
            asks = []
            for sentence, words in zip(due, checker.guilty_words(due), strict=True):
                asks.append((sentence, words, words in sentence.named))
                sentence.named.append(words)
            self._ask(asks, models, checker)
        for draft in drafts:
            self._drop_failures(draft)
        return [draft.result() for draft in drafts]

    def estimate(self, text: str) -> TokenEstimate:
        """Most sentences are rewritten once. On IMDB, a round of repairs decodes half as much again."""
        passes = 1 + self.options.repairs / 2
        length = passes * len(text) / CHARACTERS_PER_TOKEN
        requests = passes * len(sentence_spans(text))
        examples = sum(len(text) for one in self.settings.examples for text in one.values())
        prefix = PROMPT_TOKENS + examples / CHARACTERS_PER_TOKEN
        return TokenEstimate(requests, read=length + requests * prefix, written=length)

    def _drafts(self, edits: Sequence[EditRequest], checker: SentenceChecker) -> list[SentenceDraft]:
        drafts = [
            SentenceDraft(edit, edit.example.fields[self.task.edit_index], SentencePrompts(self, edit))
            for edit in edits
        ]
        places = [(draft, span) for draft in drafts for span in short_sentence_spans(draft.text)]
        versions = checker.versions([(draft, draft.text[start:end]) for draft, (start, end) in places])
        for (draft, span), version in zip(places, versions, strict=True):
            draft.sentences.append(Sentence(draft, span, version, version))
            draft.scale = max(draft.scale, abs(version.strength))
        return drafts

    def _ask(self, asks: Sequence[Ask], models: MethodModels, checker: SentenceChecker) -> None:
        """Has the sentences rewritten, and keeps each rewrite that is no step back."""
        requests = [
            one.draft.prompts.request(one.current.text, words, sampled, one.span, len(one.named), words)
            for one, words, sampled in asks
        ]
        replies = models.writer.generate(requests) if requests else []
        rewrites: list[tuple[Sentence, str]] = []
        for (sentence, words, _), reply in zip(asks, replies, strict=True):
            draft = sentence.draft
            draft.tokens += reply.tokens
            try:
                if reply.finish == "error":
                    raise UnusableReply("error")
                rewrites.append((sentence, draft.prompts.rewrite(reply, sentence.current.text, words)))
            except UnusableReply as fault:
                draft.faults.append((str(fault), reply.text))
        versions = checker.versions([(sentence.draft, text) for sentence, text in rewrites])
        for (sentence, _), version in zip(rewrites, versions, strict=True):
            if _is_progress(sentence, version):
                sentence.current = version
            else:
                sentence.draft.faults.append(("label_not_flipped", version.text))

    def _drop_failures(self, draft: SentenceDraft) -> None:
        """Leaves out whole sentences that would contradict the rest, the worst first."""
        whole = set(sentence_spans(draft.text))
        for sentence in sorted(draft.sentences, key=lambda one: -doubt(draft, one.current)):
            if fails(draft, sentence.current) and sentence.span in whole:
                draft.left_out.add(sentence.span)
                if not draft.rewritten or distance(draft.text, draft.edited) > self.options.drop_within:
                    draft.left_out.remove(sentence.span)


def _worth_rewriting(draft: SentenceDraft) -> list[Sentence]:
    """Skips the sentences that clearly have the label wanted, unless the guide thinks that all do."""
    due = [one for one in draft.sentences if doubt(draft, one.current) > _ALREADY_TURNED]
    return due or draft.sentences


def _is_progress(sentence: Sentence, version: Version) -> bool:
    draft = sentence.draft
    return doubt(draft, version) <= doubt(draft, sentence.current) + _NOISE
