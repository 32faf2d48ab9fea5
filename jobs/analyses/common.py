"""What the two analyses share. They use an output's store, and leave what its job published alone."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from ...core.cell import SelectionKey
from ...core.errors import JobFailed, UserError, did_you_mean
from ...core.model import ModelSpec
from ...core.records import Example
from ...core.storage.folder import Folder
from ...core.storage.keys import shard_name
from ...core.work import Rows, Step, WorkItem
from ..config import grid
from ..config.spec import Job
from ..run import lock
from ..run.context import Context
from ..run.logs import log_folder, logging_to
from ..run.pipeline import make_runner
from ..stages import generate, select

STAGE = "evaluate"


@dataclass(frozen=True)
class Where:
    out: str
    local: bool = False
    address: str | None = None
    quiet: bool = True
    capture: bool = False


@dataclass(frozen=True)
class DemoSet:
    draw: SelectionKey
    number: int
    query: Example
    demos: list[Example]
    ranks: list[int]


def chosen_models(job: Job, names: Sequence[str]) -> list[ModelSpec]:
    known = {spec.label: spec for spec in job.models}
    if not known:
        raise UserError("The job has no model to analyse. Add one under `models`.")
    for name in names:
        if name not in known:
            raise UserError(f"--model {name}: the job has {', '.join(known)}.{did_you_mean(name, known)}")
    return [known[name] for name in dict.fromkeys(names or known)]


@contextmanager
def opened(job: Job, where: Where) -> Iterator[Context]:
    """A context whose job has passed the checks of the stages that draw demonstrations."""
    output = Folder.at(where.out)
    with closing(make_runner(output, where.local, where.address, job)) as runner:
        context = Context(job, output, runner, where.quiet)
        context.check_data()
        generate.check(context)
        select.check(context)
        yield context


@contextmanager
def holding(context: Context, where: Where) -> Iterator[None]:
    try:
        with lock.hold(context), logging_to(log_folder(context.output), context.progress, where.capture):
            yield
    except OSError as error:
        raise JobFailed(f"{error}\nWhat was finished is stored: mend that, and run this again.") from error


def stored_pairs(context: Context) -> generate.Banks:
    return generate.generate(context, grid.used_banks(context.job), published=False)


def demo_sets(context: Context, draws: Sequence[SelectionKey], banks: generate.Banks) -> list[DemoSet]:
    """Set i is for the target's example i under seed i, so that sets are independent of each other."""
    selections, sets = select.select(context, draws, banks, publish=False), []
    for draw in draws:
        selection, queries = selections[draw], context.targets[draw.target].examples
        table, pool = context.store.read(selection.shard), context.store.examples(selection.demos)
        numbers = range(len(queries)) if grid.is_unseeded(draw.method, draw.shots) else [draw.seed]
        for number in (number for number in numbers if number < len(queries)):
            demos = [pool[demo_id] for demo_id in table["demo_ids"][number].as_py()]
            sets.append(DemoSet(draw, number, queries[number], demos, table["ranks"][number].as_py()))
    return sets


class Batches:
    """Rows in stored batches, each named by its content, so that an analysis resumes and repeats for free."""

    def __init__(
        self, context: Context, kind: str, rows: Sequence[Mapping[str, Any]], size: int, *how: Any
    ) -> None:
        self._context = context
        parts = [rows[start : start + size] for start in range(0, len(rows), size)]
        self._parts = [(shard_name(kind, part, *how), part) for part in parts]

    def work_items(self, step_for: Callable[[str], Step]) -> list[WorkItem]:
        """For the batches that the store lacks. `step_for` is given the name of the shard to write."""
        store, parts, work_items = self._context.store, dict(self._parts), []
        missing = store.missing(parts)
        for shard, rows in parts.items():
            if shard not in missing:
                self._context.record.add_reused(STAGE, len(rows))
                continue
            inputs = shard_name("analysis-inputs", rows)
            store.write(inputs, pa.Table.from_pylist(list(rows)))
            work_items.append(WorkItem(step_for(shard), (Rows(inputs),), len(rows)))
        return work_items

    def results(self) -> Iterator[dict[str, Any]]:
        for shard, _ in self._parts:
            yield from self._context.store.read(shard).to_pylist()


def publish(context: Context, name: str, files: Mapping[str, bytes], settings: Mapping[str, Any]) -> None:
    for file, content in files.items():
        context.output.write(f"analyses/{name}/{file}", content)
    record = context.record.as_json("finished")
    metadata = {key: record[key] for key in ("format", "job", "versions", "stages", "models", "data")}
    context.output.write_json(f"analyses/{name}/analysis.json", {**settings, **metadata})
