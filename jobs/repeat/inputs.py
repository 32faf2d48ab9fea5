"""A job's data as it was read. Every run stores it, and a repeat takes it from there."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

from ...core.errors import JobFailed, UserError
from ...core.hashing import digest
from ...core.records import Dataset
from ...data import load_dataset
from ...data.pairs import PairSet
from ...data.sampling import sample_of
from ...data.spec import DataSpec
from ...outputs.output import Output
from ...storage.store import Store
from ...tasks.task import Task
from ..config.spec import Job
from . import earlier, shards
from .job import RepeatedJob

T = TypeVar("T")
_SPLITS = {"sources": "train", "targets": "test"}


class Inputs:
    """Reads a job's entries, and remembers them until `save`."""

    def __init__(self, job: Job, say: Callable[[str], None]) -> None:
        self._job = job
        self._say = say
        self._origin = job.origin if isinstance(job, RepeatedJob) else None
        self._columns = sorted({one.column for one in job.shortcuts.values() if one.column})
        self._datasets: dict[str, tuple[Dataset, int | None]] = {}
        self._pairs: dict[str, PairSet] = {}

    def dataset(self, role: str, spec: DataSpec) -> Dataset:
        """Reads an entry of `sources` or `targets`."""
        key = _key(role, spec.model_copy(update={"sample": None}), self._job.task)
        found = self._read(
            spec,
            lambda origin: self._stored_dataset(origin, key, role, spec),
            lambda: load_dataset(spec, self._job.task, _SPLITS[role], self._columns),
        )
        if spec in getattr(self._job, role):
            self._datasets[key] = (found, spec.sample)
        return found

    def pairs(self, bank: str, spec: DataSpec, from_file: Callable[[DataSpec], PairSet]) -> PairSet:
        key = _key(f"counterfactuals.{bank}", spec, self._job.task)

        def stored(origin: Output) -> PairSet | None:
            if not origin.run["inputs"]:
                return earlier.pairs(origin, self._job, bank, spec) if self._reads_alike(origin) else None
            shard = origin.run["inputs"].get(key)
            return shards.read_pairs(Store(origin.folder), shard, spec) if shard else None

        self._pairs[key] = self._read(spec, stored, lambda: from_file(spec))
        return self._pairs[key]

    def save(self, store: Store) -> dict[str, str]:
        """Stores all that was read. Returns each entry's shard, for run.json."""
        datasets = {
            key: shards.write_dataset(store, data, sample, self._columns)
            for key, (data, sample) in self._datasets.items()
        }
        return datasets | {key: shards.write_pairs(store, found) for key, found in self._pairs.items()}

    def _read(self, spec: DataSpec, stored: Callable[[Output], T | None], from_file: Callable[[], T]) -> T:
        if not self._origin or self._is_named(spec):
            return from_file()
        place = self._origin.folder.location
        try:
            if found := stored(self._origin):
                return found
            why = f"{place} does not hold the rows or columns of {spec.title} that this run needs"
        except (OSError, KeyError, JobFailed):
            why = f"The copy of {spec.title} in {place}/store is missing or damaged"
        try:
            found = from_file()
        except UserError as error:
            raise UserError(
                f"{why}, so it needs the data itself. If you have that elsewhere, --set its `name`.\n{error}"
            ) from None
        self._say(f"{why}, so it was read from {spec.name}.")
        return found

    def _is_named(self, spec: DataSpec) -> bool:
        return isinstance(self._job, RepeatedJob) and self._job.overrides_name(spec.name)

    def _stored_dataset(self, origin: Output, key: str, role: str, spec: DataSpec) -> Dataset | None:
        if not origin.run["inputs"]:
            found = earlier.dataset(origin, self._job, role, spec) if self._reads_alike(origin) else None
        elif shard := origin.run["inputs"].get(key):
            found = shards.read_dataset(Store(origin.folder), shard, self._columns)
        else:
            found = None
        if not found:
            return None
        data, sample = found
        if sample != spec.sample:
            if sample and not (spec.sample and spec.sample < sample and data.drawn):
                return None
            data = sample_of(data, spec.sample, self._job.task.kind.stratum)
        return replace(data, name=spec.title)

    def _reads_alike(self, origin: Output) -> bool:
        return _reading(origin.task) == _reading(self._job.task)


def _key(role: str, spec: DataSpec, task: Task) -> str:
    return digest(role, spec, spec.groups, _reading(task))


def _reading(task: Task) -> Sequence[object]:
    """All of a task that decides which examples a file gives. Its wording does not."""
    return task.kind.reader, task.fields, task.labels, task.choices, task.edit_index
