"""`submit`: run a job on a cluster through the Ray Jobs API."""

import shlex
import sys
from typing import Annotated

import typer

from .options import JobArgument, Out, Overrides


def command(
    job: JobArgument,
    address: Annotated[str, typer.Option("--address", metavar="URL", help="The Ray dashboard's URL.")],
    out: Out,
    overrides: Overrides = None,
    detach: Annotated[bool, typer.Option("--detach", help="Return once the job is submitted.")] = False,
    shared_data: Annotated[
        bool, typer.Option("--shared-data", help="Send no data: the cluster's head sees the same paths.")
    ] = False,
) -> None:
    """Run a job on a Ray cluster and follow its log. Ctrl-C stops it; submit it again to continue."""
    from ..cluster.submission import JobServer
    from ..jobs.config.jobfile import load_job
    from ..jobs.submit import check_data, submit_job
    from ..storage.folder import Folder

    loaded = load_job(job, overrides or ())
    output = Folder.at(out).location
    check_data(loaded, warn=lambda text: print(text, file=sys.stderr))
    server = JobServer(address)
    name = submit_job(loaded, server, output, f"{__package__}.submitted", with_data=not shared_data)
    print(f"Submitted {name}. For its progress: contrast-icl status {shlex.quote(output)}", flush=True)
    if detach:
        return
    try:
        raise typer.Exit(server.follow(name, lambda text: print(text, end="", flush=True)))
    except KeyboardInterrupt:
        print(f"Stopping {name}. Submit it again to continue.", file=sys.stderr)
        server.stop(name)
        raise
