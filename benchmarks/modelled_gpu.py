"""An engine that waits as a GPU would. Everything around the model is the real code of our own engines.

It takes a fixed time for each token, and computes a shared prefix once. As in vLLM, the host queues one
pass while the last still runs, and a call ends when the device is done. So a stalled host leaves it idle.
Replicas that name the same file as their `device` share it: each layer waits for those queued before it.
"""

import fcntl
import mmap
import os
import time
from collections.abc import Sequence

from contrast_icl import Reply
from contrast_icl.core.model import Model
from contrast_icl.core.work import Placement
from contrast_icl.engines.local import LocalEngine, Lookup, LookupResults, TokenizedRequest
from contrast_icl.engines.transformers.attention import common_length

TOKENS_A_PASS = 8192


class ModelledGpu(LocalEngine):
    def __init__(self, model: Model, placement: Placement) -> None:
        super().__init__(model)
        self._seconds_a_token = model.spec.options["seconds_a_token"]
        self._layers = model.spec.options["layers"]
        self._cached: tuple[int, ...] = ()
        self._done = 0.0
        self._device = os.open(model.spec.options["device"], os.O_RDWR | os.O_CREAT)
        os.truncate(self._device, 8)
        self._device_done = memoryview(mmap.mmap(self._device, 8)).cast("d")

    def _logprobs(self, lookups: Sequence[Lookup]) -> LookupResults:
        found: LookupResults = []
        tokens = 0
        for context, wanted, shared in lookups:
            tokens += max(len(context) - common_length(self._cached, context, shared), 1)
            self._cached = context
            found.append({token: hash((context[-9:], token)) % 99991 / -9999 for token in wanted})
            if tokens >= TOKENS_A_PASS:
                self._forward(tokens)
                tokens = 0
        self._forward(tokens)
        _wait_until(self._done)
        return found

    def _generate(self, prompts: Sequence[TokenizedRequest]) -> list[Reply]:
        raise NotImplementedError("It only scores.")

    def _forward(self, tokens: int) -> None:
        self.usage["tokens_computed"] += tokens
        previous_pass = self._done
        for _ in range(self._layers):
            fcntl.flock(self._device, fcntl.LOCK_EX)  # Releases the GIL, as a torch operation does.
            start = max(self._device_done[0], time.perf_counter())
            self._done = start + tokens * self._seconds_a_token / self._layers
            self._device_done[0] = self._done
            fcntl.flock(self._device, fcntl.LOCK_UN)
        _wait_until(previous_pass)


def _wait_until(moment: float) -> None:
    time.sleep(max(moment - time.perf_counter(), 0))
