"""The tags that models put around their reasoning."""

import re

REASONING_TOKENS = 4096
"""What a model that runs out of tokens while it reasons is given beyond a request's own limit."""

CLOSING_TAGS = {
    "<think>": "</think>",
    "<thinking>": "</thinking>",
    "<reasoning>": "</reasoning>",
    "<thought>": "</thought>",
    "<seed:think>": "</seed:think>",
    "[THINK]": "[/THINK]",
    "\u25c1think\u25b7": "\u25c1/think\u25b7",
    "<|begin_of_thought|>": "<|end_of_thought|>",
    "<|START_THINKING|>": "<|END_THINKING|>",
    "<|channel>thought": "<channel|>",
    "<|channel|>analysis<|message|>": "<|channel|>final<|message|>",
}
"""By the tag that opens the block."""
OPENING = re.compile("|".join(map(re.escape, CLOSING_TAGS)), re.IGNORECASE)
CLOSING = re.compile(rf"(?:{'|'.join(map(re.escape, CLOSING_TAGS.values()))})\s*", re.IGNORECASE)
EMPTY_BLOCK = re.compile(rf"(?:{OPENING.pattern})\s*{CLOSING.pattern}\Z")
"""At the end of a prompt, it tells the model to answer at once."""


def has_tag(text: str) -> bool:
    return bool(OPENING.search(text) or CLOSING.search(text))


def open_reasoning(prompt: str) -> str | None:
    """Returns the tag that closes a reasoning block left open at the end of this rendered prompt."""
    end = prompt[-64:].rstrip()
    return next((closing for opening, closing in CLOSING_TAGS.items() if end.endswith(opening)), None)


def answer_start(text: str, closing_tag: str | None = None) -> int | None:
    """Finds where the answer begins: after any reasoning and the space that follows it. None: not yet.

    `closing_tag` ends a block that the prompt left open.
    """
    start = 0
    is_reasoning = bool(closing_tag)
    while closed := CLOSING.search(text, start):
        start = closed.end()
        if not (is_reasoning := bool(OPENING.match(text, start))):
            break
    return None if is_reasoning or OPENING.match(text[start:].lstrip()) else start


def room_for_reasoning(window: int | None, taken: int) -> int:
    """The tokens that a reply is given beyond its limit, once reasoning has used that up."""
    return min(REASONING_TOKENS, window - taken) if window else REASONING_TOKENS
