"""Asks the guide which sentences still speak for the old label, and which of their words are to blame."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from ...core.text import Span, split_words
from .drafts import Draft, Guide, Part, Reading
from .phrases import phrase_spans

# Shares of a text's scale, chosen on the train split of the human IMDB pairs.
_FAILING = 0.2
_CLAUSE_ALLOWANCE = 0.5
"""A clause counts this much less than a sentence, since a guide often misreads one out of its context."""
_SUSPECTS = 3
"""Repairs take turns among this many runs of words."""
_LONGEST_SUSPECT = 4
"""In words."""


@dataclass(frozen=True)
class Version:
    """A sentence or a rewrite of it, as the guide reads it."""

    text: str
    strength: float
    clause: str
    """The clause that speaks most for the old label."""
    clause_strength: float


@dataclass(eq=False, kw_only=True)
class Sentence(Part):
    current: Version
    scale: float
    """The strength of the text's clearest sentence. Limits are shares of it: guides differ in sureness."""
    named: list[str] = field(default_factory=list)
    """The words that repairs have asked to replace."""

    def doubt(self, version: Version | None = None) -> float:
        """How much it, or another version of it, speaks for the old label, from about -1 to 1."""
        version = version or self.current
        return max(version.strength / self.scale, version.clause_strength / self.scale - _CLAUSE_ALLOWANCE)

    @property
    def fails(self) -> bool:
        return self.doubt() > _FAILING


def read_versions(texts: Sequence[Reading], guide: Guide) -> list[Version]:
    """Reads each sentence whole, and clause by clause."""
    asked = [
        (draft, [text, *(text[start:end] for start, end in phrase_spans(text, (0, len(text))))])
        for draft, text in texts
    ]
    versions = []
    found = guide.strengths_in_groups(asked)
    for (_, (text, *clauses)), (strength, *strengths) in zip(asked, found, strict=True):
        clause_strength, clause = max(zip(strengths, clauses, strict=True))
        versions.append(Version(text, strength, clause, clause_strength))
    return versions


def failing(drafts: Sequence[Draft[Sentence]], guide: Guide) -> list[Sentence]:
    """Lists the sentences to repair. If all pass but their text has not turned, that is the worst one."""
    due = {draft: [sentence for sentence in draft.parts if sentence.fails] for draft in drafts}
    passed = [draft for draft in drafts if draft.parts and not due[draft]]
    for draft, verdict in zip(passed, guide.verdicts([(one, one.edited) for one in passed]), strict=True):
        if verdict.label != draft.new or not draft.rewritten:
            due[draft] = [max(draft.parts, key=Sentence.doubt)]
    return [sentence for own in due.values() for sentence in own]


def guilty_words(sentences: Sequence[Sentence], guide: Guide) -> list[str]:
    """Finds, in each sentence's worst clause, the run of words whose removal weakens it most."""
    spans = [_word_spans(sentence.current.clause) for sentence in sentences]
    shortened = []
    for sentence, own in zip(sentences, spans, strict=True):
        clause = sentence.current.clause
        without = [(clause[:start] + clause[end:].lstrip()).strip() or clause for start, end in own]
        shortened.append((sentence.draft, without))
    found = guide.strengths_in_groups(shortened)
    return [_suspect(*each) for each in zip(sentences, spans, found, strict=True)]


def _suspect(sentence: Sentence, spans: Sequence[Span], without: Sequence[float]) -> str:
    """Grows each of the weightiest words over its weighty neighbours. Words not yet named come first."""
    clause = sentence.current.clause
    weights = [sentence.current.clause_strength - strength for strength in without]
    free = set(range(len(spans)))
    runs = []
    for at in sorted(free, key=lambda at: -weights[at]):
        if at not in free:
            continue
        run = [at]
        while len(run) < _LONGEST_SUSPECT and (beside := {min(run) - 1, max(run) + 1} & free):
            neighbour = max(sorted(beside), key=weights.__getitem__)
            if weights[neighbour] < abs(weights[at]) / 3:
                break
            run.append(neighbour)
        free -= {*run}
        words = clause[spans[min(run)][0] : spans[max(run)][1]]
        runs.append(words.strip('.,;:!?"()') or words)
    return min(runs[:_SUSPECTS], key=sentence.named.count, default="")


def _word_spans(text: str) -> list[Span]:
    spans = []
    end = 0
    for word in split_words(text):
        start = text.index(word, end)
        end = start + len(word)
        spans.append((start, end))
    return spans
