"""Sends a job to a cluster through the Ray Jobs API."""

import shlex
import tempfile
import uuid
from collections.abc import Callable
from functools import partial
from pathlib import Path

from ..cluster.submission import JobServer
from ..core.errors import all_or_refuse
from ..data import load_dataset, local_path, read_pairs
from ..data.sources.resolve import why_absent
from ..data.spec import DataSpec
from . import submit_bundle
from .config.spec import Job


def check_data(job: Job, warn: Callable[[str], None]) -> None:
    """Reads the job's local files, so that a mistake is refused by file name before the job is queued."""
    reads: list[tuple[DataSpec, Callable[[], object]]] = []
    reads += [(spec, partial(load_dataset, spec, job.task, "train")) for spec in job.sources]
    reads += [(spec, partial(load_dataset, spec, job.task, "test")) for spec in job.targets]
    pairs = [bank.data for bank in job.counterfactuals.values() if bank.data]
    reads += [(spec, partial(read_pairs, spec, job.task)) for spec in pairs]
    for why in filter(None, (why_absent(spec) for spec, _ in reads)):
        warn(f"{why} The job will fail unless the cluster has it.")
    all_or_refuse(read for spec, read in reads if local_path(spec))


def submit_job(job: Job, server: JobServer, out: str, driver_module: str, with_data: bool) -> str:
    """Sends the job's bundle, in which the cluster runs `driver_module`. Returns the submission's name."""
    name = f"contrast-icl-{uuid.uuid4().hex[:8]}"
    command = f"python -m {driver_module} --out {shlex.quote(out)}"
    with tempfile.TemporaryDirectory() as folder:
        variables = submit_bundle.pack(job, Path(folder), with_data) | {"CONTRAST_ICL_SUBMISSION": name}
        server.submit(name, Path(folder), command, variables, out)
    return name
