"""`run`, and the three commands that stop after a stage."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

import typer

from .options import Address, JobArgument, Local, Out, Overrides, Quiet

if TYPE_CHECKING:
    from ..jobs.run.pipeline import Until

AskAgain = Annotated[
    str | None, typer.Option(metavar="TEXT", help="Request again the stored replies that begin with this.")
]


def stage_command(until: "Until") -> Callable[..., None]:
    def command(
        job: JobArgument,
        out: Out,
        overrides: Overrides = None,
        local: Local = False,
        address: Address = None,
        quiet: Quiet = False,
        ask_again: AskAgain = None,
    ) -> None:
        from rich.console import Console

        from ..jobs.config.jobfile import load_job
        from ..jobs.run.opening import RunOptions
        from ..jobs.run.pipeline import run_job
        from ..reporting.terminal import print_summary

        options = RunOptions(out, local, address, quiet, capture=True)
        output = run_job(load_job(job, overrides or ()), options, until, ask_again)
        if until in ("evaluate", "report") and output.cells:
            print_summary(output, Console())
        else:
            print(f"Wrote {output.folder.path('selections' if until == 'select' else 'counterfactuals')}")

    return command
