"""`spans`: rewrite only the words that carry the label, and splice them in.

A guide finds the phrases that speak for a text's label, and in each the words whose removal weakens it most.
The model writes a replacement for those words, which stays only if the guide finds the phrase turned.
A phrase that fails is asked for again with more of it marked, and a text that has not turned as a whole
has its weaker phrases rewritten too. A sentence that still speaks for the old label is then left out.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations

from ...core.engine import Engine
from ...core.text import Span, sentence_spans
from ...tokenization.tokenizer import CHARACTERS_PER_TOKEN
from ..attempts import Attempt, EditRequest
from ..prompts import PROMPT_TOKENS
from .base import GenerationMethod, MethodModels, TokenEstimate
from .drafts import Draft, Guide, Part
from .phrases import MarkedPhrase, phrase_spans, spliced
from .span_prompts import IN_WORDS, replacement, replacement_request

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
_MARKS = ((0.5, 0), (0.25, 1), (0.25, 1))
"""Per ask for a phrase: the share of the greatest weight that marks a word, and words added on each side."""
_LONGEST_MARK = 5
"""In words. A model tends to copy a longer stretch as it is."""


@dataclass(eq=False)
class Phrase(Part):
    strength: float = 0
    weights: Sequence[float] = ()
    """Per word, the strength that the phrase loses without it."""
    asks: int = 0
    cause: str = ""

    @property
    def marked(self) -> MarkedPhrase:
        """Marks the run of words that carries the label most."""
        share, margin = _MARKS[self.asks]
        greatest = max(self.weights)
        heavy = [at for at, weight in enumerate(self.weights) if weight >= min(greatest, share * greatest)]
        runs = [[at for at in heavy if first <= at < first + _LONGEST_MARK] for first in heavy]
        run = max(runs, key=lambda run: sum(self.weights[at] for at in run))
        return MarkedPhrase.of(self.text, run[0] - margin, run[-1] + 1 + margin).completed()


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
        guide = Guide(self.task, models)
        drafts = [Draft[Phrase](edit, self) for edit in edits]
        _split(drafts, guide)
        unturned = drafts
        for number in range(_ROUNDS):
            # A strong phrase left standing would contradict the rest, so it gets a second ask in any case.
            due = [phrase for draft in drafts for phrase in _due(draft, _STRONG, 2)]
            if number:
                unturned = [draft for draft in unturned if _due(draft, _WEAK, len(_MARKS))]
                found = guide.strengths([(draft, draft.edited) for draft in unturned])
                unturned = [one for one, strength in zip(unturned, found, strict=True) if strength > _TURNED]
                due += [phrase for draft in unturned for phrase in _due(draft, _WEAK, len(_MARKS))]
            if due := list(dict.fromkeys(due)):
                _weigh([phrase for phrase in due if not phrase.weights], guide)
                self._replace_words(due, models.writer, guide)
        _drop_contradictions([draft for draft in drafts if draft.rewritten], guide)
        return [one.result([part.cause for part in one.rewritten], if_untouched="no_spans") for one in drafts]

    def instructions(self) -> list[str]:
        return [*super().instructions(), IN_WORDS]

    def estimate(self, text: str) -> TokenEstimate:
        """Each sentence is scored twice, and about half are edited."""
        length = len(text) / CHARACTERS_PER_TOKEN
        requests = 2.5 * len(sentence_spans(text))
        return TokenEstimate(requests, read=2 * (length + requests * PROMPT_TOKENS), written=length / 3)

    def _replace_words(self, phrases: Sequence[Phrase], writer: Engine, guide: Guide) -> None:
        """Asks for a replacement in each phrase, and keeps it if the guide finds the phrase turned."""
        requests = []
        for phrase in phrases:
            edit = phrase.draft.edit
            seed = (edit.number, phrase.span, phrase.asks)
            if _MARKS[phrase.asks] in _MARKS[: phrase.asks]:  # The same prompt again: sample as a retry does.
                edit = replace(edit, number=edit.number + 1)
            requests.append(replacement_request(self, phrase.draft, edit, phrase.marked, *seed))
        offers = []
        for phrase, reply in zip(phrases, writer.generate(requests), strict=True):
            marked = phrase.marked
            phrase.asks += 1
            if rewrite := phrase.draft.read(reply, replacement, marked):
                offers.append((phrase, marked.words, "".join(rewrite)))
        found = guide.strengths([(phrase.draft, rewrite) for phrase, _, rewrite in offers])
        for (phrase, cause, rewrite), strength in zip(offers, found, strict=True):
            if strength < 0:
                phrase.cause = cause
                phrase.rewrite = rewrite
            else:
                phrase.draft.faults.append(("label_not_flipped", rewrite))


def _split(drafts: Sequence[Draft[Phrase]], guide: Guide) -> None:
    """Gives each draft its phrases, with their strengths."""
    phrases = [
        Phrase(draft, span, sentence)
        for draft in drafts
        for sentence in sentence_spans(draft.text)
        for span in phrase_spans(draft.text, sentence)
    ]
    for phrase, strength in zip(phrases, guide.strengths([(p.draft, p.text) for p in phrases]), strict=True):
        phrase.strength = strength
        phrase.draft.parts.append(phrase)


def _strongest(draft: Draft[Phrase]) -> float:
    return max((phrase.strength for phrase in draft.parts), default=0)


def _due(draft: Draft[Phrase], share: float, asks: int) -> list[Phrase]:
    """Lists the phrases to ask for next. The strongest counts even if the guide finds it neutral."""
    least = min(_strongest(draft), share * _strongest(draft))
    return [one for one in draft.parts if one.strength >= least and not one.rewrite and one.asks < asks]


def _weigh(phrases: Sequence[Phrase], guide: Guide) -> None:
    """Finds how much each word adds to its phrase's strength."""
    shortened = []
    for phrase in phrases:
        words = phrase.text.split()
        shortened.append((phrase.draft, [" ".join(words[:at] + words[at + 1 :]) for at in range(len(words))]))
    for phrase, without in zip(phrases, guide.strengths_in_groups(shortened), strict=True):
        phrase.weights = [phrase.strength - strength for strength in without]


def _drop_contradictions(drafts: Sequence[Draft[Phrase]], guide: Guide) -> None:
    """Leaves out sentences that still speak for the old label. A forced rewrite would break the grammar."""
    sentences = [(draft, span) for draft in drafts for span in sentence_spans(draft.text)]
    found = guide.strengths([(draft, _edited_sentence(draft, span)) for draft, span in sentences])
    for strength, (draft, span) in sorted(zip(found, sentences, strict=True), key=lambda pair: -pair[0]):
        if strength > max(0, _CONTRARY * _strongest(draft)):
            draft.leave_out(span, _MOST_DISTANCE)


def _edited_sentence(draft: Draft[Phrase], span: Span) -> str:
    start, end = span
    own = {(p.span[0] - start, p.span[1] - start): p.rewrite for p in draft.rewritten if p.sentence == span}
    return spliced(draft.text[start:end], own)
