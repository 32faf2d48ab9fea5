"""A replica on a GPU takes its busy time from the driver."""

import threading
from types import SimpleNamespace

import pynvml
import pytest
import torch

from contrast_icl.workers.gpu import start_gpu_clock
from contrast_icl.workers.replica import Replica
from contrast_icl.workers.work import Placement


def busy_share(gpus, step, loaded=None):
    replica = Replica("model", lambda _: loaded, Placement(None, gpus), overlaps=False)
    result = replica.execute(SimpleNamespace(step=lambda *_: step() or {}, rows=1, cost=1), batch=())
    replica.close()
    return result.busy_seconds / result.seconds


def test_time_in_which_the_replicas_own_gpus_are_idle_is_not_busy(monkeypatch):
    samples = threading.Semaphore(0)
    utilisation = {3: 10, "GPU-b": 30}

    def rates(handle):
        samples.release()
        return SimpleNamespace(gpu=utilisation[handle])

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,GPU-b")
    monkeypatch.setattr(pynvml, "nvmlInit", lambda: None)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetHandleByIndex", int)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetHandleByUUID", str)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetUtilizationRates", rates)
    assert 0.1 < busy_share(2, lambda: [samples.acquire() for _ in range(16)] and None) < 0.25


def test_without_a_driver_an_engines_own_clock_counts(monkeypatch):
    def refuse():
        raise pynvml.NVMLError(pynvml.NVML_ERROR_LIBRARY_NOT_FOUND)

    monkeypatch.setattr(pynvml, "nvmlInit", refuse)
    assert start_gpu_clock(1) is None
    assert busy_share(1, lambda: None, SimpleNamespace(busy_seconds=7.0)) == 0


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_real_gpu_is_busy_while_it_multiplies():
    matrix = torch.ones(8192, 8192, device="cuda")
    assert busy_share(1, lambda: [(matrix @ matrix).sum().item() for _ in range(200)] and None) > 0.5
