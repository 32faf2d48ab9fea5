"""Marks where the shared start of a prompt ends. From GPT-5.6 on, OpenAI's cache matches only there."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from ...core.engine import GenerateRequest, Message
from ...core.hashing import digest
from ...core.price import FEWEST_CACHED_TOKENS

_SHORTEST = 2 * FEWEST_CACHED_TOKENS
"""In bytes. It errs low, since a mark on too short a start is only passed over."""
_FEWEST_SHARERS = 8
"""Writing to the cache costs extra, and the first requests all write, as they go out together."""


def shared_starts(requests: Sequence[GenerateRequest]) -> list[int]:
    """For each request, the characters of its longest start that many share and that ends a line, or 0."""
    starts = [list(_starts(request.messages)) for request in requests]
    sharers = Counter(key for own in starts for key, _ in own)
    return [max((end for key, end in own if sharers[key] >= _FEWEST_SHARERS), default=0) for own in starts]


def marked(messages: Sequence[Message], shared: int) -> dict[str, Any]:
    """Returns a body's fields with a breakpoint after `shared` characters.

    The server's own breakpoint is turned off: it would charge for writing each whole prompt to the cache.
    """
    fields: dict[str, Any] = {"prompt_cache_options": {"mode": "explicit"}}
    for place, message in enumerate(messages if shared else ()):
        text = message["content"]
        if shared <= len(text):
            parts = [{"type": "text", "text": text[:shared], "prompt_cache_breakpoint": {"mode": "explicit"}}]
            if text[shared:]:
                parts.append({"type": "text", "text": text[shared:]})
            before, after = list(map(dict, messages[:place])), map(dict, messages[place + 1 :])
            fields["messages"] = [*before, {**message, "content": parts}, *after]
            fields["prompt_cache_key"] = digest(before, text[:shared])
            break
        shared -= len(text)
    return fields


def _starts(messages: Sequence[Message]) -> Iterator[tuple[int, int]]:
    """Yields a hash and the length of each start that is long enough. The whole prompt is none."""
    lines = [(one["role"], line) for one in messages for line in one["content"].splitlines(keepends=True)]
    key = characters = size = 0
    for role, line in lines[:-1]:
        key = hash((key, role, line))
        characters += len(line)
        size += len(line.encode(errors="replace"))
        if size >= _SHORTEST:
            yield key, characters
