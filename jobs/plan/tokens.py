"""Counts the tokens of a sample of prompts under a model's tokenizer and window, for `plan`."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from os.path import commonprefix

from ...core.cell import Overflow
from ...core.records import Example
from ...evaluation.fitting import Fitter
from ...tasks.presentation import Presentation
from ...tasks.prompt import Fitted
from ...tokenization.tokenizer import CHARACTERS_PER_TOKEN, Ids
from .samples import Demos, QuerySample


@dataclass(frozen=True)
class PromptGroup:
    """Queries that are fitted alike: the same demonstrations, kept and shortened in the same way."""

    fitted: Fitted
    """The first query's prompt."""
    queries: int
    tokens: int
    """The total over all their prompts."""
    prefix: int
    """Tokens that their prompts share."""


class PromptMeasurer:
    """Groups queries by how their prompts are fitted, while fitting only a few.

    Fitting depends on a query only through its length. So, with queries sorted by length, a binary search
    finds where each group ends.
    """

    def __init__(self, fitter: Fitter) -> None:
        self._fitter = fitter
        self._lengths = cache(self._measure)
        self._frame = tokens_of(fitter.write((), fitter.blank_query))

    def groups(
        self, sample: QuerySample, presentation: Presentation, overflow: Overflow
    ) -> list[PromptGroup]:
        policy = "drop" if overflow == "error" else overflow
        return [
            group
            for demos, some in sample.groups
            for group in self._groups(*presentation.arrange(demos, sample.ranks), some, policy)
        ]

    def query_tokens(self, query: Example) -> int:
        return self._lengths(query)[1]

    def _measure(self, query: Example) -> tuple[int, int]:
        """The room that a query needs, and its tokens. Of its continuations, only the longest must fit."""
        fitted = self._fitter.write((), query)
        return fitted.ids.length if fitted.ids else tokens_of(fitted), tokens_of(fitted)

    def _groups(
        self, demos: Demos, ranks: Sequence[int], queries: Sequence[Example], overflow: Overflow
    ) -> Iterator[PromptGroup]:
        queries = sorted(queries, key=lambda query: self._lengths(query)[0])
        needs, lengths = zip(*map(self._lengths, queries), strict=True)
        fit = cache(lambda index: self._fitter.fit(demos, ranks, queries[index], overflow))
        start = 0
        while start < len(queries):
            first = fit(start)
            last = start
            beyond = len(queries)
            probe = beyond - 1
            while last + 1 < beyond:
                alike = needs[probe] == needs[last] or _outcome(fit(probe)) == _outcome(first)
                last, beyond = (probe, beyond) if alike else (last, probe)
                probe = (last + beyond) // 2
            count = beyond - start
            tokens = tokens_of(first)
            if first.query_shortened or (first.overflowed and overflow.startswith("cut")):
                # The window is full. Cut on the left, each prompt starts at a different token.
                prefix = 0 if overflow == "cut-left" or first.query_shortened else tokens
                yield PromptGroup(first, count, count * tokens, prefix)
            else:
                before = tokens - lengths[start]
                yield PromptGroup(
                    first, count, count * before + sum(lengths[start:beyond]), before + self._frame // 2
                )
            start = beyond


class EngineBatch:
    """Prompts that reach the engine together. It gets equal ones once, and computes a common start once."""

    def __init__(self) -> None:
        self._queries = Counter[str]()
        self._prefixes: list[Ids] = []

    def add(self, groups: Sequence[PromptGroup]) -> Iterator[tuple[PromptGroup, int, int]]:
        """Yields each group that needs the model, with its counts of new queries and new prefix tokens."""
        earlier = self._queries.copy()
        # The commonest group pays for what it shares with rare ones, which most shards lack.
        for group in sorted(groups, key=lambda group: -group.queries):
            known = min(earlier[group.fitted.prompt], group.queries)
            earlier[group.fitted.prompt] -= known
            if known < group.queries and not group.fitted.labels_cut_off:
                self._queries[group.fitted.prompt] += group.queries - known
                yield group, group.queries - known, group.prefix - self._known_tokens(group)

    def _known_tokens(self, group: PromptGroup) -> int:
        prefix = group.fitted.ids.prompt[: group.prefix] if group.fitted.ids else ()
        place = bisect_left(self._prefixes, prefix)
        neighbours = self._prefixes[max(place - 1, 0) : place + 1]
        self._prefixes.insert(place, prefix)
        return max((len(commonprefix([prefix, other])) for other in neighbours), default=0)  # pyright: ignore


def tokens_of(fitted: Fitted) -> int:
    """Counts a prompt's tokens as engines do: with all but the last token of each label."""
    if fitted.ids is None:
        channel = fitted.contexts and fitted.contexts + fitted.continuations
        return (len(fitted.prompt) + sum(map(len, channel))) // CHARACTERS_PER_TOKEN
    return len(fitted.ids.prompt) + sum(max(len(label) - 1, 0) for label in fitted.ids.continuations)


def _outcome(fitted: Fitted) -> tuple[object, ...]:
    return fitted.demos, fitted.overflowed, fitted.query_shortened, fitted.labels_cut_off
