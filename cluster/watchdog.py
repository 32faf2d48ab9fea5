"""Ends what a private Ray leaves behind. Its agents outlive a killed driver by over a minute.

Run as a script, this follows the processes named until its input closes, as it does when the driver dies.
"""

import select
import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

import psutil


@contextmanager
def watched(pids: Iterable[int], folder: str) -> Iterator[None]:
    """If this process is killed, these processes and their descendants end, and `folder` is removed."""
    command = [sys.executable, "-P", __file__, folder, *map(str, pids)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True) as watchdog:
        try:
            yield
        finally:
            watchdog.kill()


def _watch(folder: str, *pids: str) -> None:
    family = set[psutil.Process]()
    seen = set[int]()
    for pid in pids:
        with suppress(psutil.Error):
            family.add(psutil.Process(int(pid)))
    while True:
        # Listing descendants reads every process of the machine, which is needless while none has started.
        if (present := set(psutil.pids())) - seen:
            for member in [member for member in family if str(member.pid) in pids]:
                with suppress(psutil.Error):
                    family.update(member.children(recursive=True))
        seen = present
        if select.select([sys.stdin], [], [], 2)[0]:
            break
        family = {process for process in family if process.is_running()}
    for process in family:
        with suppress(psutil.Error):  # psutil refuses a process id that has been given to another.
            process.kill()
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    _watch(*sys.argv[1:])
