"""A modelled GPU: a queue of passes that take time and compute nothing. Processes share it through a file."""

import fcntl
import mmap
import os
import time

FLOPS = 500e12
"""Half of an H100's bfloat16 peak."""
BYTES_A_SECOND = 3e12
MEMORY = 80 << 30


class Card:
    def __init__(self, path: str | None = None) -> None:
        self._file = os.open(path or os.environ["MODELLED_CARD"], os.O_RDWR | os.O_CREAT)
        os.truncate(self._file, 16)
        self._state = memoryview(mmap.mmap(self._file, 16)).cast("d")  # When it is done; all seconds queued.

    @property
    def busy_seconds(self) -> float:
        return self._state[1] - max(self._state[0] - time.monotonic(), 0)

    def queue(self, parameters: float, tokens: int) -> float:
        """Queues a forward pass, and returns when it will end. Even a small one reads all the weights."""
        seconds = max(2 * parameters * tokens / FLOPS, 2 * parameters / BYTES_A_SECOND)
        fcntl.flock(self._file, fcntl.LOCK_EX)
        self._state[0] = end = max(self._state[0], time.monotonic()) + seconds
        self._state[1] += seconds
        fcntl.flock(self._file, fcntl.LOCK_UN)
        return end


def wait_until(moment: float) -> None:
    if (seconds := moment - time.monotonic()) > 0:
        time.sleep(seconds)
