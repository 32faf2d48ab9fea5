"""One replica's share of the limits that a job sets for a served model."""

import asyncio
import math
import time

from ...core.errors import UserError
from ...core.model import ModelSpec
from .access import server_of

_last_start: dict[str | None, float] = {}
"""By server: a generator and its judge take turns in one process, and keep one pace."""


class Limits:
    def __init__(self, spec: ModelSpec, replicas: int) -> None:
        if replicas > spec.concurrency:
            raise UserError(
                f"{spec.label}: {replicas} replicas cannot share a concurrency of {spec.concurrency}. "
                "Lower `replicas` or raise `concurrency`."
            )
        self.concurrency = spec.concurrency // replicas
        self._interval = 60 * replicas / spec.requests_per_minute if spec.requests_per_minute else 0.0
        self._server, self._paused_until = server_of(spec), 0.0
        self._queue = asyncio.Lock()

    async def turn(self) -> None:
        """Returns when a request may start. They are spaced evenly, since servers count by the second too."""
        async with self._queue:
            while (wait := self._next_start() - time.monotonic()) > 0:
                await asyncio.sleep(wait)
            _last_start[self._server] = time.monotonic()

    def pause(self, seconds: float) -> None:
        """Hold back every request, not only the one that was told to wait."""
        self._paused_until = max(self._paused_until, time.monotonic() + seconds)

    def _next_start(self) -> float:
        return max(self._paused_until, _last_start.get(self._server, -math.inf) + self._interval)
