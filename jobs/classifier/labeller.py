"""Labels texts with a saved classifier, through the selection and scoring code that the sweep ran."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from ...core.errors import PromptTooLong, UserError
from ...core.records import Example
from ...core.text import words
from ...data.table import MAX_TEXT_CHARACTERS
from ...engines import load_embedder, load_engine
from ...evaluation.scoring import PredictionShard, ScoreShards, failed_rows
from ...evaluation.trials import TrialScorer
from ...selectors.bm25 import BM25
from ...selectors.choosing.chooser import Chooser, originals_of, shown_texts
from ...selectors.choosing.leakage import Leakage
from ...selectors.choosing.steps import SELECTION_SCHEMA
from ...selectors.registry import model_selector, parse_method
from ...storage.store import Store
from ...tasks.calibrations import (
    NO_LABEL,
    Floats,
    Probes,
    as_matrix,
    calibrate,
    calibrated_scores,
    label_indices,
)
from ...workers.work import Placement, Rows
from .models import ClassifierModels
from .saved import SavedClassifier, for_text

T = TypeVar("T")
R = TypeVar("R")
Fields = tuple[str, ...]
QUERY_SCHEMA = pa.schema([("fields", pa.list_(pa.string())), ("banned", pa.list_(pa.int32()))])
LABEL_SCHEMA = pa.schema(
    [
        ("label", pa.string()),
        ("confidence", pa.float64()),
        ("probabilities", pa.list_(pa.float64())),
        ("reason", pa.string()),
        ("failed", pa.bool_()),  # A server's reply was empty or cut, and the next run asks again.
    ]
)
_REASONS = {
    "failed": "the server's reply stayed empty or cut",
    "cut-off": "the labels were cut off the prompt, so all tie and the first was taken",
}


class QueryTables:
    """Makes a labeller's input: the texts, each with the candidates that would give its answer away.

    Finding those reads the whole pool, so it is done for many texts at once and not by each replica.
    """

    def __init__(self, saved: SavedClassifier) -> None:
        self._leakage = Leakage(saved.pool) if saved.retrieval else None
        self._twins = saved.retrieval.twins if saved.retrieval else {}

    def of(self, texts: Sequence[Fields]) -> pa.Table:
        banned: list[list[int]] = [[]] * len(texts)
        if self._leakage:
            queries = [Example("", fields, "") for fields in texts]
            twins = [for_text(self._twins, query, ()) for query in queries]
            leaks = zip(self._leakage.find_all(queries), twins, strict=True)
            banned = [sorted(leak.banned.union(own)) for leak, own in leaks]
        return pa.table([list(texts), banned], schema=QUERY_SCHEMA)


class _Query(NamedTuple):
    example: Example
    banned: frozenset[int]
    demo_ids: tuple[str, ...] = ()
    ranks: tuple[int, ...] = ()
    unmatched: bool = False


@dataclass(frozen=True)
class _ExamplesInMemory(Store):
    shards: Mapping[str, dict[str, Example]] = field(default_factory=dict)

    def examples(self, name: str) -> dict[str, Example]:
        return self.shards[name]


class Labeller:
    """A classifier whose models are loaded."""

    def __init__(self, saved: SavedClassifier, models: ClassifierModels, placement: Placement) -> None:
        self._saved = saved
        self._model = models.model
        self._output = placement.store.output
        self._engine = load_engine(models.model, placement)
        self._embedder = None
        self._known_vectors = {}
        if models.encoder:
            self._embedder = load_embedder(models.encoder, placement)
            texts = shown_texts(saved.task, originals_of(saved.pool))
            self._known_vectors = dict(zip(texts, saved.vectors, strict=True))
        self._chooser = None
        if saved.retrieval:
            method = saved.cell.method
            scorer = TrialScorer(saved.task, models.model, self._engine) if model_selector(method) else None
            name = parse_method(method)[0]
            options = saved.retrieval.options
            self._chooser = Chooser(saved.pool, name, saved.task, options, self._embed, scorer=scorer)

    def __getattr__(self, name: str) -> Any:
        """Lets the replica find the engine's `usage`, `run_metadata` and `busy_seconds`."""
        return getattr(self._engine, name)

    def close(self) -> None:
        if self._embedder:
            self._embedder.close()
        self._engine.close()

    def label(self, batch: pa.Table) -> pa.Table:
        """Labels the rows of a table that `QueryTables` made."""
        texts = list(map(tuple, batch["fields"].to_pylist()))
        results: dict[Fields, dict[str, Any]] = {}
        queries = []
        for fields, banned in dict(zip(texts, batch["banned"].to_pylist(), strict=True)).items():
            if fault := _fault(fields):
                results[fields] = {"reason": fault}
            else:
                # Scoring takes labelled examples. No prompt shows a query's label, so any will do.
                example = Example(f"text {len(queries)}", fields, self._saved.task.labels[0])
                queries.append(_Query(example, frozenset(banned)))

        def give_up(query: _Query, error: UserError) -> None:
            reason = str(error).replace(f" for {query.example.id} ", " ", 1)  # That id is no row's.
            results[query.example.fields] = {"reason": reason}

        # Only bans can leave one text too few candidates. Any other error is the whole classifier's.
        selected = _isolating(self._select, queries, lambda _, some: any(q.banned for q in some), give_up)
        results |= _isolating(
            self._score, selected, lambda error, _: isinstance(error, PromptTooLong), give_up
        )
        return pa.Table.from_pylist([results[fields] for fields in texts], LABEL_SCHEMA)

    def _embed(self, texts: list[str]) -> np.ndarray:
        assert self._embedder, "a selector that needs embeddings has an encoder"
        known = self._known_vectors
        new = [text for text in texts if text not in known]
        found = dict(zip(new, self._embedder.embed(new), strict=True)) if new else {}
        return np.stack([found[text] if text in found else known[text] for text in texts])

    def _select(self, queries: Sequence[_Query]) -> list[_Query]:
        if shared := self._saved.shared:
            ids = [for_text(shared.exceptions, query.example, shared.ids) for query in queries]
            ranks = shared.ranks
        else:
            assert self._chooser, "a classifier without shared demonstrations retrieves"
            cell = self._saved.cell
            asked = self._chooser.queries([q.example for q in queries], [q.banned for q in queries])
            chosen = self._chooser.choose(asked, cell.method, cell.shots, cell.seed)
            ids = [tuple(self._chooser.demos[at].id for at in row) for row in chosen.positions.tolist()]
            ranks = tuple(chosen.ranks.tolist())
            if isinstance(self._chooser.selector, BM25):
                rows = zip(queries, asked.texts, chosen.positions.tolist(), strict=True)
                queries = [q._replace(unmatched=not self._shares_a_word(text, row)) for q, text, row in rows]
        return [query._replace(demo_ids=own, ranks=ranks) for query, own in zip(queries, ids, strict=True)]

    def _shares_a_word(self, text: str, positions: Sequence[int]) -> bool:
        """Whether BM25 matched a text: if any candidate shares a word with it, one of the picks does."""
        pool = self._saved.pool
        picks = shown_texts(self._saved.task, originals_of([pool[at] for at in positions if at < len(pool)]))
        own = set(words(text))
        return any(not own.isdisjoint(words(pick)) for pick in picks)

    def _score(self, queries: Sequence[_Query]) -> list[tuple[Fields, dict[str, Any]]]:
        labels = self._saved.task.labels
        scored = self._scored(queries)
        logprobs = as_matrix(scored["logprobs"], len(labels))
        offsets, probes_failed = self._offsets(queries, scored["overflowed"].to_pylist())
        chosen = calibrate(logprobs, offsets, label_indices(scored["prediction"], labels))
        probabilities = _softmax(calibrated_scores(logprobs, offsets)[0])
        results = []
        rows = scored.select(["scored_by", "overflowed", "query_shortened"]).to_pylist()
        for query, index, own, row in zip(queries, chosen.tolist(), probabilities, rows, strict=True):
            scored_by = row["scored_by"]
            result = {"reason": _REASONS.get(scored_by), "failed": probes_failed or scored_by == "failed"}
            if index == NO_LABEL:
                result["reason"] = result["reason"] or "the model's reply names no label"
            else:
                result |= {"label": labels[index], "probabilities": own, "confidence": own and own[index]}
                result["reason"] = result["reason"] or _marks(query, row)
            results.append((query.example.fields, result))
        return results

    def _offsets(self, queries: Sequence[_Query], overflowed: Sequence[bool]) -> tuple[Floats, bool]:
        """Returns each query's offsets, and whether a server failed on a probe."""
        calibration = self._saved.calibration
        width = len(self._saved.task.labels)
        offsets = np.tile(np.array(calibration.offsets or [0] * width, float), (len(queries), 1))
        shared = self._saved.shared
        saved_for = shared.ids if shared and calibration.offsets else None
        # The saved offsets are those of one prefix. A query with another is calibrated for its own.
        rows = [row for row, query in enumerate(queries) if overflowed[row] or query.demo_ids != saved_for]
        if not (calibration.probes and rows):
            return offsets, False
        probed = self._scored([queries[row] for row in rows], calibration.probes)
        offsets[rows] = as_matrix(probed["logprobs"], width)
        return offsets, self._model.capabilities.served and failed_rows(probed) > 0

    def _scored(self, queries: Sequence[_Query], probes: Probes = ()) -> pa.Table:
        """Runs the sweep's scoring step on these queries, or on the probes in their place."""
        saved = self._saved
        examples = {query.example.id: query.example for query in queries}
        store = _ExamplesInMemory(self._output, {"demos": saved.examples, "queries": examples})
        columns = [list(examples), [query.demo_ids for query in queries], [query.ranks for query in queries]]
        shard = replace(prediction_shard(saved, "scores", "queries", len(queries)), probes=probes)
        selection = pa.table(columns, schema=SELECTION_SCHEMA)
        return ScoreShards(self._model, (shard,))(selection, self._engine, store)[shard.name]


