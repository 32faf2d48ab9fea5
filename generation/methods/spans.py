"""`spans`: rewrite only the words that carry the label, and splice them in.

A guide finds the phrases that speak for a text's label, and in each the words whose removal weakens it most.
The model writes a replacement for those words, which stays only if the guide finds the phrase turned.
A phrase that fails is asked for again with more of it marked, and a text that has not turned as a whole
has its weaker phrases rewritten too. A sentence that still speaks for the old label is then left out.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations

from ...core.text import sentence_spans
from ...tokenization.tokenizer import CHARACTERS_PER_TOKEN
from ..attempts import Attempt, EditRequest, distance
from ..prompts import PROMPT_TOKENS
from ..replies import UnusableReply
from .base import GenerationMethod, MethodModels, TokenEstimate
from .phrases import phrase_spans
from .span_drafts import MARKS, Draft, Phrase
from .span_prompts import replacement, replacement_request

# Chosen on the train split of the human IMDB pairs.
_STRONG, _WEAK = 0.7, 0.4
"""A phrase's strength, as a share of the text's strongest, at which it is rewritten at once or at need."""
_ROUNDS = 4
_TURNED = -6.0
"""A whole text of this strength needs no further round."""
_CONTRARY = 0.5
"""The share at which an edited sentence still contradicts the rest, and is left out."""
_MOST_DISTANCE = 0.35
"""No sentence is left out that would take the edit further from its original."""


Strengths = Callable[[Sequence[tuple[Draft, str]]], list[float]]


class SpansMethod(GenerationMethod):
    version = 2
    templates = {
        "spans": (
            "In the task of {task}, each {label} text is rewritten so that it is {target}. "
            "The words in brackets are changed."
        )
    }
    needs_guide = True
    needs_examples = True
    final_faults = ("too_long", "no_spans")

    @property
    def uses_chat(self) -> bool:
        """Only a pair of labels that no worked example shows is asked for in words."""
        pairs = combinations(self.task.labels, 2)
        return not all(any(a in one and b in one for one in self.settings.examples) for a, b in pairs)

    def write(self, edits: Sequence[EditRequest], models: MethodModels) -> list[Attempt | None]:
        strengths = partial(self._strengths, models)
        drafts = [Draft(edit, edit.example.fields[self.task.edit_index]) for edit in edits]
        phrases = [
            Phrase(draft, span, sentence)
            for draft in drafts
            for sentence in sentence_spans(draft.text)
            for span in phrase_spans(draft.text, sentence)
        ]
        for phrase, strength in zip(phrases, strengths([(p.draft, p.text) for p in phrases]), strict=True):
            phrase.strength = strength
            phrase.draft.phrases.append(phrase)
        unturned = drafts
        for number in range(_ROUNDS):
            # A strong phrase left standing would contradict the rest, so it gets a second ask in any case.
            due = [phrase for draft in drafts for phrase in draft.due(_STRONG, 2)]
            if number:
                unturned = [draft for draft in unturned if draft.due(_WEAK, len(MARKS))]
                found = strengths([(draft, draft.edited) for draft in unturned])
                unturned = [
                    draft for draft, strength in zip(unturned, found, strict=True) if strength > _TURNED
                ]
                due += [phrase for draft in unturned for phrase in draft.due(_WEAK, len(MARKS))]
            if due := list(dict.fromkeys(due)):
                _weigh([phrase for phrase in due if not phrase.weights], strengths)
                self._replace_words(due, models)
        _drop_contradictions([draft for draft in drafts if draft.rewritten], strengths)
        return [draft.result() for draft in drafts]

    def estimate(self, text: str) -> TokenEstimate:
        """Each sentence is scored twice, and about half are edited."""
        length = len(text) / CHARACTERS_PER_TOKEN
        requests = 2.5 * len(sentence_spans(text))
        return TokenEstimate(requests, read=2 * (length + requests * PROMPT_TOKENS), written=length / 3)

    def _strengths(self, models: MethodModels, parts: Sequence[tuple[Draft, str]]) -> list[float]:
        """Asks the guide for the log-odds of the old label against the one wanted, for each text."""
        assert models.guide, "the method needs a guide"
        found = []
        verdicts = models.guide([draft.edit.fields_with(text, self.task) for draft, text in parts])
        for (draft, _), verdict in zip(parts, verdicts, strict=True):
            if verdict.failed:
                draft.faults.append(("error", ""))
            found.append(verdict.log_odds(self.task, draft.edit))
        return found

    def _replace_words(self, phrases: Sequence[Phrase], models: MethodModels) -> None:
        """Asks for a replacement in each phrase, and keeps it if the guide finds the phrase turned."""
        requests = []
        for phrase in phrases:
            edit = phrase.draft.edit
            seed = (edit.number, phrase.span, phrase.asks)
            if (
                MARKS[phrase.asks] in MARKS[: phrase.asks]
            ):  # The same prompt again, so sample as a retry does.
                edit = replace(edit, number=edit.number + 1)
            requests.append(replacement_request(self, edit, phrase.marked, *seed))
        offers = []
        for phrase, reply in zip(phrases, models.writer.generate(requests), strict=True):
            marked = phrase.marked
            phrase.asks += 1
            phrase.draft.tokens += reply.tokens
            try:
                if reply.finish == "error":
                    raise UnusableReply("error")
                offers.append((phrase, marked.words, "".join(replacement(reply, marked))))
            except UnusableReply as fault:
                phrase.draft.faults.append((str(fault), reply.text))
        found = self._strengths(models, [(phrase.draft, rewrite) for phrase, _, rewrite in offers])
        for (phrase, cause, rewrite), strength in zip(offers, found, strict=True):
            if strength < 0:
                phrase.cause = cause
                phrase.rewrite = rewrite
            else:
                phrase.draft.faults.append(("label_not_flipped", rewrite))


def _drop_contradictions(drafts: Sequence[Draft], strengths: Strengths) -> None:
    """Leaves out sentences that still speak for the old label. A forced rewrite would break the grammar."""
    sentences = [(draft, span) for draft in drafts for span in sentence_spans(draft.text)]
    found = strengths([(draft, draft.sentence(span)) for draft, span in sentences])
    for strength, (draft, span) in sorted(zip(found, sentences, strict=True), key=lambda pair: -pair[0]):
        if strength > max(0, _CONTRARY * draft.strongest):
            draft.left_out.add(span)
            if not draft.rewritten or distance(draft.text, draft.edited) > _MOST_DISTANCE:
                draft.left_out.remove(span)


def _weigh(phrases: Sequence[Phrase], strengths: Strengths) -> None:
    """Finds how much each word adds to its phrase's strength."""
    split = [(phrase, phrase.text.split()) for phrase in phrases]
    without = [
        (phrase.draft, " ".join(words[:at] + words[at + 1 :]))
        for phrase, words in split
        for at in range(len(words))
    ]
    found = iter(strengths(without))
    for phrase, words in split:
        phrase.weights = [phrase.strength - next(found) for _ in words]
