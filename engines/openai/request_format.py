"""Builds request bodies in the form that a server takes, which it learns from the server's refusals."""

import logging
import re
from collections.abc import Mapping
from typing import Any, Literal

from ...core.engine import GenerateRequest
from ...core.errors import UserError
from ...core.model import ModelSpec
from ...replies.reasoning import REASONING_TOKENS
from .access import OPENAI_URL, base_url
from .cache_marks import marked
from .reading.echo import EchoRequest

logger = logging.getLogger(__name__)

_LIMITS = ("max_completion_tokens", "max_tokens")
_RESERVED = ("model", "messages", "prompt", "stream", "echo", "n", "extra_body")
_A_LIMIT = r"(?<![\w.-])(?:5|10|20)\b"  # Not the 5 of `gpt-5`.
_MENTIONS = {
    "max_completion_tokens": r"max_completion_tokens",
    "logprobs": r"log_?prob|top_n_tokens",
    "response_format": r"response[_ ]format|json[_ ]schema|structured[_ ]output|guided|grammar",
    "temperature": r"temperature",
    "top_p": r"top_?p\b",
    "seed": r"\bseed\b",
    "stop": r"\bstop(?:\b|_)",
    "reasoning_effort": r"reasoning[_. ]effort",
}

Purpose = Literal["scoring", "writing", "answering"]
"""An answer to a task's question may come after reasoning. A score or an edit should not."""


def purpose_of(request: GenerateRequest, scoring: bool) -> Purpose:
    return "scoring" if scoring else "writing" if request.direct else "answering"