def prediction_shard(saved: SavedClassifier, name: str, queries: str, rows: int) -> PredictionShard:
    return PredictionShard(
        name, Rows(queries), rows, "demos", queries, saved.cell.overflow, saved.presentation
    )


@dataclass(frozen=True)
class LabelShards:
    """The step of `predict`. It labels a batch, and splits it into these shards."""

    shards: tuple[PredictionShard, ...]

    def __call__(self, batch: pa.Table, labeller: Labeller, store: Store) -> dict[str, pa.Table]:
        labelled = labeller.label(batch)
        tables = {}
        for shard in self.shards:
            tables[shard.name] = labelled[: shard.rows]
            labelled = labelled[shard.rows :]
        return tables


def _marks(query: _Query, scored: Mapping[str, Any]) -> str | None:
    """Says how a labelled row's prompt fell short of the one that was chosen, as a sweep's report would."""
    marks = []
    if scored["query_shortened"]:
        marks.append("the text was trimmed to fit the window")
    elif scored["overflowed"]:
        marks.append("the demonstrations were trimmed to fit the window")
    if query.unmatched:
        marks.append("the text shares no word with any demonstration")
    return "; ".join(marks) or None


def _fault(fields: Fields) -> str | None:
    """Says why a job would skip or refuse a row."""
    if not all(text.strip() for text in fields):
        return "empty text"
    if max(map(len, fields)) > MAX_TEXT_CHARACTERS:
        return f"the text has over {MAX_TEXT_CHARACTERS:,} characters"
    return None


def _isolating(
    run: Callable[[Sequence[T]], list[R]],
    items: Sequence[T],
    is_an_items_fault: Callable[[UserError, Sequence[T]], bool],
    give_up: Callable[[T, UserError], None],
) -> list[R]:
    """Runs all items together. Where one may have caused an error, halves them until it stands alone."""
    try:
        return run(items) if items else []
    except UserError as error:
        if not is_an_items_fault(error, items):
            raise
        if len(items) == 1:
            give_up(items[0], error)
            return []
    halves = (items[: len(items) // 2], items[len(items) // 2 :])
    return [result for half in halves for result in _isolating(run, half, is_an_items_fault, give_up)]


def _softmax(scores: Floats) -> list[list[float] | None]:
    """Normalises each row over the labels. A row without scores has no probabilities."""
    with np.errstate(invalid="ignore"):
        weights = np.exp(scores - scores.max(1, keepdims=True))
        rows = weights / weights.sum(1, keepdims=True)
    known = np.isfinite(rows).all(1).tolist()
    return [row if is_known else None for row, is_known in zip(rows.tolist(), known, strict=True)]
