"""`sentences`: rewrite a text sentence by sentence, check each one, and repair only those that fail.

A guide reads each sentence and each of its clauses. Where one still speaks for the old label after the first
rewrite, the guide finds the words to blame, and the writer has to replace them. A sentence that no repair
turns is left out, while the edit stays near its original.
"""

from collections.abc import Mapping, Sequence

from pydantic import Field, NonNegativeInt

from ...core.engine import Engine
from ...core.text import sentence_spans
from ...tokenization.tokenizer import CHARACTERS_PER_TOKEN
from ..attempts import Attempt, EditRequest
from ..prompts import PROMPT_TOKENS
from .base import GenerationMethod, MethodModels, MethodOptions, TokenEstimate
from .drafts import Draft, Guide
from .phrases import short_sentence_spans
from .sentence_checks import Sentence, failing, guilty_words, read_versions
from .sentence_examples import built_in_sentences
from .sentence_prompts import IN_WORDS, SentencePrompts, replacements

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
    default_examples = staticmethod(built_in_sentences)

    def write(self, edits: Sequence[EditRequest], models: MethodModels) -> list[Attempt | None]:
        guide = Guide(self.task, models)
        drafts = [Draft[Sentence](edit, self) for edit in edits]
        prompts = {draft: SentencePrompts(self, draft) for draft in drafts}
        _split(drafts, guide)
        due = [sentence for draft in drafts for sentence in _worth_rewriting(draft)]
        _ask([(sentence, "", False) for sentence in due], prompts, models.writer, guide)
        for _ in range(self.options.repairs):
            due = failing(drafts, guide)
            asks = []
            for sentence, words in zip(due, guilty_words(due, guide), strict=True):
                asks.append((sentence, words, words in sentence.named))
                sentence.named.append(words)
            _ask(asks, prompts, models.writer, guide)
        for draft in drafts:
            _drop_failures(draft, self.options.drop_within)
        return [_result(draft) for draft in drafts]

    def instructions(self) -> list[str]:
        return [*super().instructions(), IN_WORDS]

    def estimate(self, text: str) -> TokenEstimate:
        """Most sentences are rewritten once. On IMDB, a round of repairs decodes half as much again."""
        passes = 1 + self.options.repairs / 2
        length = passes * len(text) / CHARACTERS_PER_TOKEN
        requests = passes * len(sentence_spans(text))
        examples = sum(len(text) for one in self.settings.examples for text in one.values())
        prefix = PROMPT_TOKENS + examples / CHARACTERS_PER_TOKEN
        return TokenEstimate(requests, read=length + requests * prefix, written=length)


def _split(drafts: Sequence[Draft[Sentence]], guide: Guide) -> None:
    """Gives each draft its sentences, as the guide reads them."""
    spans = {draft: short_sentence_spans(draft.text) for draft in drafts}
    texts = [(draft, draft.text[start:end]) for draft in drafts for start, end in spans[draft]]
    found = iter(read_versions(texts, guide))
    for draft in drafts:
        versions = {span: next(found) for span in spans[draft]}
        scale = max([1, *(abs(version.strength) for version in versions.values())])
        draft.parts = [
            Sentence(draft, span, span, current=one, scale=scale) for span, one in versions.items()
        ]


def _worth_rewriting(draft: Draft[Sentence]) -> list[Sentence]:
    """Skips the sentences that clearly have the label wanted, unless the guide thinks that all do."""
    return [sentence for sentence in draft.parts if sentence.doubt() > _ALREADY_TURNED] or draft.parts


def _ask(
    asks: Sequence[Ask], prompts: Mapping[Draft[Sentence], SentencePrompts], writer: Engine, guide: Guide
) -> None:
    """Has the sentences rewritten, and keeps each rewrite that is no step back."""
    requests = [
        prompts[one.draft].request(one.current.text, words, sampled, one.span, len(one.named), words)
        for one, words, sampled in asks
    ]
    rewrites = [
        (one, text)
        for (one, words, _), reply in zip(asks, writer.generate(requests) if requests else [], strict=True)
        if (text := one.draft.read(reply, prompts[one.draft].rewrite, one.current.text, words))
    ]
    versions = read_versions([(sentence.draft, text) for sentence, text in rewrites], guide)
    for (sentence, text), version in zip(rewrites, versions, strict=True):
        if sentence.doubt(version) <= sentence.doubt() + _NOISE:
            sentence.current = version
            sentence.rewrite = "" if text == sentence.text else text
        else:
            sentence.draft.faults.append(("label_not_flipped", text))


def _drop_failures(draft: Draft[Sentence], within: float) -> None:
    """Leaves out whole sentences that would contradict the rest, the worst first."""
    whole = set(sentence_spans(draft.text))
    for sentence in sorted(draft.parts, key=lambda one: -one.doubt()):
        if sentence.fails and sentence.span in whole:
            draft.leave_out(sentence.span, within)


def _result(draft: Draft[Sentence]) -> Attempt | None:
    causes = [old for one in draft.rewritten for old, _ in replacements(one.text, one.rewrite)]
    return draft.result(causes, if_untouched="empty")
