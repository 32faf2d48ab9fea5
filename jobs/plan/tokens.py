"""For `plan`: what a sample of prompts comes to under a model's tokenizer and window."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from os.path import commonprefix

from ...core.cell import Overflow
from ...core.records import Example
from ...evaluation.fitting import Fitted, Fitter
from ...tokenization.tokenizer import CHARACTERS_PER_TOKEN, Ids
from .samples import Demos, Sample


@dataclass(frozen=True)
class PromptGroup:
    """Queries that are fitted alike: the same demonstrations, kept and shortened in the same way."""

    fitted: Fitted
    """The first query's."""
    queries: int
    tokens: int
    """Of all their prompts."""
    prefix: int
    """Tokens that their prompts share."""


class Measurer:
    """How a prompt is fitted depends on its query only through the query's length. So, with queries sorted
    by length, all those between two that are fitted alike are known without being fitted."""

    def __init__(self, fitter: Fitter) -> None:
        self._fitter = fitter
        self.query_tokens = cache(self._query_tokens)
        self._frame = tokens_of(fitter.write((), ("",) * len(fitter.task.fields)))

    def runs(self, sample: Sample, overflow: Overflow) -> list[PromptGroup]:
        policy = "drop" if overflow == "error" else overflow
        return [run for demos, some in sample.groups for run in self._runs(demos, sample.ranks, some, policy)]

    def _query_tokens(self, fields: tuple[str, ...]) -> int:
        return tokens_of(self._fitter.write((), fields))

    def _runs(
        self, demos: Demos, ranks: Sequence[int], queries: Sequence[Example], overflow: Overflow
    ) -> Iterator[PromptGroup]:
        queries = sorted(queries, key=lambda query: self.query_tokens(query.fields))
        lengths = [self.query_tokens(query.fields) for query in queries]
        fit = cache(lambda index: self._fitter.fit(demos, ranks, queries[index], overflow))
        start = 0
        while start < len(queries):
            first, last, beyond = fit(start), start, len(queries)
            probe = beyond - 1
            while last + 1 < beyond:
                alike = lengths[probe] == lengths[last] or _outcome(fit(probe)) == _outcome(first)
                last, beyond = (probe, beyond) if alike else (last, probe)
                probe = (last + beyond) // 2
            count, tokens = beyond - start, tokens_of(first)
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


class Batch:
    """Prompts that reach the engine together. It gets equal ones once, and computes a common start once."""

    def __init__(self) -> None:
        self._queries = Counter[str]()
        self._prefixes: list[Ids] = []

    def add(self, runs: Sequence[PromptGroup]) -> Iterator[tuple[PromptGroup, int, int]]:
        """Each run that needs the model, with how many of its queries and of its prefix's tokens are new."""
        earlier = self._queries.copy()
        # The commonest run pays for what it shares with rare ones, which most shards lack.
        for run in sorted(runs, key=lambda run: -run.queries):
            known = min(earlier[run.fitted.prompt], run.queries)
            earlier[run.fitted.prompt] -= known
            if known < run.queries and not run.fitted.labels_cut_off:
                self._queries[run.fitted.prompt] += run.queries - known
                yield run, run.queries - known, run.prefix - self._known_tokens(run)

    def _known_tokens(self, run: PromptGroup) -> int:
        prefix = run.fitted.ids.prompt[: run.prefix] if run.fitted.ids else ()
        place = bisect_left(self._prefixes, prefix)
        neighbours = self._prefixes[max(place - 1, 0) : place + 1]
        self._prefixes.insert(place, prefix)
        return max((len(commonprefix([prefix, other])) for other in neighbours), default=0)  # pyright: ignore


def tokens_of(fitted: Fitted) -> int:
    """As engines count a prompt: with all but the last token of each label."""
    if fitted.ids is None:
        return len(fitted.prompt) // CHARACTERS_PER_TOKEN
    return len(fitted.ids.prompt) + sum(max(len(label) - 1, 0) for label in fitted.ids.continuations)


def _outcome(fitted: Fitted) -> tuple[object, ...]:
    return fitted.demos, fitted.overflowed, fitted.query_shortened, fitted.labels_cut_off
