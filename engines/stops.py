"""Applies stop strings to a reply's answer, and never to the reasoning before it."""

import re
from collections.abc import Sequence

from ..core.engine import Reply

_OPENING = re.compile(r"\s*<(think|thinking|reasoning)>", re.IGNORECASE)
_CLOSING = re.compile(r"</(?:think|thinking|reasoning)>\s*", re.IGNORECASE)


def answer_start(text: str, closing_tag: str | None = None) -> int | None:
    """Finds where the answer begins: after any reasoning and the space that follows it. None: not yet.

    `closing_tag` ends a block that the prompt left open.
    """
    if closing_tag:
        closed = re.search(rf"{re.escape(closing_tag.strip())}\s*", text)
        return closed.end() if closed else None
    if closed := _CLOSING.search(text):
        return closed.end()
    return None if _OPENING.match(text) else 0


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
