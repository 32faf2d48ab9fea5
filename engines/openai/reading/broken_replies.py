"""Tells a model's answer from a reply that came empty or cut, although with status 200."""

from dataclasses import dataclass

from ....core.engine import GenerateRequest
from ....core.model import ModelSpec
from ....replies.reader import has_answer, unechoed
from ....replies.reasoning import answer_start
from ..request_format import users_limit
from .completion import Completion
from .echo import EchoRequest
from .labels import has_label, read_score

_NEARLY_ALL = 0.75
"""The share of its limit at which a reply has run out of tokens. Servers count in slightly different ways."""


@dataclass(frozen=True, slots=True)
class LabelRequest(GenerateRequest):
    """Asks for a reply to read one of `labels` from."""

    labels: tuple[str, ...] = ()


def has_reasoned(reply: Completion, request: GenerateRequest) -> bool:
    return reply.reasoned or answer_start(unechoed(reply.text, request)) != 0


def is_broken(reply: Completion, request: GenerateRequest, spec: ModelSpec) -> bool:
    """Whether the reply is empty or ends early, so that asking again may give the model's answer."""
    if reply.finish not in ("stop", "length"):
        return False
    if isinstance(request, EchoRequest):
        return not reply.steps
    text = unechoed(reply.text, request)
    if isinstance(request, LabelRequest):
        if has_label(read_score(reply, request.labels, spec.api == "chat")):
            return False
        if reply.finish == "stop" and _is_half_a_label(reply.text, request.labels):
            return True
    elif answer_start(text) == 0 and any(stop and stop in reply.text for stop in request.stop):
        return False
    if reply.finish == "length":
        return not _ran_out(reply, request, spec)
    is_half_json = bool(request.json_schema) and reply.text.lstrip().startswith("{") and "}" not in reply.text
    return is_half_json or not reply.has_finish_reason or not has_answer(text)


def _is_half_a_label(text: str, labels: tuple[str, ...]) -> bool:
    return any(label.strip().casefold().startswith(text.strip().casefold()) for label in labels)


def _ran_out(reply: Completion, request: GenerateRequest, spec: ModelSpec) -> bool:
    """Whether the model used the tokens that it may. One that reasons may use many more than were asked."""
    limit = users_limit(spec) or request.max_tokens * (2 if has_reasoned(reply, request) else 1)
    used = reply.tokens or len(reply.text.encode())  # Without usage: no token is shorter than a byte.
    return used >= _NEARLY_ALL * limit
