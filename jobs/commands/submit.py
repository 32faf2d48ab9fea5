"""`submit`: run a job on a cluster through the Ray Jobs API."""

import shlex
import sys
import tempfile
import uuid
from functools import partial
from pathlib import Path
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
    from ...cluster.submission import JobServer
    from ...core.data import load_dataset, local_path
    from ...core.errors import all_or_refuse
    from ...core.folder import Folder
    from .. import parcel
    from ..jobfile import load_job

    loaded, output = load_job(job, overrides or ()), Folder.at(out).location
    all_or_refuse(  # Here, a mistake is refused under the file's own name.
        partial(load_dataset, spec, loaded.task, split)
        for specs, split in ((loaded.sources, "train"), (loaded.targets, "test"))
        for spec in filter(local_path, specs)
    )
    server, name = JobServer(address), f"contrast-icl-{uuid.uuid4().hex[:8]}"
    with tempfile.TemporaryDirectory() as folder:
        variables = parcel.pack(loaded, Path(folder), not shared_data) | {"CONTRAST_ICL_SUBMISSION": name}
        server.submit(name, Path(folder), f"{parcel.COMMAND} --out {shlex.quote(output)}", variables, output)
    print(f"Submitted {name}. For its progress: contrast-icl status {shlex.quote(output)}", flush=True)
    if detach:
        return
    try:
        raise typer.Exit(server.follow(name, lambda text: print(text, end="", flush=True)))
    except KeyboardInterrupt:
        print(f"Stopping {name}. Submit it again to continue.", file=sys.stderr)
        server.stop(name)
        raise
