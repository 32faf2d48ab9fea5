"""The retry loop, which a worker runs on a chunk of rows: write, check, judge, and write again."""

import json
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import pyarrow as pa

from ..core.engine import Engine, GenerateRequest, Reply
from ..core.errors import UserError
from ..core.records import examples_from_table, examples_to_table
from ..storage.store import Store
from .attempts import Assignment, Attempt, EditRequest
from .bank import ResolvedBank
from .checks import checked, row_status
from .judging import Fields, Verdict
from .loaded_models import LoadedModels
from .methods.base import MethodModels
from .quality.metrics import Perplexity
from .result_cache import verdict_cache

_ASKS_PER_ATTEMPT = 4
"""How often to ask for an attempt or verdict that a server fails to give. Then it waits for the next run."""


class _CountingWriter:
    """Counts an engine's tokens, which show that a model wrote even if a user's method reports none."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.tokens = 0

    def __getattr__(self, name: str) -> Any:
        return getattr(self._engine, name)

    def generate(self, requests: Sequence[GenerateRequest]) -> list[Reply]:
        replies = self._engine.generate(requests)
        self.tokens += sum(reply.tokens for reply in replies)
        return replies


@dataclass(frozen=True)
class RetryLoop:
    """Runs until each row is accepted, is out of attempts, or needs a model that this worker lacks."""

    bank: ResolvedBank

    def __call__(self, chunk: pa.Table, models: LoadedModels, store: Store) -> dict[str, pa.Table]:
        bank = self.bank
        rows, attempts, verdicts = _read_chunk(chunk)
        stored = {*attempts, *verdicts}
        can_write = all(needed.model in models for needed in bank.writing_models)
        asks = Counter[str]()
        while True:
            to_write: dict[str, EditRequest] = {}
            to_judge: dict[str, Fields] = {}
            for row in rows:
                status = row_status(bank, row, attempts, verdicts)
                for number in status.unwritten:
                    key = bank.attempt_key(row, number, status.best)
                    if asks[key] < _ASKS_PER_ATTEMPT:
                        rejected = status.best if bank.spec.feedback else None
                        to_write[key] = EditRequest(row.example, row.target, number, rejected)
                for attempt in status.unjudged:
                    key = bank.verdict_key(row, attempt)
                    if asks[key] < _ASKS_PER_ATTEMPT:
                        to_judge[key] = row.fields_with(attempt.text or "", bank.task)
            if to_judge and bank.judge and bank.judge.model in models:
                asks.update(to_judge.keys())
                judged = bank.judge.verdicts(models[bank.judge.model], list(to_judge.values()))
                verdicts.update(
                    (key, one) for key, one in zip(to_judge, judged, strict=True) if not one.failed
                )
            elif to_write and can_write:
                asks.update(to_write.keys())
                attempts.update(self._write(list(to_write.values()), models, store))
            else:
                break
        shards = bank.cache.shard(_without(attempts, stored))
        return shards | (verdict_cache(bank.judge).shard(_without(verdicts, stored)) if bank.judge else {})

    def _write(self, edits: Sequence[EditRequest], models: LoadedModels, store: Store) -> dict[str, Attempt]:
        """Calls the bank's method, and checks what it wrote."""
        bank = self.bank
        guide = bank.guide and partial(bank.guide.verdicts, models[bank.guide.model])
        writer: Any = _CountingWriter(models[bank.settings.model])
        written = bank.method(bank.settings).write(edits, MethodModels(writer, guide))
        if not (
            isinstance(written, Sequence) and len(written) == len(edits) and all(map(_is_valid, written))
        ):
            raise UserError(
                f"write() of {bank.spec.method} must return a list with an Attempt(text) or None for each "
                f"edit. For {len(edits)} it returned {written!r:.200}."
            )
        if bank.code_hash and not any(attempt and attempt.tokens for attempt in written):
            share = math.ceil(writer.tokens / len(edits))
            written = [attempt and replace(attempt, tokens=share) for attempt in written]
        return {
            bank.attempt_key(edit, edit.number, edit.rejected): self._completed(attempt, edit, models, store)
            for edit, attempt in zip(edits, written, strict=True)
            if attempt
        }

    def _completed(self, attempt: Attempt, edit: EditRequest, models: LoadedModels, store: Store) -> Attempt:
        """Checks an attempt, and scores its fluency if it may have to be compared with others."""
        bank = self.bank
        attempt = checked(attempt, edit, bank.task)
        if attempt.fault or not bank.fluency:
            return attempt
        fields = edit.fields_with(attempt.text or "", bank.task)
        (scored,) = Perplexity(bank.fluency, bank.task)(
            pa.table({"fields": [fields]}), models, store
        ).values()
        return replace(attempt, perplexity=scored["perplexity"][0].as_py())


def chunk_table(
    bank: ResolvedBank,
    rows: Sequence[Assignment],
    attempts_by_row: Mapping[str, Mapping[str, Attempt]],
    verdicts: Mapping[str, Verdict],
) -> pa.Table:
    """Builds the loop's input: the rows with their stored results, so that a worker reads only one shard."""
    known = []
    for row in rows:
        own = attempts_by_row.get(row.key, {})
        judged = {bank.verdict_key(row, attempt) for attempt in own.values()} & verdicts.keys()
        known.append(json.dumps([own, {key: verdicts[key] for key in sorted(judged)}], default=asdict))
    table = examples_to_table([row.example for row in rows])
    table = table.append_column("target", pa.array([row.target for row in rows]))
    return table.append_column("known", pa.array(known))


def _read_chunk(chunk: pa.Table) -> tuple[list[Assignment], dict[str, Attempt], dict[str, Verdict]]:
    rows = list(map(Assignment, examples_from_table(chunk), chunk["target"].to_pylist()))
    known = [json.loads(entry) for entry in chunk["known"].to_pylist()]
    attempts = {key: Attempt(**entry) for own, _ in known for key, entry in own.items()}
    verdicts = {key: Verdict(**entry) for _, own in known for key, entry in own.items()}
    return rows, attempts, verdicts


def _is_valid(attempt: object) -> bool:
    return attempt is None or (isinstance(attempt, Attempt) and isinstance(attempt.text, str | None))


def _without(entries: Mapping[str, Any], keys: set[str]) -> dict[str, Any]:
    return {key: entry for key, entry in entries.items() if key not in keys}
