"""Keeps one replica within its share of a served model's limits."""

import asyncio
import math
import time

from ...core.errors import UserError
from ...core.model import ModelSpec
from ..registry import server_of

_last_start: dict[str | None, float] = {}
"""When each server's last request started. A generator and its judge keep one pace, on two event loops."""


class RateLimiter:
    def __init__(self, spec: ModelSpec, replicas: int) -> None:
        if replicas > spec.concurrency:
            raise UserError(
                f"{spec.label}: {replicas} replicas cannot share a concurrency of {spec.concurrency}. "
                "Lower `replicas` or raise `concurrency`."
            )
        self.concurrency = spec.concurrency // replicas
        self._interval = 60 * replicas / spec.requests_per_minute if spec.requests_per_minute else 0.0
        self._server = server_of(spec)
        self._paused_until = 0.0
        self._queue = asyncio.Lock()

    async def acquire(self) -> None:
        """Waits until a request may start. Requests are spaced evenly: servers count by the second too."""
        async with self._queue:
            while (wait := self._next_start() - time.monotonic()) > 0:
                await asyncio.sleep(wait)
            _last_start[self._server] = time.monotonic()

    async def pause(self, seconds: float) -> None:
        """Makes every request's `acquire` wait, not only that of the one which was refused."""
        self._paused_until = max(self._paused_until, time.monotonic() + seconds)

    def _next_start(self) -> float:
        return max(self._paused_until, _last_start.get(self._server, -math.inf) + self._interval)
