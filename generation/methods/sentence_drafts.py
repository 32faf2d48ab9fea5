"""A text and its sentences while `sentences` works on them."""

import re
from dataclasses import dataclass, field

from ...core.text import Span, sentence_spans, word_count
from ..attempts import Attempt, EditRequest
from .phrases import cuts, spliced
from .sentence_prompts import SentencePrompts, replacements

_MOST_WORDS = 60
_MOST_CHARACTERS = 600
_GAPS = [
    re.compile(gap)
    for gap in (r"(?<=[\u3002\uff01\uff1f])\s*|(?<=[a-z][.!?])(?=[A-Z])", r"(?<=[,;:])\s+", r"\s+", "")
]
"""Where to cut a sentence that is too long, best first."""


@dataclass(frozen=True)
class Version:
    """A sentence or a rewrite of it, as the guide reads it."""

    text: str
    strength: float
    """The log-odds of the old label against the one wanted."""
    clause: str
    """The clause that speaks most for the old label."""
    clause_strength: float


@dataclass(eq=False)
class Sentence:
    draft: "SentenceDraft"
    span: Span
    original: Version
    current: Version
    named: list[str] = field(default_factory=list)
    """The words that repairs have asked to replace."""


@dataclass(eq=False)
class SentenceDraft:
    edit: EditRequest
    text: str
    prompts: SentencePrompts
    sentences: list[Sentence] = field(default_factory=list)
    left_out: set[Span] = field(default_factory=set)
    faults: list[tuple[str, str]] = field(default_factory=list)
    """The reason for each discarded reply, and the reply."""
    tokens: int = 0
    scale: float = 1
    """The strength of its clearest sentence. Limits are shares of it, since guides differ in sureness."""

    @property
    def rewritten(self) -> list[Sentence]:
        return [
            one for one in self.sentences if one.current != one.original and one.span not in self.left_out
        ]

    @property
    def edited(self) -> str:
        rewrites = {sentence.span: sentence.current.text for sentence in self.rewritten}
        return spliced(self.text, rewrites | dict.fromkeys(cuts(self.text, self.left_out), ""))

    def result(self) -> Attempt | None:
        if any(fault == "error" for fault, _ in self.faults):
            return None
        if not self.rewritten:
            fault, reply = self.faults[0] if self.faults else ("empty", "")
            return Attempt(fault=fault, reply=reply, tokens=self.tokens)
        if self.edited.count("->") > self.text.count("->"):  # A repair's list of changes ran into the text.
            return Attempt(fault="malformed", reply=self.edited, tokens=self.tokens)
        replaced = [
            old for one in self.rewritten for old, _ in replacements(one.original.text, one.current.text)
        ]
        return Attempt(self.edited, rationale=" | ".join(replaced), tokens=self.tokens)


def short_sentence_spans(text: str) -> list[Span]:
    """Finds the sentences, and cuts up any that is too long to rewrite at once."""
    return [part for span in sentence_spans(text) for part in _halved(text, *span)]


def _halved(text: str, start: int, end: int) -> list[Span]:
    if end - start <= _MOST_CHARACTERS and word_count(text[start:end]) <= _MOST_WORDS:
        return [(start, end)] if text[start:end].strip() else []
    margin = (end - start) // 5
    gaps = next(filter(None, (list(gap.finditer(text, start + margin, end - margin)) for gap in _GAPS)))
    gap = gaps[len(gaps) // 2]
    return _halved(text, start, gap.start()) + _halved(text, gap.end(), end)
