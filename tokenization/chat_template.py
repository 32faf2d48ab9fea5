"""Renders a chat template with the model's `chat_template_kwargs` and a fixed date."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from ..core.engine import Message
from ..core.model import template_date

_CLOCK_CALL = re.compile(r"""\bstrftime_now\(\s*(["'])(.*?)\1\s*\)""")
_OPEN_REASONING = re.compile(r"(?:<(think|thinking|reasoning|seed:think)>|\[(THINK)\])\s*\Z")


def open_reasoning(text: str) -> str | None:
    """Returns the tag that closes a reasoning block left open at the end of this rendered prompt."""
    found = _OPEN_REASONING.search(text[-64:])
    return found and (f"</{found[1]}>" if found[1] else f"[/{found[2]}]")


def render_for_scoring(pretrained: Any, messages: Sequence[Message], kwargs: Mapping[str, Any]) -> str:
    """Returns the messages as text, ready for the model's answer itself and not for its reasoning."""
    text = render_chat(pretrained, messages, {"enable_thinking": False, **kwargs})
    closing = open_reasoning(text)
    return f"{text}\n{closing}\n\n" if closing else text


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
