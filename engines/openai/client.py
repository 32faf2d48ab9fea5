"""Sends one request through the official SDK, and retries it while that may help."""

import asyncio
import json
import random
import time
from contextlib import suppress
from dataclasses import replace
from typing import Any

import openai
from tenacity import AsyncRetrying, RetryCallState, retry_if_result, stop_after_attempt, wait_exponential

from ...core.engine import GenerateRequest, Usage
from ...core.errors import JobFailed, UserError, did_you_mean
from ...core.model import ModelSpec
from ...replies.reader import has_answer, unechoed
from ...replies.reasoning import REASONING_TOKENS
from .access import OPENAI_URL, ApiKey, base_url
from .faults import Fault, Kind, explained, read_fault
from .meter import Meter
from .rate_limiter import RateLimiter
from .reading.broken_replies import has_reasoned, is_broken
from .reading.completion import Completion, read_completion
from .reading.echo import EchoRequest, echoed_prompt
from .request_format import RequestFormat, purpose_of

TRIES = 8
TRIES_BEFORE_FIRST_CONTACT = 4
TRIES_FOR_BROKEN_REPLY = 3
"""Fewer, since each is paid for and the model itself may be what says nothing."""
PROBE = GenerateRequest("Say yes.", max_tokens=16)
FIRST_WAIT = 0.5
LONGEST_WAIT = 30.0
RATE_LIMIT_PATIENCE = 600.0
"""Seconds without any reply after which a rate limit is taken to be a daily one."""
_jitter = random.SystemRandom()


