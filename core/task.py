"""A task: its fields, its labels and how an example is written in a prompt."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, Literal, Self

from pydantic import model_validator

from .errors import did_you_mean
from .settings import OneOrMore, Settings
from .text import without_break_tags

_MARKER = re.compile(r"\{(\w+)\}")

BUILT_IN_TASKS: dict[str, dict[str, Any]] = {
    "sentiment": {
        "name": "sentiment classification",
        "template": "Sentence: {text}\nSentiment: {label}",
        "labels": ("Negative", "Positive"),
    },
    "nli": {
        "name": "natural language inference",
        "fields": ("premise", "hypothesis"),
        "template": "Premise: {premise}\nHypothesis: {hypothesis}\nRelation: {label}",
        "labels": ("entailment", "neutral", "contradiction"),
    },
}


class Task(Settings):
    name: str = "text classification"
    """What a generating model is told the task is."""
    fields: OneOrMore[str] = ("text",)
    """The texts that make up an example."""
    template: str
    """One demonstration, with a `{marker}` for each field, ending in `{label}`."""
    labels: tuple[str, ...]
    """The words that a model chooses between. In a numbered file, 0 is the first."""
    instruction: str = ""
    """Stands before the demonstrations."""
    separator: str = "\n\n"
    """Stands between demonstrations."""
    chat: bool | Literal["turns"] = False
    """Put the prompt in the model's chat template, as one user message. In a job, `turns` is for variants."""
    keep_break_tags: bool = False
    """Keep `<br />` in prompts instead of turning it into a space."""
    edit: str | None = None
    """The field that a generated counterfactual changes; by default the last."""
    words: tuple[str, ...] | None = None
    """What prompts show for the labels, in their order. In a job, this is for variants."""
    scoring: Literal["direct", "channel"] = "direct"
    """`channel` scores the query's text after each label. In a job, this is for variants."""

    _omitted_from_keys = {
        "name": "text classification",
        "fields": ("text",),
        "instruction": "",
        "separator": "\n\n",
        "chat": False,
        "keep_break_tags": False,
        "edit": None,
        "words": None,
        "scoring": "direct",
    }

    @model_validator(mode="before")
    @classmethod
    def _from_built_in(cls, value: Any) -> Any:
        """`sentiment`, or `{base: sentiment, ...}` to change some of its keys."""
        if isinstance(value, str):
            value = {"base": value}
        if not isinstance(value, dict) or "base" not in value:
            return value
        base = str(value["base"])
        if base not in BUILT_IN_TASKS:
            raise ValueError(
                f"'{base}' is not a built-in task ({', '.join(BUILT_IN_TASKS)})."
                + did_you_mean(base.lower(), BUILT_IN_TASKS)
            )
        return BUILT_IN_TASKS[base] | {key: item for key, item in value.items() if key != "base"}

    @model_validator(mode="after")
    def _check(self) -> Self:
        names = {name for name in self.fields if _MARKER.fullmatch(f"{{{name}}}")} - {"label"}
        if not names or len(names) < len(self.fields):
            raise ValueError("fields must be different names of letters, digits and _, other than `label`.")
        for key, text in (("template", self.template), ("separator", self.separator)):
            if "\\n" in text and "\n" not in text:
                raise ValueError(
                    f"the {key} holds \\n, which is a line break only in double quotes. Use those."
                )
        markers = _MARKER.findall(self.template)
        if sorted(markers) != sorted([*self.fields, "label"]):
            wanted = ", ".join(f"{{{name}}}" for name in (*self.fields, "label"))
            raise ValueError(f"the template must hold each of {wanted} once, and no other marker.")
        if self.scoring == "channel" and markers[-1] == "label":
            raise ValueError(
                'channel scoring needs a template with the label first, as in "{label}: {text}".'
            )
        if self.scoring == "direct" and not self.template.rstrip().endswith("{label}"):
            raise ValueError("the template must end with {label}, where the model answers.")
        if len(self.labels) < 2 or not _are_different(self.labels):
            raise ValueError("labels must be two or more different words.")
        if self.words is not None and (len(self.words) != len(self.labels) or not _are_different(self.words)):
            raise ValueError(f"words must be one different word for each label ({', '.join(self.labels)}).")
        if self.edit is not None and self.edit not in self.fields:
            raise ValueError(f"edit must be one of the fields ({', '.join(self.fields)}).")
        return self

    @property
    def edit_index(self) -> int:
        return self.fields.index(self.edit or self.fields[-1])

    @property
    def needs_logprobs(self) -> bool:
        """Whether it scores texts that no reply would name, so that a server must echo its prompts."""
        return self.scoring == "channel"

    @property
    def shown_labels(self) -> tuple[str, ...]:
        """The labels as prompts show them."""
        return self.words or self.labels

    @property
    def continuations(self) -> tuple[str, ...]:
        """What follows a query for each label. The space goes here, as tokenizers attach it to a word."""
        stem = self._stem
        space = stem[len(stem.rstrip(" ")) :]
        return tuple(space + word for word in self.shown_labels)

    def shown(self, text: str) -> str:
        """A field's text as prompts show it."""
        return text if self.keep_break_tags else without_break_tags(text)

    def demonstration(self, fields: Sequence[str], label: str) -> str:
        stem, _, tail = self.template.rstrip().partition("{label}")
        return self._filled(stem, fields) + self._word(label) + (tail and self._filled(tail, fields))

    def query(self, fields: Sequence[str]) -> str:
        """An example as far as its label."""
        return self._filled(self._stem.rstrip(" "), fields)

    def halves(self, fields: Sequence[str], label: str) -> tuple[str, str]:
        """A demonstration in two: what the model is given, and what is scored after that."""
        given = self.query(fields)
        whole = self.demonstration(fields, label)
        if self.scoring == "channel":
            between = _MARKER.split(self.template.partition("{label}")[2])[0]
            given = self._filled(self._stem, fields) + self._word(label) + between.rstrip(" ")
        return given, whole[len(given) :]

    def blocks(self, demos: Sequence[tuple[Sequence[str], str]], query: Sequence[str]) -> list[str]:
        """The prompt in pieces, each but the first led by the separator. Joined, they are the prompt."""
        blocks = [self.instruction] if self.instruction else []
        blocks += [self.demonstration(fields, label) for fields, label in demos]
        first, *rest = [*blocks, self.query(query)]
        return [first, *(self.separator + block for block in rest)]

    @property
    def _stem(self) -> str:
        return self.template.partition("{label}")[0]

    def _word(self, label: str) -> str:
        return self.words[self.labels.index(label)] if self.words else label

    def _filled(self, template: str, fields: Sequence[str]) -> str:
        return _filled(template, self.fields, tuple(fields), self.keep_break_tags)


def _are_different(words: Sequence[str]) -> bool:
    return len({word.strip().casefold() for word in words} - {""}) == len(words)


@lru_cache(maxsize=8192)  # A demonstration is written again for every query.
def _filled(template: str, names: tuple[str, ...], fields: tuple[str, ...], keep_break_tags: bool) -> str:
    texts = dict(zip(names, fields if keep_break_tags else map(without_break_tags, fields), strict=True))
    # One pass over the template alone, so that braces in a user's text stay text.
    return _MARKER.sub(lambda marker: texts[marker[1]], template)
