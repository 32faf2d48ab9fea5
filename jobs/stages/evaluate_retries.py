"""Finds the stored shards in which a reply failed, so that the next run asks for those again."""

from collections.abc import Iterable, Set
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from ...core.storage.store import Store
from ...evaluation.scoring import failed_rows
from .cell_shards import CellShards

_ANSWERED = "store/answered.json"
"""Lists the shards of replies that have no failed row, so that each is read only once."""
_READERS = 8


class ReplyShards:
    """A job's shards that are made from replies: those of served models, and of a free-form task."""

    def __init__(self, store: Store, cells: Iterable[CellShards]) -> None:
        replied = (own for own in cells if own.is_served or own.task.type == "free-form")
        self._store = store
        self._names = {shard.name for own in replied for shard in own.shards}
        self._listed: set[str] = set()
        if self._names:
            with suppress(FileNotFoundError, NotADirectoryError, ValueError, TypeError):
                self._listed = set(store.output.read_json(_ANSWERED))
        self._answered = set(self._listed)

    def failed(self, missing: Set[str]) -> dict[str, int]:
        """Returns the stored shards that have failed rows, with the number of those. Writes nothing."""
        self._answered -= missing
        unread = sorted(self._names - self._answered - missing)
        with ThreadPoolExecutor(_READERS) as threads:
            counts = threads.map(lambda name: failed_rows(self._store.read(name)), unread)
            failed = {name: count for name, count in zip(unread, counts, strict=True) if count}
        self._answered.update(name for name in unread if name not in failed)
        return failed

    def save(self) -> None:
        """Stores which shards `failed` has found to be answered."""
        if self._answered != self._listed:
            self._store.output.write_json(_ANSWERED, sorted(self._answered))
            self._listed = set(self._answered)
