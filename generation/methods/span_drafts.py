"""A text and its phrases while `spans` works on them."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from ...core.text import Span
from ..attempts import Attempt, EditRequest
from .phrases import MarkedPhrase, cuts, spliced

MARKS = ((0.5, 0), (0.25, 1), (0.25, 1))
"""Per ask for a phrase: the share of the greatest weight that marks a word, and words added on each side."""
_LONGEST_MARK = 5
"""In words. A model tends to copy a longer stretch as it is."""


@dataclass(eq=False)
class Draft:
    edit: EditRequest
    text: str
    phrases: list["Phrase"] = field(default_factory=list)
    faults: list[tuple[str, str]] = field(default_factory=list)
    """The reason for each discarded reply, and the reply."""
    tokens: int = 0
    left_out: set[Span] = field(default_factory=set)
    """Whole sentences."""

    @property
    def rewritten(self) -> list["Phrase"]:
        return [phrase for phrase in self.phrases if phrase.rewrite and phrase.sentence not in self.left_out]

    @property
    def edited(self) -> str:
        rewrites = {phrase.span: phrase.rewrite for phrase in self.rewritten}
        return spliced(self.text, rewrites | dict.fromkeys(cuts(self.text, self.left_out), ""))

    @property
    def strongest(self) -> float:
        return max((phrase.strength for phrase in self.phrases), default=0)

    def due(self, share: float, asks: int) -> list["Phrase"]:
        """Lists the phrases to ask for next. The strongest counts even if the guide finds it neutral."""
        least = min(self.strongest, share * self.strongest)
        return [p for p in self.phrases if p.strength >= least and not p.rewrite and p.asks < asks]

    def sentence(self, span: Span) -> str:
        """Returns the sentence at `span`, with its rewrites."""
        start, end = span
        own = {
            (p.span[0] - start, p.span[1] - start): p.rewrite for p in self.rewritten if p.sentence == span
        }
        return spliced(self.text[start:end], own)

    def result(self) -> Attempt | None:
        if any(fault == "error" for fault, _ in self.faults):
            return None
        if changed := [phrase.cause for phrase in self.rewritten]:
            return Attempt(self.edited, rationale=" | ".join(changed), tokens=self.tokens)
        fault, reply = self.faults[0] if self.faults else ("no_spans", "")
        return Attempt(fault=fault, reply=reply, tokens=self.tokens)


@dataclass(eq=False)
class Phrase:
    draft: Draft
    span: Span
    sentence: Span
    strength: float = 0
    weights: Sequence[float] = ()
    """Per word, the strength that the phrase loses without it."""
    asks: int = 0
    cause: str = ""
    rewrite: str = ""

    @property
    def text(self) -> str:
        return self.draft.text[self.span[0] : self.span[1]]

    @property
    def marked(self) -> MarkedPhrase:
        """Marks the run of words that carries the label most."""
        share, margin = MARKS[self.asks]
        greatest = max(self.weights)
        heavy = [at for at, weight in enumerate(self.weights) if weight >= min(greatest, share * greatest)]
        runs = [[at for at in heavy if first <= at < first + _LONGEST_MARK] for first in heavy]
        run = max(runs, key=lambda run: sum(self.weights[at] for at in run))
        return MarkedPhrase.of(self.text, run[0] - margin, run[-1] + 1 + margin).completed()
