"""`stop`: end the job that is running on an output."""

import time
from typing import Annotated

import typer

from .options import OutputArgument

_SECONDS_TO_END = 60


def command(
    out: OutputArgument,
    address: Annotated[
        str | None, typer.Option("--address", metavar="URL", help="For a submitted job: the dashboard's URL.")
    ] = None,
) -> None:
    """Stop a running job. What it has finished is kept, and running it again continues."""
    import psutil

    from ..core.errors import JobFailed, UserError
    from ..core.storage.folder import Folder
    from ..jobs.run.status import is_alive, read_status

    output = Folder.at(out)
    if address:
        from ..cluster.submission import JobServer

        server = JobServer(address)
        if names := server.running_on(output.location):
            for name in names:
                server.stop(name)
            return print(f"Stopped {', '.join(names)}.")
    status = read_status(output)
    if not status or status["state"] != "running" or is_alive(status) is False:
        return print(f"No job is running on {output.location}.")
    if not is_alive(status):
        raise UserError(
            f"The job runs on {status['host']}. Stop it there, or if it was submitted, give --address."
        )
    try:
        psutil.Process(status["pid"]).terminate()
    except psutil.Error as error:
        raise UserError(
            f"Cannot stop process {status['pid']}: it is another user's, or has ended."
        ) from error
    deadline = time.monotonic() + _SECONDS_TO_END
    while is_alive(status):
        if time.monotonic() > deadline:
            raise JobFailed(f"Process {status['pid']} was told to stop and has not. It is safe to kill it.")
        time.sleep(0.2)
    print(f"Stopped process {status['pid']}.")