class ApiClient:
    """Talks to one server. The SDK's own retries are off: they ignore our limits and retry an empty quota."""

    def __init__(self, spec: ModelSpec, limiter: RateLimiter, usage: Usage, meter: Meter) -> None:
        self.request_format = RequestFormat(spec)
        self._spec = spec
        self._limiter = limiter
        self._usage = usage
        self._meter = meter
        self._key = ApiKey(spec)
        self._sdk = openai.AsyncOpenAI(
            api_key=self._key.secret or "EMPTY",  # Given none, the SDK would look in another variable.
            base_url=base_url(spec) or OPENAI_URL,
            max_retries=0,
            timeout=openai.Timeout(None, connect=10),
        )
        self._contacted = False
        self._last_reply = 0.0
        self._gives_finish_reasons: bool | None = None

    async def ask_until_whole(self, request: GenerateRequest, scoring: bool) -> Completion | Fault:
        """As `ask`, and asks again for an empty or cut reply. One that stays so ends with `error`."""
        retrying = AsyncRetrying(
            retry=retry_if_result(lambda found: isinstance(found, Completion) and found.finish == "error"),
            wait=wait_exponential(FIRST_WAIT),
            stop=stop_after_attempt(TRIES_FOR_BROKEN_REPLY),
            before_sleep=lambda _: self._usage.update(retries=1),
            retry_error_callback=lambda _: Completion("", "error"),
        )
        return await retrying(self._ask_and_check, request, scoring)

    async def ask(self, request: GenerateRequest, scoring: bool, tries: int = TRIES) -> Completion | Fault:
        """Returns the reply, or this request's fault. Raises if no other request could succeed either."""
        retrying = self._retrying(
            ("transient", "timeout", "unreachable"),
            wait=lambda state: min(_wait(state), RATE_LIMIT_PATIENCE),
            stop=lambda state: state.attempt_number >= self._tries_allowed(tries),
        )
        outcome = await retrying(self._send_past_rate_limits, request, scoring, time.monotonic())
        return outcome if isinstance(outcome, Completion) else await self._final_outcome(outcome, request)

    async def close(self) -> None:
        await self._sdk.close()

    async def error_for(self, fault: Fault) -> UserError | JobFailed:
        offered = await self._models_offered() if fault.kind == "model" else ""
        return explained(fault, self._spec, self.request_format.path, offered)

    async def _ask_and_check(self, request: GenerateRequest, scoring: bool) -> Completion | Fault:
        outcome = await self.ask(request, scoring)
        if isinstance(outcome, Completion) and isinstance(request, EchoRequest):
            outcome = echoed_prompt(outcome, request)
        if isinstance(outcome, Fault) or not is_broken(outcome, request, self._spec):
            return outcome
        # A missing finish reason shows a cut only on a server that otherwise gives one.
        ended = replace(outcome, has_finish_reason=True)
        if not is_broken(ended, request, self._spec):
            if self._gives_finish_reasons is None:
                probe = await self.ask(PROBE, scoring=False, tries=2)
                if isinstance(probe, Completion) and not self._gives_finish_reasons:
                    self._gives_finish_reasons = probe.has_finish_reason
            if self._gives_finish_reasons is False:
                return ended
        return Completion("", "error")

    def _retrying(self, kinds: tuple[Kind, ...], **policy: Any) -> AsyncRetrying:
        """Returns a retrier for faults of these kinds. When it stops, it returns the last fault."""
        return AsyncRetrying(
            retry=retry_if_result(lambda outcome: isinstance(outcome, Fault) and outcome.kind in kinds),
            before_sleep=lambda _: self._usage.update(retries=1),
            retry_error_callback=_last_fault,
            **policy,
        )

    def _tries_allowed(self, tries: int) -> int:
        return tries if self._contacted else min(tries, TRIES_BEFORE_FIRST_CONTACT)

    async def _send_past_rate_limits(
        self, request: GenerateRequest, scoring: bool, started: float
    ) -> Completion | Fault:
        """Sends the request, and waits out any number of rate limits while the server answers others."""

        def is_daily_limit(state: RetryCallState) -> bool:
            deadline = max(started, self._last_reply) + RATE_LIMIT_PATIENCE
            return time.monotonic() + state.upcoming_sleep > deadline

        retrying = self._retrying(("rate",), wait=_wait, stop=is_daily_limit, sleep=self._limiter.pause)
        return await retrying(self._send_in_accepted_form, request, scoring)

    async def _send_in_accepted_form(self, request: GenerateRequest, scoring: bool) -> Completion | Fault:
        """Sends the request, and again each time the server's answer changes the request format."""
        window_is_full = False
        purpose = purpose_of(request, scoring)
        while True:
            await self._limiter.acquire()
            body = self.request_format.body(request, scoring, window_is_full)
            # A body has no limit only where the window leaves less room than this.
            async with self._meter.paying(body, request.max_tokens + REASONING_TOKENS) as charge:
                outcome = await self._send(body)
                charge.reply = outcome if isinstance(outcome, Completion) else None
                charge.is_free = isinstance(outcome, Fault) and not outcome.may_be_charged
            if isinstance(outcome, Completion):
                self.request_format.note_accepted(body, purpose)
                if outcome.cache_write_tokens:
                    self.request_format.mark_shared_starts()
                limit = body.get("max_completion_tokens", outcome.tokens)
                if outcome.tokens > 2 * limit and not (outcome.reasoned and outcome.finish == "length"):
                    self.request_format.use_old_limit()  # The server passed over the name in silence.
                    return outcome
                # A server applies stop strings to reasoning too, and may not show that there was any.
                may_be_stopped = "stop" in body and outcome.finish == "stop"
                stopped_early = may_be_stopped and not has_answer(unechoed(outcome.text, request))
                if stopped_early:
                    request = replace(request, stop=())
                thinking = has_reasoned(outcome, request)
                ran_out = stopped_early or (thinking and outcome.finish == "length")
                if thinking:
                    self.request_format.note_reasoning(body, purpose, ran_out)
                if not ran_out:
                    return outcome
            elif outcome.kind == "out_of_tokens":
                self.request_format.note_reasoning(body, purpose, ran_out=True)
            elif outcome.kind == "too_long":
                window_is_full = True
            elif outcome.kind != "rejected":
                return outcome
            elif self.request_format.body(request, scoring, window_is_full) == body:
                # Otherwise another request has met this refusal and adapted the format already.
                self.request_format.adapt(body, outcome.message, purpose)
            if self.request_format.body(request, scoring, window_is_full) == body:
                return outcome

    async def _send(self, body: dict[str, Any]) -> Completion | Fault:
        self._usage["requests"] += 1
        try:
            async with asyncio.timeout(self._spec.timeout):  # The SDK's would never end a trickle.
                text = await self._sdk.post(self.request_format.path, body=body, cast_to=str)
        except openai.APIStatusError as error:
            self._contacted = True
            server_text = error.body
            server_text = server_text if isinstance(server_text, str) else json.dumps(server_text or {})
            return read_fault(error.status_code, server_text, error.response.headers, self._key)
        except TimeoutError:
            return Fault("timeout", f"no reply in {self._spec.timeout:g} s", may_be_charged=True)
        except openai.APIError as error:
            cause = error.__cause__ or error
            unreachable = type(cause).__name__ in ("ConnectError", "ConnectTimeout", "ProxyError")
            self._contacted |= not unreachable
            message = self._key.redact_error(f"{type(cause).__name__} {cause}")[:300]
            return Fault(
                "unreachable" if unreachable else "transient", message.strip(), may_be_charged=not unreachable
            )
        self._contacted = True
        completion = read_completion(text, echo="echo" in body)
        if not completion:
            return replace(read_fault(200, text, {}, self._key), may_be_charged=True)
        return self._received(completion)

    def _received(self, completion: Completion) -> Completion:
        self._last_reply = time.monotonic()
        if completion.has_finish_reason:
            self._gives_finish_reasons = True
        self._usage.update(completion.usage)
        return without_key(completion, self._key)

    async def _final_outcome(self, fault: Fault, request: GenerateRequest) -> Completion | Fault:
        """Turns a fault that will not be retried into a reply, returns it, or raises if it is fatal."""
        match fault.kind:
            case "too_long":
                return Completion("", "too_long")
            case "filtered":
                return Completion("", "refusal")
            case "out_of_tokens":
                return Completion("", "length", request.max_tokens + REASONING_TOKENS, reasoned=True)
            case "transient" | "timeout" | "rejected":
                return fault
        raise await self.error_for(fault)

    async def _models_offered(self) -> str:
        with suppress(openai.APIError, TimeoutError, ValueError, LookupError, TypeError):
            async with asyncio.timeout(2):
                listing = json.loads(await self._sdk.get("/models", cast_to=str))
            names = [self._key.redact_error(str(model["id"])) for model in listing["data"]]
            few = f" It has: {', '.join(names)}." if 0 < len(names) <= 5 else ""
            return few or did_you_mean(self._spec.name, names)
        return ""


def without_key(completion: Completion, key: ApiKey) -> Completion:
    text = key.redact_reply(completion.text)
    return completion if text == completion.text else replace(completion, text=text, steps=())


def _last_fault(state: RetryCallState) -> Fault:
    assert state.outcome
    return state.outcome.result()


def _wait(state: RetryCallState) -> float:
    """Returns the seconds that the server asked for, or else an exponential backoff."""
    backoff = wait_exponential(FIRST_WAIT, LONGEST_WAIT)(state) * _jitter.uniform(0.75, 1)
    return _last_fault(state).retry_after or backoff
