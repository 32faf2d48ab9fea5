"""`spans`: rewrite only the words that carry the label, and splice them in.

A guide finds the phrases that speak for a text's label, and in each the words whose removal weakens it most.
The model writes a replacement for those words, which stays only if the guide finds the phrase turned.
A phrase that fails is asked for again with more of it marked, and a text that has not turned as a whole
has its weaker phrases rewritten too. A sentence that still speaks for the old label is then left out.
"""

import math
from collections.abc import Callable, Sequence

from ...core.engine import Engine
from ...core.text import sentence_spans
from ..attempts import Attempt, distance
from ..bank import ResolvedBank
from ..judging import Fields, Verdict
from ..replies import Unusable
from .phrases import phrase_spans
from .rewriting import Order
from .span_drafts import MARKS, Draft, Phrase
from .span_prompts import replacement, replacement_request

Guide = Callable[[Sequence[Fields]], list[Verdict]]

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


def by_spans(
    recipe: ResolvedBank, engine: Engine, guide: Guide, orders: Sequence[Order]
) -> list[Attempt | None]:
    task = recipe.task

    def strengths(parts: Sequence[tuple[Draft, str]]) -> list[float]:
        """The log-odds of each row's old label against the one wanted, with this text as its field."""
        found = []
        verdicts = guide([draft.row.fields_with(text, task) for draft, text in parts])
        for (draft, _), verdict in zip(parts, verdicts, strict=True):
            chances = dict(zip(task.labels, verdict.probabilities, strict=True))
            found.append(
                math.log((chances[draft.row.example.label] + 1e-9) / (chances[draft.row.target] + 1e-9))
            )
        return found

    drafts = unturned = [Draft(row, number, row.example.fields[task.edit_index]) for row, number in orders]
    phrases = [
        Phrase(draft, span, sentence)
        for draft in drafts
        for sentence in sentence_spans(draft.text)
        for span in phrase_spans(draft.text, sentence)
    ]
    for phrase, strength in zip(phrases, strengths([(p.draft, p.text) for p in phrases]), strict=True):
        phrase.strength = strength
        phrase.draft.phrases.append(phrase)
    for number in range(_ROUNDS):
        # A strong phrase left standing would contradict the rest, so it gets a second ask in any case.
        due = [phrase for draft in drafts for phrase in draft.due(_STRONG, 2)]
        if number:
            unturned = [draft for draft in unturned if draft.due(_WEAK, len(MARKS))]
            found = strengths([(draft, draft.edited) for draft in unturned])
            unturned = [draft for draft, strength in zip(unturned, found, strict=True) if strength > _TURNED]
            due += [phrase for draft in unturned for phrase in draft.due(_WEAK, len(MARKS))]
        if due:
            _weigh([phrase for phrase in dict.fromkeys(due) if not phrase.weights], strengths)
            _ask(recipe, engine, list(dict.fromkeys(due)), strengths)
    _leave_out_contradictions([draft for draft in drafts if draft.rewritten], strengths)
    return [draft.result() for draft in drafts]


def _leave_out_contradictions(drafts: Sequence[Draft], strengths: Strengths) -> None:
    """Strongest first. This decodes nothing, and unlike a forced rewrite it keeps the grammar."""
    sentences = [(draft, span) for draft in drafts for span in sentence_spans(draft.text)]
    found = strengths([(draft, draft.sentence(span)) for draft, span in sentences])
    for strength, (draft, span) in sorted(zip(found, sentences, strict=True), key=lambda pair: -pair[0]):
        if strength > max(0, _CONTRARY * draft.strongest):
            draft.left_out.add(span)
            if not draft.rewritten or distance(draft.text, draft.edited) > _MOST_DISTANCE:
                draft.left_out.remove(span)


def _weigh(phrases: Sequence[Phrase], strengths: Strengths) -> None:
    split = [(phrase, phrase.text.split()) for phrase in phrases]
    without = [
        (phrase.draft, " ".join(words[:at] + words[at + 1 :]))
        for phrase, words in split
        for at in range(len(words))
    ]
    found = iter(strengths(without))
    for phrase, words in split:
        phrase.weights = [phrase.strength - next(found) for _ in words]


def _ask(recipe: ResolvedBank, engine: Engine, phrases: Sequence[Phrase], strengths: Strengths) -> None:
    requests = []
    for phrase in phrases:
        draft, is_repeat = phrase.draft, MARKS[phrase.asks] in MARKS[: phrase.asks]
        seed = (draft.number, phrase.span, phrase.asks)
        requests.append(
            replacement_request(recipe, draft.row, phrase.marked, draft.number + is_repeat, *seed)
        )
    offers = []
    for phrase, reply in zip(phrases, engine.generate(requests), strict=True):
        marked = phrase.marked
        phrase.asks += 1
        phrase.draft.tokens += reply.tokens
        try:
            if reply.finish == "error":
                raise Unusable("error")
            offers.append((phrase, marked.words, "".join(replacement(reply, marked))))
        except Unusable as fault:
            phrase.draft.faults.append((str(fault), reply.text))
    found = strengths([(phrase.draft, rewrite) for phrase, _, rewrite in offers])
    for (phrase, cause, rewrite), strength in zip(offers, found, strict=True):
        if strength < 0:
            phrase.cause, phrase.rewrite = cause, rewrite
        else:
            phrase.draft.faults.append(("label_not_flipped", rewrite))
