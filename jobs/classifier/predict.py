"""Labels a file with a saved classifier. The driver holds one batch of its rows at a time."""

import os
import shutil
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path

import pyarrow as pa

from ...core.errors import JobFailed, UserError
from ...core.storage.folder import Folder
from ...core.storage.store import Store
from ...data import local_path
from ...data.spec import DataSpec
from ...data.unlabelled.read import UnlabelledRows
from ...data.unlabelled.write import Writer, conformed, free_name, joint_schema, writer_for
from ..config.spec import Job
from ..run import lock
from ..run.context import Context
from ..run.logs import log_folder, logging_to
from ..run.pipeline import make_runner
from .labeller import LABEL_SCHEMA
from .models import differences, resolve_models
from .saved import SavedClassifier
from .work import LabelWork

_ADDED = {"prediction": "label", "confidence": "confidence", "reason": "reason"}
"""Each column that is added to the rows, and the column of a shard that it comes from."""


@dataclass
class LabelCounts:
    """What a file got."""

    labels: Counter[str] = field(default_factory=Counter)
    reasons: Counter[str] = field(default_factory=Counter)
    """Of the rows without a label."""
    marks: Counter[str] = field(default_factory=Counter)
    """The reasons to doubt rows that have one."""
    failed: int = 0
    """Rows that the next run asks a server for again."""
    reused: int = 0
    """Rows that an earlier run had labelled."""

    def add(self, shards: pa.Table) -> None:
        labels = shards["label"].to_pylist()
        self.labels.update(filter(None, labels))
        reasons = list(zip(labels, shards["reason"].to_pylist(), strict=True))
        self.reasons.update(reason for label, reason in reasons if label is None)
        self.marks.update(reason for label, reason in reasons if label and reason)
        self.failed += shards["failed"].to_pylist().count(True)


@dataclass(frozen=True)
class _SpooledBatch:
    """A batch of rows as the file had them, put aside until its labels are stored."""

    path: Path
    schema: pa.Schema
    shards: list[str]


def predict_file(
    saved: SavedClassifier,
    data: DataSpec,
    to: str | os.PathLike[str],
    *,
    out: str | None = None,
    local: bool = False,
    address: str | None = None,
    quiet: bool = True,
    capture: bool = False,
) -> LabelCounts:
    """Writes the data's rows to `to`, with labels. Progress is kept in `out`, by default beside `to`."""
    destination = _checked_destination(to, data)
    write = writer_for(destination)
    rows = UnlabelledRows(data, saved.task, saved.text_columns)
    output = Folder.at(out or f"{destination}.work")
    job = _job_of(saved)
    with closing(make_runner(output, local, address, job)) as runner:
        context = Context(job, output, runner, quiet)
        models = resolve_models(saved, runner.hardware)
        models = replace(models, model=context.servers.identified(models.model))
        work = LabelWork(saved, models, context)
        batches = iter(rows)
        batches = chain(
            [next(batches)], batches
        )  # Most mistakes show in the first, before anything is written.
        with _holding(context, destination, capture) as scratch:
            spooled = [
                _spool(original, scratch / f"{number}.arrow", work.add(texts))
                for number, (texts, original) in enumerate(batches)
            ]
            schema = joint_schema([batch.schema for batch in spooled])
            for note in (*rows.notes, *differences(saved, models), *_renamed_columns(schema)):
                context.progress.say(note)
            context.compute_all("evaluate", [work.worker_group()])
            counts = LabelCounts(reused=work.reused_rows)
            _write_rows(write, scratch / "labelled", schema, spooled, context.store, counts)
            os.replace(scratch / "labelled", destination)
    return counts


def _checked_destination(to: str | os.PathLike[str], data: DataSpec) -> Path:
    if "://" in os.fspath(to):
        raise UserError("--to is a file on this machine. An object store can only be --out.")
    destination = Path(to).expanduser().absolute()
    if destination.is_dir():
        raise UserError(f"{destination} is a folder. Give --to a file, such as labelled.csv.")
    if (source := local_path(data)) and destination.exists() and destination.samefile(source):
        raise UserError(f"{destination} is the data itself. Give --to another name.")
    return destination


def _job_of(saved: SavedClassifier) -> Job:
    """Returns a job that names the code and the credentials which the classifier's workers need."""
    methods = (saved.cell.method,) if saved.retrieval else ()
    job = Job(task=saved.task, sources=(), models=(saved.model,), methods=methods)
    return job.model_copy(update={"encoder": saved.encoder}) if saved.encoder else job


@contextmanager
def _holding(context: Context, destination: Path, capture: bool) -> Iterator[Path]:
    """Locks the work folder and logs to it. Gives a scratch folder beside the destination."""
    scratch = destination.with_name(f".{destination.name}.partial")
    try:
        with lock.hold(context), logging_to(log_folder(context.output), context.progress, capture):
            try:
                scratch.mkdir(parents=True, exist_ok=True)
                yield scratch
            finally:
                context.runner.close()  # No worker may still be writing once the lock is released.
                shutil.rmtree(scratch, ignore_errors=True)
    except OSError as error:
        raise JobFailed(f"{error}\nWhat was finished is stored: mend that, and run this again.") from error


def _spool(rows: pa.Table, path: Path, shards: list[str]) -> _SpooledBatch:
    options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
    with path.open("wb") as file, pa.ipc.new_stream(file, rows.schema, options=options) as writer:
        writer.write_table(rows)
    return _SpooledBatch(path, rows.schema, shards)


def _renamed_columns(schema: pa.Schema) -> Iterator[str]:
    for name in filter(schema.names.__contains__, _ADDED):
        yield f"The data has a column `{name}`, so the new one is `{free_name(name, schema.names)}`."


def _write_rows(
    write: Writer,
    path: Path,
    schema: pa.Schema,
    batches: Sequence[_SpooledBatch],
    store: Store,
    counts: LabelCounts,
) -> None:
    """Joins each batch with its labels, and adds those to `counts`."""
    added = {
        column: LABEL_SCHEMA.field(column).with_name(free_name(n, schema.names))
        for n, column in _ADDED.items()
    }
    whole = pa.schema([*schema, *added.values()])

    def joined(batch: _SpooledBatch) -> pa.Table:
        rows = conformed(pa.ipc.open_stream(batch.path.read_bytes()).read_all(), schema)
        labels = pa.concat_tables(store.read(name, [*added, "failed"]) for name in batch.shards)
        counts.add(labels)
        return pa.table([*rows.columns, *(labels[column] for column in added)], schema=whole)

    with path.open("wb") as file:
        write(file, whole, map(joined, batches))
