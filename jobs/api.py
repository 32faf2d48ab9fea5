"""Running and loading jobs from Python."""

import os
from collections.abc import Sequence

from ..outputs.output import Output
from .config.jobfile import JobLike, load_job
from .run.opening import RunOptions
from .run.pipeline import Until, run_job


def run(
    job: JobLike,
    out: str | os.PathLike[str],
    *,
    overrides: Sequence[str] = (),
    until: Until = "report",
    local: bool = False,
    address: str | None = None,
    quiet: bool = False,
    ask_again: str | None = None,
) -> Output:
    """Run or resume a job, given as a mapping, a file or a ready-made job's name.

    `overrides` are `key=value`, as for `--set`. Raises UserError for a mistake and JobFailed for a fault.
    """
    return run_job(load_job(job, overrides), RunOptions(out, local, address, quiet), until, ask_again)


def load(out: str | os.PathLike[str]) -> Output:
    """Open a job's output, finished or not. Its tables are data frames."""
    return Output(out)
