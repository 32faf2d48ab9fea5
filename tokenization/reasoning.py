"""Finds where a model's reasoning ends and its answer begins."""

import re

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
