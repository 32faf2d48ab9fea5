"""Feeds vLLM the requests of several calls, a few at a time, so that its GPU computes meanwhile."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any, NamedTuple

from ...tokenization.tokenizer import Ids
from ...workers.model_thread import Turns
from .internals import PlainEngine

_ADDED_A_STEP = 256
"""Enough to fill a pass, and few enough to add while the last one runs."""
_REQUESTS_A_RUN = 32
_GOLDEN_RATIO = 1.618034


class Request(NamedTuple):
    prompt: Ids
    parameters: Any
    stem: Ids = ()
    """Follows the prompt. They are joined only when sent, as a call's copies would take much memory."""
    shared: int = 0
    """How many of the first ids are known to be those of the call's request before."""


@dataclass
class _Call:
    requests: Sequence[Request]
    receive: Callable[[int, Any], None]
    unanswered: int
    unsent: deque[int] = field(default_factory=deque)


class RequestQueue:
    def __init__(self, mixes: bool) -> None:
        """With `mixes`, a call's requests go out in scattered runs, so that every pass is alike.

        In order, a stretch of short queries would leave a small model's GPU waiting, and long ones the host.
        """
        self._mixes = mixes
        self._calls = deque[_Call]()
        self._sent: dict[str, tuple[_Call, int]] = {}
        self._names = map(str, count())
        self._last: tuple[_Call | None, int] = (None, 0)

    def answer(
        self, requests: Sequence[Request], receive: Callable[[int, Any], None], step: Callable[[], None]
    ) -> Turns[None]:
        """Calls `step` until `receive` has had each request's index and output. A step serves all calls."""
        order = range(len(requests))
        if self._mixes:
            order = sorted(order, key=lambda index: index // _REQUESTS_A_RUN * _GOLDEN_RATIO % 1)
        call = _Call(requests, receive, len(requests), deque(order))
        self._calls.append(call)
        try:
            while call.unanswered:
                step()
                yield
        finally:
            call.unsent.clear()  # After Ctrl-C.

    def step(self, engine: PlainEngine) -> None:
        """Adds requests, the oldest call's first, and has vLLM run a pass."""
        for _ in range(min(_ADDED_A_STEP, 2 * engine.most_requests - len(self._sent))):
            while self._calls and not self._calls[0].unsent:
                self._calls.popleft()
            if not self._calls:
                break
            self._send(self._calls[0], engine)
        for output in engine.step():
            if output.finished:
                call, index = self._sent.pop(output.request_id)
                call.receive(index, output)
                call.unanswered -= 1

    def take_back(self) -> None:
        """Queues again what a vLLM that has stopped did not answer."""
        while self._sent:
            _, (call, index) = self._sent.popitem()
            call.unsent.appendleft(index)
            self._calls.appendleft(call)
        self._last = (None, 0)

    def _send(self, call: _Call, engine: PlainEngine) -> None:
        index = call.unsent.popleft()
        prompt, parameters, stem, shared = call.requests[index]
        follows = self._last[0] is call and self._last[1] == index - 1
        self._last = (call, index)
        name = next(self._names)
        engine.add(name, prompt + stem, parameters, shared if follows else 0)
        self._sent[name] = (call, index)
