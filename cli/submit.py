"""`submit`: run a job on a cluster through the Ray Jobs API."""

import shlex
import sys
import tempfile
import uuid
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from .options import JobArgument, Out, Overrides

if TYPE_CHECKING:
    from ..data.spec import DataSpec
    from ..jobs.config.spec import Job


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
    from ..core.storage.folder import Folder
    from ..jobs import submit_bundle
    from ..jobs.config.jobfile import load_job

    loaded, output = load_job(job, overrides or ()), Folder.at(out).location
    _check_data(loaded)
    server, name = JobServer(address), f"contrast-icl-{uuid.uuid4().hex[:8]}"
    with tempfile.TemporaryDirectory() as folder:
        variables = submit_bundle.pack(loaded, Path(folder), not shared_data) | {
            "CONTRAST_ICL_SUBMISSION": name
        }
        driver = f"python -m {__package__}.submitted --out {shlex.quote(output)}"
        server.submit(name, Path(folder), driver, variables, output)
    print(f"Submitted {name}. For its progress: contrast-icl status {shlex.quote(output)}", flush=True)
    if detach:
        return
    try:
        raise typer.Exit(server.follow(name, lambda text: print(text, end="", flush=True)))
    except KeyboardInterrupt:
        print(f"Stopping {name}. Submit it again to continue.", file=sys.stderr)
        server.stop(name)
        raise


def _check_data(job: "Job") -> None:
    """Here a mistake is refused under the file's own name, and before the job waits in a queue."""
    from ..core.errors import all_or_refuse
    from ..data import load_dataset, local_path, read_pairs
    from ..data.sources.resolve import why_absent

    reads: list[tuple[DataSpec, Callable[[], object]]] = []
    reads += [(spec, partial(load_dataset, spec, job.task, "train")) for spec in job.sources]
    reads += [(spec, partial(load_dataset, spec, job.task, "test")) for spec in job.targets]
    pairs = [bank.data for bank in job.counterfactuals.values() if bank.data]
    reads += [(spec, partial(read_pairs, spec, job.task)) for spec in pairs]
    for why in filter(None, (why_absent(spec) for spec, _ in reads)):
        print(f"{why} The job will fail unless the cluster has it.", file=sys.stderr)
    all_or_refuse(read for spec, read in reads if local_path(spec))