class RequestFormat:
    def __init__(self, spec: ModelSpec) -> None:
        self._spec = spec
        self._chat = spec.api == "chat"
        self.path = "/chat/completions" if self._chat else "/completions"
        self.changes: list[str] = []
        self._limit = "max_completion_tokens" if self._chat else "max_tokens"
        self._top = 20
        self._reasoning_tokens = 0
        self._dropped: set[str] = set()
        self._dropped_without_reasoning: set[str] = set()
        """What is refused only while the model reasons is still sent when it does not."""
        untried = None if self._chat and "reasoning_effort" not in spec.options else False
        self._no_reasoning: dict[Purpose, bool | None] = {
            "scoring": untried,
            "writing": untried,
            "answering": False,
        }
        """Whether such a request turns reasoning off. None until the server gives cause to try that."""
        self._marks: bool | None = True if base_url(spec) in (None, OPENAI_URL) else None
        """Whether shared starts are marked. Other servers must first show that they charge for cache writes:
        a mark splits a message into parts, which some join with a line break."""
        self._marks_taken: set[bool] = set()
        """For each marked body that was accepted, whether it had a breakpoint."""

    def body(self, request: GenerateRequest, scoring: bool, window_is_full: bool = False) -> dict[str, Any]:
        """Builds one body. With `window_is_full`, reasoning gets no extra tokens, and in chat no limit."""
        options = self._spec.options
        prompt = request.prompt
        body: dict[str, Any] = {"model": self._spec.name}
        if isinstance(request, EchoRequest):
            asked = {"prompt": prompt, "echo": True, "logprobs": 1, "max_tokens": request.max_tokens}
            return {name: value for name, value in (body | options | asked).items() if value is not None}
        if not self._chat:
            body["prompt"] = prompt
        else:
            body["messages"] = [dict(message) for message in request.messages]
            if self._marks:
                body |= marked(request.messages, request.shared)
        if self._chat and self._spec.chat_template_kwargs:
            body["chat_template_kwargs"] = self._spec.chat_template_kwargs
        if not options.keys() & _LIMITS and not (window_is_full and self._reasoning_tokens and self._chat):
            body[self._limit] = request.max_tokens + (0 if window_is_full else self._reasoning_tokens)
        body |= {"temperature": request.temperature, "seed": request.seed}
        if request.top_p < 1:  # Claude takes no `top_p` beside a temperature.
            body["top_p"] = request.top_p
        if request.stop and not self._reasoning_tokens:  # It would end the reasoning too.
            body["stop"] = list(request.stop[:4])  # The most that OpenAI takes. The engine applies them all.
        if schema := request.json_schema:
            named = {"name": "reply", "schema": dict(schema), "strict": _is_closed(schema)}
            body["response_format"] = {"type": "json_schema", "json_schema": named}
        if scoring:
            body |= {"logprobs": True, "top_logprobs": self._top} if self._chat else {"logprobs": self._top}
        if self._no_reasoning[purpose_of(request, scoring)]:
            body["reasoning_effort"] = "none"
        dropped = self._dropped_from(body)
        body = {name: value for name, value in body.items() if name not in dropped} | options
        if not scoring or not body.get("logprobs"):
            body |= {"logprobs": None, "top_logprobs": None}
        return {name: value for name, value in body.items() if value is not None}

    def adapt(self, sent: Mapping[str, Any], complaint: str, purpose: Purpose) -> None:
        """Changes or drops the parameter that a refusal names first, unless the user set it."""
        places = {
            name: found.start()
            for name, pattern in _MENTIONS.items()
            if name in sent and (found := re.search(pattern, complaint, re.IGNORECASE))
        }
        if "top_p" in places:  # Where only one of the two may stay, the temperature matters more.
            places.pop("temperature", None)
        name = min(places, key=places.__getitem__, default=None)
        is_new_mark = name is None and ("prompt_cache_key" in sent) not in self._marks_taken
        if self._marks and "prompt_cache_options" in sent and (is_new_mark or "prompt_cache" in complaint):
            self._marks = False
            self._note("leaving out cache marks")
            return
        if name in self._spec.options:
            return
        may_turn_off = self._no_reasoning[purpose] is None and (purpose == "writing" or "logprobs" in sent)
        if name == "max_completion_tokens":
            self.use_old_limit()
        elif name == "logprobs" and self._top > 5 and re.search(_A_LIMIT, complaint):
            self._top = 5
            self._note("asking for 5 top log-probabilities")
        elif name in ("logprobs", "temperature") and may_turn_off:
            self._no_reasoning[purpose] = True  # OpenAI's models take these two only then.
        elif name in (None, "logprobs", "reasoning_effort") and self._turns_reasoning_off(sent):
            self._no_reasoning[purpose] = False
        elif name:
            self._dropped_from(sent).add(name)
            self._note(f"leaving out {name}")

    def note_accepted(self, sent: Mapping[str, Any], purpose: Purpose) -> None:
        """Lists turning reasoning off among the changes, once the server has taken it."""
        change = f"{purpose} with reasoning_effort none"
        if self._turns_reasoning_off(sent) and change not in self.changes:
            self._note(change)
        if "prompt_cache_options" in sent:
            self._marks_taken.add("prompt_cache_key" in sent)

    def mark_shared_starts(self) -> None:
        """Turns marks on, unless the server has refused them."""
        self._marks = self._marks is not False

    def use_old_limit(self) -> None:
        if self._limit != "max_tokens":
            self._limit = "max_tokens"
            self._note("sending max_tokens for max_completion_tokens")

    def note_reasoning(self, sent: Mapping[str, Any], purpose: Purpose, ran_out: bool) -> None:
        """A writer is first asked not to reason. If it still does, it gets room as any other model."""
        if (
            purpose == "writing"
            and self._no_reasoning[purpose] is not False
            and "reasoning_effort" not in sent
        ):
            self._no_reasoning[purpose] = True
        elif ran_out:
            self.allow_reasoning()

    def allow_reasoning(self) -> None:
        if not self._reasoning_tokens and not self._spec.options.keys() & _LIMITS:
            self._reasoning_tokens = REASONING_TOKENS
            self._note(f"allowing {REASONING_TOKENS} tokens for reasoning")

    def _dropped_from(self, body: Mapping[str, Any]) -> set[str]:
        return self._dropped_without_reasoning if self._turns_reasoning_off(body) else self._dropped

    def _turns_reasoning_off(self, body: Mapping[str, Any]) -> bool:
        return "reasoning_effort" in body and "reasoning_effort" not in self._spec.options

    def _note(self, change: str) -> None:
        self.changes.append(change)
        logger.warning("%s: %s, to suit the server.", self._spec.label, change)


def check_options(spec: ModelSpec) -> None:
    if reserved := [name for name in _RESERVED if name in spec.options]:
        raise UserError(
            f"{spec.label}: remove `{reserved[0]}` from `options`, whose keys go straight into the body "
            "of a request for one whole reply."
        )


def users_limit(spec: ModelSpec) -> int | None:
    """Returns the limit on a reply's tokens that the model's `options` set, if any."""
    return next((spec.options[name] for name in _LIMITS if type(spec.options.get(name)) is int), None)


def _is_closed(schema: Any) -> bool:
    """Whether strict mode takes the schema: each object must require every property and allow no other."""
    if isinstance(schema, list | tuple):
        return all(map(_is_closed, schema))
    if not isinstance(schema, Mapping):
        return True
    if schema.get("type") == "object" and (
        schema.get("additionalProperties") is not False
        or set(schema.get("required", ())) != set(schema.get("properties", ()))
    ):
        return False
    return all(map(_is_closed, schema.values()))
