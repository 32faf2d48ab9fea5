"""Stops the job that is running on an output."""

import time

import psutil

from ...core.errors import JobFailed, UserError
from ...storage.folder import Folder
from .status import is_alive, read_status

_SECONDS_TO_END = 60


def stop_job(output: Folder, address: str | None) -> list[str]:
    """Returns what it stopped: submissions to the dashboard at `address`, else a process of this machine."""
    if address:
        from ...cluster.submission import JobServer

        server = JobServer(address)
        if names := server.running_on(output.location):
            for name in names:
                server.stop(name)
            return names
    status = read_status(output)
    if not status or status["state"] != "running" or is_alive(status) is False:
        return []
    if not is_alive(status):
        raise UserError(
            f"The job runs on {status['host']}. Stop it there, or if it was submitted, give --address."
        )
    pid = status["pid"]
    try:
        psutil.Process(pid).terminate()
    except psutil.Error as error:
        raise UserError(f"Cannot stop process {pid}: it is another user's, or has ended.") from error
    deadline = time.monotonic() + _SECONDS_TO_END
    while is_alive(status):
        if time.monotonic() > deadline:
            raise JobFailed(f"Process {pid} was told to stop and has not. It is safe to kill it.")
        time.sleep(0.2)
    return [f"process {pid}"]
