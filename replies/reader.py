"""The one reader of replies. Labels, letters, free-form answers and edits are all taken from its answer."""

from dataclasses import replace
from typing import Literal, NamedTuple

import pyarrow as pa

from ..core.engine import GenerateRequest, Reply
from .reasoning import CLOSING, OPENING, answer_start, without_echoed_tags

READING_VERSION = 2
"""Raise it when a reply would give another answer. A server's stored replies are then read again."""
READ_BY = {b"reading": str(READING_VERSION).encode()}
"""The metadata of a shard that was made from replies."""

Fault = Literal["too_long", "refusal", "error", "unclosed_reasoning", "cut_off", "empty"]


class Reading(NamedTuple):
    """A reply in two parts, which joined are its text."""

    reasoning: str
    answer: str
    fault: Fault | None
    """Why there is no whole answer. Under `cut_off`, `answer` is the beginning of one."""


def read_reply(reply: Reply, closing_tag: str | None = None, original: str = "") -> Reading:
    """Separates the answer from the reasoning before it, or says why there is none.

    `closing_tag` ends a block that the prompt left open. Tags in `original`, a text to edit, are mere text.
    """
    if reply.finish in ("too_long", "refusal", "error"):
        return Reading("", "", reply.finish)
    text = reply.text
    ends = [0, *(closed.end() for closed in CLOSING.finditer(text))]
    start = ends[max(len(ends) - 1 - len(CLOSING.findall(original)), 0)]
    if (closing_tag and not start) or len(OPENING.findall(text, start)) > len(OPENING.findall(original)):
        return Reading(text, "", "unclosed_reasoning")
    fault = "cut_off" if reply.finish == "length" else None if text[start:].strip() else "empty"
    return Reading(text[:start], text[start:], fault)


def read_reply_to(request: GenerateRequest, reply: Reply, closing_tag: str | None = None) -> Reading:
    """As `read_reply`, but tags that the reply repeats from the request are mere text."""
    reading = read_reply(replace(reply, text=unechoed(reply.text, request, closing_tag)), closing_tag)
    start, end = len(reading.reasoning), len(reading.reasoning + reading.answer)
    return Reading(reply.text[:start], reply.text[start:end], reading.fault)


def unechoed(text: str, request: GenerateRequest, closing_tag: str | None = None) -> str:
    """Returns a reply's text to look for reasoning in. The tags in a user's text are none."""
    prompt = "\n".join(message["content"] for message in request.messages)
    return without_echoed_tags(text, prompt, request.direct, closing_tag)


def is_read_as_today(shard: pa.Table) -> bool:
    return READ_BY.items() <= (shard.schema.metadata or {}).items()


def has_answer(text: str) -> bool:
    """Whether the text holds more than reasoning and space."""
    return not read_reply(Reply(text, "stop")).fault


def cut_at_stop(reply: Reply, request: GenerateRequest, closing_tag: str | None = None) -> Reply:
    """Ends the reply at the first stop string in its answer. A line break before the answer is no stop."""
    text = reply.text
    start = answer_start(unechoed(text, request, closing_tag), closing_tag)
    if start is None or reply.finish not in ("stop", "length"):
        return reply
    first_word = len(text) - len(text[start:].lstrip())
    places = (text.find(stop, start if stop.strip() else first_word) for stop in request.stop if stop)
    ends = [place for place in places if place >= 0]
    return Reply(text[: min(ends)], "stop", reply.tokens) if ends else reply
