"""Applies stop strings to a reply's answer, and never to the reasoning before it."""

from collections.abc import Sequence

from ..core.engine import Reply
from ..tokenization.reasoning import answer_start


def has_answer(text: str, closing_tag: str | None = None) -> bool:
    """Whether the text holds more than reasoning and space."""
    start = answer_start(text, closing_tag)
    return start is not None and bool(text[start:].strip())


def cut_at_stop(reply: Reply, stops: Sequence[str], closing_tag: str | None = None) -> Reply:
    """Ends the reply at the first stop string in its answer."""
    start = answer_start(reply.text, closing_tag)
    if start is None or reply.finish not in ("stop", "length"):
        return reply
    ends = [end for stop in stops if stop and (end := reply.text.find(stop, start)) >= 0]
    return Reply(reply.text[: min(ends)], "stop", reply.tokens) if ends else reply
