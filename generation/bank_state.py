"""The driver's view of a generated bank: its rows, what is stored for them, and what they still need."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict

import pyarrow as pa

from ..core.model import Model
from ..core.records import examples_from_table, examples_to_table
from ..storage.store import Store
from ..tokenization.tokenizer import CHARACTERS_PER_TOKEN
from .attempts import Assignment, Attempt, row_key
from .bank import ResolvedBank
from .checks import RowStatus, row_status
from .judging import Verdict
from .outcomes import Outcome, generated_outcome
from .prompts import PROMPT_TOKENS
from .result_cache import verdict_cache

OpenRow = tuple[Assignment, RowStatus]


class BankState:
    def __init__(self, bank: ResolvedBank, by_source: dict[str, list[Assignment]]) -> None:
        self.bank = bank
        self.by_source = by_source
        self.rows = [row for rows in by_source.values() for row in rows]
        self.attempts: dict[str, Attempt] = {}
        self.verdicts: dict[str, Verdict] = {}
        self._attempts_by_row: dict[str, dict[str, Attempt]] = {}
        self._dispatched: set[tuple[str, RowStatus]] = set()

    def read(self, store: Store) -> None:
        """Reads the attempts and verdicts that are stored for its rows."""
        bank = self.bank
        rows = {row.key: row for row in self.rows}
        self.attempts = bank.cache.read(store, rows.keys())
        self._attempts_by_row = defaultdict(dict)
        for key, attempt in self.attempts.items():
            self._attempts_by_row[row_key(key)][key] = attempt
        if bank.judge:
            usable = ((rows[row_key(key)], one) for key, one in self.attempts.items() if not one.fault)
            keys = {bank.verdict_key(row, attempt) for row, attempt in usable}
            self.verdicts = verdict_cache(bank.judge).read(store, keys)

    def open_rows(self, source: str | None = None) -> list[OpenRow]:
        """Lists the rows that are neither accepted nor rejected yet."""
        rows = self.rows if source is None else self.by_source[source]
        statuses = ((row, row_status(self.bank, row, self.attempts, self.verdicts)) for row in rows)
        return [(row, status) for row, status in statuses if status.need]

    def take_work(self) -> tuple[list[Assignment], list[Model]]:
        """Returns the next rows for the retry loop, and the models to load for them.

        Rows that wait for the judge come first, since they need no writer. A row that comes back with the
        status that it left with is not returned again: the loop has given up on it.
        """
        waiting = [
            (row, status) for row, status in self.open_rows() if (row.key, status) not in self._dispatched
        ]
        unjudged = [(row, status) for row, status in waiting if status.need == "verdict"]
        rows = {(row.key, status): row for row, status in unjudged or waiting}
        self._dispatched.update(rows)
        judge = self.bank.judge
        models = [judge.model] if judge and unjudged else self._models_for_writing()
        return list(rows.values()), models

    def chunk_table(self, rows: Sequence[Assignment]) -> pa.Table:
        """The retry loop's input: the rows with their stored results, so that a worker reads one shard."""
        known = []
        for row in rows:
            own = self._attempts_by_row.get(row.key, {})
            judged = {self.bank.verdict_key(row, attempt) for attempt in own.values()} & self.verdicts.keys()
            verdicts = {key: self.verdicts[key] for key in sorted(judged)}
            known.append(json.dumps([own, verdicts], default=asdict))
        table = examples_to_table([row.example for row in rows])
        table = table.append_column("target", pa.array([row.target for row in rows]))
        return table.append_column("known", pa.array(known))

    def outcomes(self) -> dict[str, list[Outcome]]:
        return {
            source: [generated_outcome(self.bank, row, self.attempts, self.verdicts) for row in rows]
            for source, rows in self.by_source.items()
        }

    def _models_for_writing(self) -> list[Model]:
        """The judge joins the writer, unless both are language models with weights to load."""
        judge = self.bank.judge
        writer = self.bank.settings.model
        if judge and (
            judge.kind != "language" or judge.model.capabilities.served or writer.capabilities.served
        ):
            return [*self.bank.writing_models, judge.model]
        return self.bank.writing_models


def read_chunk(chunk: pa.Table) -> tuple[list[Assignment], dict[str, Attempt], dict[str, Verdict]]:
    rows = list(map(Assignment, examples_from_table(chunk), chunk["target"].to_pylist()))
    known = [json.loads(entry) for entry in chunk["known"].to_pylist()]
    attempts = {key: Attempt(**entry) for own, _ in known for key, entry in own.items()}
    verdicts = {key: Verdict(**entry) for _, own in known for key, entry in own.items()}
    return rows, attempts, verdicts


def estimate(bank: ResolvedBank, open_rows: Sequence[OpenRow]) -> dict[str, int]:
    """Estimates the requests and tokens of each row's next try and its verdicts, from lengths alone."""
    method = bank.method(bank.settings)
    costs = [method.estimate(row.example.text) for row, status in open_rows for _ in status.unwritten]
    if bank.judge:
        costs += [
            (1, len(row.example.text) / CHARACTERS_PER_TOKEN + PROMPT_TOKENS, 0)
            for row, status in open_rows
            for _ in status.unwritten or status.unjudged
        ]
    return {
        "requests": round(sum(requests for requests, _, _ in costs)),
        "tokens": round(sum(read + written for _, read, written in costs)),
        "tokens_generated": round(sum(written for _, _, written in costs)),
    }
