"""Planning, running and loading jobs from Python."""

import html
import os
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from io import StringIO
from typing import TYPE_CHECKING, Any

from rich.console import Console

from ..core.cell import Cell
from ..core.errors import UserError
from ..core.hashing import digest
from ..outputs import output
from .config.jobfile import JobLike
from .config.spec import Job
from .repeat.differences import describe
from .repeat.job import RepeatedJob, load_job_or_output
from .run.opening import RunOptions
from .run.pipeline import Until, run_job

if TYPE_CHECKING:
    import pandas as pd

Rates = float | Mapping[str, float] | None


class Output(output.Output):
    """A job's output, finished or not."""

    def prompts(self, cell: Cell, example_ids: Collection[str] | None = None) -> Iterator[dict[str, Any]]:
        """One finished cell's predictions, each with its `prompt`, `continuations` and `demos`.

        Like the tables, they are the latest job's, even if that ran after this output was opened.
        """
        if cell in self.cells and self.folder.exists(self.cells[cell]["file"]):
            return super().prompts(cell, example_ids)
        now = output.Output(self)
        if cell not in now.finished_cells:
            raise UserError(
                f"{self.folder.location} has no such finished cell now. "
                "Load it again, and take one of its `finished_cells`."
            )
        return now.prompts(cell, example_ids)

    def ray_dataset(self, table: str = "predictions", bank: str | None = None) -> Any:
        """Gives `predictions`, `selections` or a bank's `counterfactuals` as a Ray Dataset.

        It has the data frame's rows, and is read on the Ray that the caller has started.
        """
        from ..cluster.frames import dataset_of

        stage, files = self._stage(table, bank)
        return dataset_of(stage.read, files, stage.schema(files))


class Plan(dict[str, Any]):
    """What `plan --json` prints. It shows itself as the command does."""

    @property
    def cells(self) -> "pd.DataFrame":
        """Has a row per cell, with its overflow and the tokens that are left to compute."""
        import pandas as pd

        return pd.DataFrame(self["cells"])

    def __repr__(self) -> str:
        from .plan.terminal import print_plan

        text = StringIO()
        print_plan(self, Console(file=text, width=100, force_terminal=False, force_jupyter=False))
        return text.getvalue().rstrip()

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(repr(self))}</pre>"


def run(
    job: JobLike,
    out: str | os.PathLike[str] | None = None,
    *,
    overrides: Sequence[str] = (),
    until: Until = "report",
    local: bool = False,
    address: str | None = None,
    quiet: bool = False,
    ask_again: str | None = None,
    trust: bool = False,
) -> Output:
    """Run or resume a job, given as a mapping, a file or a ready-made job's name; or repeat an output.

    Without `out`, each job has a folder of its own under `out/`. `overrides` are `key=value`, as for `--set`.
    `trust` allows the classes, servers and options that an output names.
    Raises UserError for a mistake and JobFailed for a fault.
    """
    loaded = load_job_or_output(job, overrides, trust)
    if out is None:
        out = _own_folder(loaded)
        if not quiet:
            print(f"The output is {out}", file=sys.stderr)
    done = Output(run_job(loaded, RunOptions(out, local, address, quiet), until, ask_again))
    if isinstance(loaded, RepeatedJob) and not quiet:
        print(*describe(done.run["repeat"]), sep="\n", file=sys.stderr)
    return done


def plan(
    job: JobLike,
    out: str | os.PathLike[str] | None = None,
    *,
    overrides: Sequence[str] = (),
    address: str | None = None,
    tokens_per_second: Rates = None,
    generation_tokens_per_second: Rates = None,
    trust: bool = False,
) -> Plan:
    """Say what `run(job, out)` would do and cost. It loads no weights, and writes no output.

    A rate is that of one replica: a number, or a mapping from each model to its number.
    """
    from .plan.duration import StatedRates
    from .plan.planner import plan_job

    rates = StatedRates.parse(_as_flags(tokens_per_second), _as_flags(generation_tokens_per_second))
    loaded = load_job_or_output(job, overrides, trust)
    return Plan(plan_job(loaded, _own_folder(loaded) if out is None else out, address, rates))


def load(out: str | os.PathLike[str]) -> Output:
    """Open a job's output, finished or not. Its tables are data frames."""
    return Output(out)


def _own_folder(job: Job) -> str:
    """It outlives the process, so that the same call resumes, and no other job replaces its results."""
    keys = job.model_dump(mode="json", exclude_defaults=True)
    if isinstance(job, RepeatedJob):
        return os.path.abspath(f"out/repeat-{digest(keys, job.record)[:12]}")
    return os.path.abspath(f"out/job-{digest(keys)[:12]}")


def _as_flags(rates: Rates) -> list[str]:
    if isinstance(rates, Mapping):
        return [f"{model}={rate}" for model, rate in rates.items()]
    return [] if rates is None else [str(rates)]
