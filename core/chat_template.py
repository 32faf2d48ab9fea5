"""Renders a chat template with the model's `chat_template_kwargs` and a fixed date."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any

from .engine import Message

DEFAULT_DATE = "26 Jul 2024"
"""The date that Llama's own templates use when they have no clock."""
_DATE_FORMATS = ("%d %b %Y", "%Y-%m-%d")
_CLOCK_CALL = re.compile(r"""\bstrftime_now\(\s*(["'])(.*?)\1\s*\)""")
_RESERVED = (
    "add_generation_prompt",
    "chat_template",
    "continue_final_message",
    "conversation",
    "conversations",
    "messages",
    "return_assistant_tokens_mask",
    "tokenize",
)


def check_template_kwargs(kwargs: Mapping[str, Any]) -> None:
    """Raises ValueError for arguments that `render_chat` cannot pass on."""
    if reserved := [name for name in _RESERVED if name in kwargs]:
        raise ValueError(f"remove `{reserved[0]}`: only the template's own variables can be set here.")
    _date(kwargs)


def render_chat(pretrained: Any, messages: Sequence[Message], kwargs: Mapping[str, Any]) -> str:
    """Returns the messages as text, ready for the model's turn and the same on any day."""
    date = _date(kwargs)
    # transformers passes no function to a template, so each call of the clock is replaced by its answer.
    template = _CLOCK_CALL.sub(
        lambda call: f"{call[1]}{date.strftime(call[2])}{call[1]}",
        pretrained.get_chat_template(tools=kwargs.get("tools")),
    )
    return pretrained.apply_chat_template(
        [dict(message) for message in messages],
        chat_template=template,
        tokenize=False,
        add_generation_prompt=True,
        **kwargs,
    )


def _date(kwargs: Mapping[str, Any]) -> datetime:
    text = kwargs.get("date_string", DEFAULT_DATE)
    for form in _DATE_FORMATS:
        with suppress(ValueError, TypeError):
            return datetime.strptime(text, form)
    raise ValueError(f"write `date_string` like {DEFAULT_DATE} or 2024-07-26, not '{text}'.")
