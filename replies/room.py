"""Gives a model that reasons the room to finish."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from ..core.engine import Engine, GenerateRequest, Reply
from ..core.model import Model
from .reader import read_reply_to
from .reasoning import open_reasoning, room_for_reasoning


def generate_with_room(
    engine: Engine,
    model: Model,
    requests: Sequence[GenerateRequest],
    rendered: Callable[[GenerateRequest], tuple[str, int]],
) -> list[Reply]:
    """Asks again, with more tokens, where reasoning used them up. A server's engine does that itself.

    `rendered` gives a prompt as the model reads it, and its length in tokens.
    """
    replies = list(engine.generate(requests))
    longer = {}
    for place, (request, reply) in enumerate(zip(requests, replies, strict=True)):
        if reply.finish == "length" and not model.capabilities.served:
            prompt, length = rendered(request)
            room = room_for_reasoning(model.window, length + request.max_tokens)
            if room > 0 and read_reply_to(request, reply, open_reasoning(prompt)).reasoning:
                longer[place] = replace(request, max_tokens=request.max_tokens + room)
    for place, reply in zip(longer, engine.generate(list(longer.values())) if longer else [], strict=True):
        if reply.finish != "too_long":
            replies[place] = reply
    return replies
