"""Scores a label together with the text that ends it, where one label begins another.

`card arrival` can never be likelier than `card`, since its probability is that of `card` times more.
Scored with what follows a label in a prompt, they are two different answers again.
"""

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise

from ..core.errors import UserError
from ..core.records import Example
from ..tasks.task import Task
from .tokenizer import Tokenizer

_WORD_OR_SIGN = re.compile(r"(?s) ?[A-Za-z]+|.")
"""Stands in for the tokens of a model that names no tokenizer."""


def begins_another(labels: Sequence[Sequence[object]]) -> bool:
    """Whether one of these texts, or tuples of tokens, is the beginning of a longer one."""
    return any(longer[: len(label)] == label for label, longer in pairwise(sorted(set(labels))))  # pyright: ignore


def own_continuations(task: Task, tokenizer: Tokenizer | None, query: Example) -> tuple[str, ...]:
    """As `scored_continuations`, for a query with its own. What a reply could name needs no ending."""
    kind = task.kind
    bare = kind.continuations(query)
    return _with_endings(task, tokenizer, bare) if kind.needs_logprobs else bare


@lru_cache(maxsize=32)
def scored_continuations(task: Task, tokenizer: Tokenizer | None) -> tuple[str, ...]:
    """Returns the text to score for each label. It has an ending only if some label needs one."""
    return _with_endings(task, tokenizer, task.kind.shared_continuations)


def _with_endings(task: Task, tokenizer: Tokenizer | None, labels: tuple[str, ...]) -> tuple[str, ...]:
    if task.scoring == "channel" or not begins_another(labels):
        return labels
    query = task.kind.query(task.kind.placeholder("a"))
    # `after` is what comes next whatever the texts are, and `context` what may come after that.
    after = task.separator + task.template.partition("{")[0]
    context = (task.separator + query)[len(after) :]
    if tokenizer and task.chat:
        query = tokenizer.scoring_text([{"role": "user", "content": query}])
        after = tokenizer.end_of_turn()
        context = ""

    def tokens(ending: str) -> list[tuple[object, ...]]:
        texts = [query + label + ending for label in labels]
        if tokenizer:
            return [tokenizer.encode(text, specials=bool(task.chat)) for text in texts]
        return [tuple(_WORD_OR_SIGN.findall(text)) for text in texts]

    # The shortest ending that has the tokens which it has inside a prompt. For GPT-2 that is one line
    # break: a blank line at the very end is another token than the two that stand between demonstrations.
    inside = tokens(after + context)
    for length in range(len(after) + 1):
        ended = tokens(after[:length])
        as_inside = all(whole[: len(own)] == own for own, whole in zip(ended, inside, strict=True))
        if (as_inside or not length) and not begins_another(ended):
            return tuple(label + after[:length] for label in labels)
    raise UserError(
        f"One of {', '.join(label.strip() for label in labels):.80} begins another, and nothing in the "
        "prompt shows where it ends. Put a line break in the task's `separator`, or reword them."
    )
