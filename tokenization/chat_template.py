"""Renders a chat template with the model's `chat_template_kwargs` and a fixed date."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from ..core.engine import Message
from ..core.model import template_date

_CLOCK_CALL = re.compile(r"""\bstrftime_now\(\s*(["'])(.*?)\1\s*\)""")


def render_chat(pretrained: Any, messages: Sequence[Message], kwargs: Mapping[str, Any]) -> str:
    """Returns the messages as text, ready for the model's turn and the same on any day."""
    date = template_date(kwargs)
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
