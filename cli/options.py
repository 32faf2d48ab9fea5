"""Arguments and flags that several commands take."""

from typing import Annotated

import typer

JobArgument = Annotated[str, typer.Argument(metavar="JOB", help="A job file, or a ready-made job's name.")]
OutputArgument = Annotated[str, typer.Argument(metavar="DIR", help="A job's output: a folder or s3://...")]
Out = Annotated[str, typer.Option("--out", metavar="DIR", help="The output: a folder or s3://...")]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Override a key of the job, e.g. targets.sample=100."),
]
Local = Annotated[bool, typer.Option("--local", help="Run in this process, without Ray.")]
Address = Annotated[
    str | None, typer.Option("--address", metavar="HOST:PORT", help="Join this Ray cluster, or `auto`.")
]
Quiet = Annotated[bool, typer.Option("--quiet", help="Show no progress.")]
