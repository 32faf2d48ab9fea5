"""Stands in for NVIDIA's library, so that the product reads the modelled card's memory and utilisation."""

import time
from types import SimpleNamespace

from card import MEMORY, Card

NVMLError = OSError


class _Handle:
    def __init__(self, _: int) -> None:
        self._card = Card()
        self._last = (time.monotonic(), self._card.busy_seconds)

    def rates(self) -> SimpleNamespace:
        (then, before), self._last = self._last, (time.monotonic(), self._card.busy_seconds)
        return SimpleNamespace(gpu=100 * (self._last[1] - before) / (self._last[0] - then))


nvmlInit = dict  # noqa: N816
nvmlDeviceGetHandleByIndex = _Handle  # noqa: N816
nvmlDeviceGetUtilizationRates = _Handle.rates  # noqa: N816
nvmlDeviceGetCount = lambda: 1  # noqa: E731, N816
nvmlDeviceGetMemoryInfo = lambda _: SimpleNamespace(total=MEMORY)  # noqa: E731, N816
