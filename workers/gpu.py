"""What NVIDIA's driver reports: how long a replica's GPUs have been computing, and their memory."""

import math
import os
import threading
import time
from collections.abc import Sequence
from statistics import fmean
from typing import Any

import pynvml

_SECONDS_BETWEEN_SAMPLES = 0.15
"""The driver averages over a sixth of a second or more, so sampling this often misses nothing."""


class GpuClock:
    """Adds up the time in which a kernel ran on these GPUs, whichever process started it."""

    def __init__(self, handles: Sequence[Any]) -> None:
        self.busy_seconds = 0.0
        self._handles = handles
        self._closed = threading.Event()
        self._busy_share()  # A GPU that is split by MIG refuses.
        threading.Thread(target=self._sample, name="gpu-clock", daemon=True).start()

    def close(self) -> None:
        self._closed.set()

    def _sample(self) -> None:
        last = time.monotonic()
        while not self._closed.wait(_SECONDS_BETWEEN_SAMPLES):
            now = time.monotonic()
            self.busy_seconds += (now - last) * self._busy_share()
            last = now

    def _busy_share(self) -> float:
        return fmean(float(pynvml.nvmlDeviceGetUtilizationRates(one).gpu) for one in self._handles) / 100


def start_gpu_clock(gpus: float) -> GpuClock | None:
    """Returns a clock for the first GPUs that this process may use, or None where no driver answers."""
    if not gpus:
        return None
    count = math.ceil(gpus)
    visible = os.environ.get("CUDA_VISIBLE_DEVICES") or ",".join(map(str, range(count)))
    try:
        pynvml.nvmlInit()
        return GpuClock([_handle(name.strip()) for name in visible.split(",")[:count]])
    except pynvml.NVMLError:
        return None


def _handle(name: str) -> Any:
    if name.isdigit():
        return pynvml.nvmlDeviceGetHandleByIndex(int(name))
    return pynvml.nvmlDeviceGetHandleByUUID(name)


def smallest_gpu_memory() -> int:
    """Returns the bytes of this machine's smallest GPU, or 0 where no driver answers."""
    try:
        pynvml.nvmlInit()
        handles = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
        return min((int(pynvml.nvmlDeviceGetMemoryInfo(handle).total) for handle in handles), default=0)
    except pynvml.NVMLError:
        return 0
