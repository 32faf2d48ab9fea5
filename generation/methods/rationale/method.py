"""`rationale`: the writer names the words that caused the label, and then edits those words.

Asked for a whole text or a passage, a small writer copies it or rewrites all of it. So step 2 asks for each
sentence that holds named words by itself. All other sentences stay as they are.
"""

from collections.abc import Mapping, Sequence

from pydantic import NonNegativeInt, PositiveInt

from ....core.engine import Engine
from ....core.text import sentence_spans, word_count
from ....tokenization.tokenizer import CHARACTERS_PER_TOKEN
from ...attempts import Attempt, EditRequest
from ...prompts import PROMPT_TOKENS
from ..base import GenerationMethod, MethodModels, MethodOptions, TokenEstimate
from ..drafts import Draft
from .editing import IN_WORDS, INSTRUCTION, EditingPrompts
from .examples import built_in_passages
from .naming import REPLY_FORMAT, named_words, naming_request
from .passages import Line, Passage, passages_of


class RationaleMethod(GenerationMethod):
    class Options(MethodOptions):
        passage_words: PositiveInt = 120
        """Step 1 reads a text in passages of about this length. In a longer one, a writer overlooks more."""
        repairs: NonNegativeInt = 1
        """How often to ask again for a sentence that the writer did not edit."""

    version = 2
    templates = {
        "rationale": (
            "In the task of {task}, the label of the following text is {label}. Identify the rationale, "
            "which refers to the words that caused the label.\n{text}"
        ),
        "counterfactual": "{label}: {text}\nRationale: {rationale}",
    }
    needs_examples = True
    default_examples = staticmethod(built_in_passages)
    hint = "This recipe takes a writer of about 3B parameters or more. Try `method: spans`, or a larger one."

    def write(self, edits: Sequence[EditRequest], models: MethodModels) -> list[Attempt | None]:
        drafts = [Draft[Line](edit, self) for edit in edits]
        passages = [one for draft in drafts for one in passages_of(draft, self.options.passage_words)]
        self._name_words(passages, models.writer)
        prompts = {draft: EditingPrompts(self, draft) for draft in drafts}
        for repair in range(1 + self.options.repairs):
            self._edit_words(prompts, models.writer, repair)
        return [_result(draft) for draft in drafts]

    def instructions(self) -> list[str]:
        return [*super().instructions(), REPLY_FORMAT, INSTRUCTION, IN_WORDS]

    def estimate(self, text: str) -> TokenEstimate:
        """Step 1 takes a request for each passage. On IMDB, step 2 takes one for four sentences in five."""
        length = len(text) / CHARACTERS_PER_TOKEN
        passages = 1 + word_count(text) // self.options.passage_words
        requests = passages + 0.8 * len(sentence_spans(text))
        examples = sum(len(text) for one in self.settings.examples for text in one.values())
        prefix = PROMPT_TOKENS + 1.3 * examples / CHARACTERS_PER_TOKEN
        return TokenEstimate(requests, read=2.5 * length + requests * prefix, written=1.4 * length)

    def _name_words(self, passages: Sequence[Passage], writer: Engine) -> None:
        requests = [naming_request(self, passage) for passage in passages]
        for passage, reply in zip(passages, writer.generate(requests) if requests else [], strict=True):
            if (found := passage.draft.read(reply, named_words, passage)) is None:
                passage.lines[0].failure = passage.draft.faults[-1]
            for line, words in found or ():
                line.named = sorted([*line.named, words], key=line.text.index)

    def _edit_words(self, prompts: Mapping[Draft[Line], EditingPrompts], writer: Engine, repair: int) -> None:
        due = [line for draft in prompts for line in draft.parts if line.named and not line.rewrite]
        requests = [prompts[line.draft].request(line, repair) for line in due]
        for line, reply in zip(due, writer.generate(requests) if requests else [], strict=True):
            line.rewrite = line.draft.read(reply, prompts[line.draft].rewrite, line, repair) or ""
            line.failure = None if line.rewrite else line.draft.faults[-1]


def _result(draft: Draft[Line]) -> Attempt | None:
    """A sentence that the writer kept may be neutral. One that it did not answer for spoils the edit."""
    causes = [words for line in draft.rewritten for words in line.named]
    attempt = draft.result(causes, if_untouched="no_spans")
    # A model that continues a pattern refuses nothing. If it runs on, that is no worse than a copy.
    for line in draft.parts if attempt and draft.asks_in_words else ():
        if line.failure and line.failure[0] not in ("unchanged", "too_distant"):
            return Attempt(fault=line.failure[0], reply=line.failure[1], tokens=draft.tokens)
    return attempt
