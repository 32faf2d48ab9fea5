"""What this machine has, found without importing torch or Ray."""

import os
import subprocess
from importlib.util import find_spec

from .work import Hardware


def local_hardware() -> Hardware:
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    gpus = _gpu_count()
    return Hardware(cpus=cpus, gpus=gpus, gpus_per_node=gpus, has_vllm=find_spec("vllm") is not None)


def _gpu_count() -> int:
    try:
        listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, timeout=30).stdout
    except (OSError, subprocess.TimeoutExpired):
        return 0
    present = sum(line.startswith("GPU ") for line in listing.splitlines())
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None:
        return present
    return min(present, sum(device.strip() not in ("", "-1") for device in visible.split(",")))
