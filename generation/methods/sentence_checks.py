"""Asks the guide which sentences still speak for the old label, and which of their words are to blame."""

from collections.abc import Sequence

from ...core.text import Span, split_words
from ...tasks.task import Task
from ..judging import Fields, Verdict
from .base import MethodModels
from .phrases import phrase_spans
from .sentence_drafts import Sentence, SentenceDraft, Version

# Shares of a text's scale, chosen on the train split of the human IMDB pairs.
_FAILING = 0.2
_CLAUSE_ALLOWANCE = 0.5
"""A clause counts this much less than a sentence, since a guide often misreads one out of its context."""
_SUSPECTS = 3
"""Repairs take turns among this many runs of words."""
_LONGEST_SUSPECT = 4
"""In words."""

Part = tuple[SentenceDraft, str]


def doubt(draft: SentenceDraft, version: Version) -> float:
    """How much a sentence speaks for the old label, from about -1 to 1."""
    return max(version.strength / draft.scale, version.clause_strength / draft.scale - _CLAUSE_ALLOWANCE)


def fails(draft: SentenceDraft, version: Version) -> bool:
    return doubt(draft, version) > _FAILING


class SentenceChecker:
    """Puts questions to the guide, each distinct one once."""

    def __init__(self, task: Task, models: MethodModels) -> None:
        assert models.guide, "the method needs a guide"
        self._task = task
        self._guide = models.guide
        self._known: dict[Fields, Verdict] = {}

    def versions(self, parts: Sequence[Part]) -> list[Version]:
        """Reads each sentence whole, and clause by clause."""
        clauses = [[text[a:b] for a, b in phrase_spans(text, (0, len(text)))] for _, text in parts]
        asked = [[text, *own] for (_, text), own in zip(parts, clauses, strict=True)]
        found = self._strengths([draft for draft, _ in parts], asked)
        versions = []
        for (text, *own), (strength, *strengths) in zip(asked, found, strict=True):
            clause_strength, clause = max(zip(strengths, own, strict=True))
            versions.append(Version(text, strength, clause, clause_strength))
        return versions

    def failing(self, drafts: Sequence[SentenceDraft]) -> list[Sentence]:
        """Lists the sentences to repair. If all pass but their text has not turned, that is the worst one."""
        failing = {draft: [one for one in draft.sentences if fails(draft, one.current)] for draft in drafts}
        passed = [draft for draft in drafts if draft.sentences and not failing[draft]]
        for draft, verdict in zip(passed, self._verdicts([(one, one.edited) for one in passed]), strict=True):
            if verdict.label != draft.edit.target or not draft.rewritten:
                failing[draft] = [max(draft.sentences, key=lambda one: doubt(one.draft, one.current))]
        return [sentence for own in failing.values() for sentence in own]

    def guilty_words(self, sentences: Sequence[Sentence]) -> list[str]:
        """Finds, in each sentence's worst clause, the run of words whose removal weakens it most."""
        clauses = [sentence.current.clause for sentence in sentences]
        spans = [_word_spans(clause) for clause in clauses]
        shortened = [
            [(clause[:start] + clause[end:].lstrip()).strip() or clause for start, end in own]
            for clause, own in zip(clauses, spans, strict=True)
        ]
        found = self._strengths([sentence.draft for sentence in sentences], shortened)
        return [_suspect(*each) for each in zip(sentences, spans, found, strict=True)]

    def _strengths(
        self, drafts: Sequence[SentenceDraft], texts: Sequence[Sequence[str]]
    ) -> list[list[float]]:
        """Gives the log-odds of the old label against the one wanted, for each text of each draft."""
        parts = [(draft, text) for draft, own in zip(drafts, texts, strict=True) for text in own]
        verdicts = zip(parts, self._verdicts(parts), strict=True)
        found = (verdict.log_odds(self._task, draft.edit) for (draft, _), verdict in verdicts)
        return [[next(found) for _ in own] for own in texts]

    def _verdicts(self, parts: Sequence[Part]) -> list[Verdict]:
        rows = [draft.edit.fields_with(text, self._task) for draft, text in parts]
        new = [row for row in dict.fromkeys(rows) if row not in self._known]
        self._known.update(zip(new, self._guide(new), strict=True))
        for (draft, _), row in zip(parts, rows, strict=True):
            if self._known[row].failed:
                draft.faults.append(("error", ""))
        return [self._known[row] for row in rows]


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
