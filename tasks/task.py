"""A task: its fields, its labels and how an example is written in a prompt.

Where a method takes an example's `fields`, a multiple-choice example's options follow them: `Example.parts`.
"""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import PositiveInt, model_validator

from ..core.errors import did_you_mean
from ..core.metrics import LABEL_METRICS, METRICS
from ..core.records import option_index, option_letter
from ..core.settings import OneOrMore, Settings
from ..core.text import without_break_tags
from .values import matched_value

_MARKER = re.compile(r"\{(\w+)\}")

TaskType = Literal["classification", "multiple-choice", "free-form"]
_KEYS_OF_TYPE = {
    "classification": ("labels", "words", "edit"),
    "multiple-choice": ("choices",),
    "free-form": ("max_tokens", "stop", "pattern", "strict"),
}
"""The keys that only one type of task takes."""
_METRICS_OF_TYPE = {
    "classification": ("accuracy", *LABEL_METRICS),
    "multiple-choice": ("accuracy",),
    "free-form": ("exact-match", "f1"),
}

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
    labels: tuple[str, ...] = ()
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
    type: TaskType = "classification"
    """In `multiple-choice` each row has options of its own. In `free-form` the model writes its answer."""
    choices: OneOrMore[str] = ()
    """Multiple-choice: the column that lists a row's options, or a column for each. By default, by name."""
    metric: Literal[*METRICS] = "exact-match"  # pyright: ignore
    """What ranks and tests configurations. For labels and options, `exact-match` is `accuracy`."""
    max_tokens: PositiveInt = 32
    """Free-form: the longest reply."""
    stop: OneOrMore[str] | None = None
    """Free-form: texts that end a reply. By default a line break, and the separator."""
    pattern: str | None = None
    """Free-form: a regular expression that picks the answer out of a reply, as its first group."""
    strict: bool = False
    """Free-form: compare answers as they are written, with their case, punctuation and articles."""

    if TYPE_CHECKING:  # pyright does not see that pydantic makes a frozen model hashable.

        def __hash__(self) -> int: ...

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
        "type": "classification",
        "choices": (),
        "metric": lambda name: name != "f1",  # It changes no prompt, but format 2 has `f1` in its keys.
        "max_tokens": 32,
        "stop": None,
        "pattern": None,
        "strict": False,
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

    @model_validator(mode="before")
    @classmethod
    def _named_by_type(cls, value: Any) -> Any:
        if isinstance(value, dict) and value.get("type") in ("multiple-choice", "free-form"):
            return {"name": f"{value['type']} questions"} | value
        return value

    @model_validator(mode="after")
    def _check(self) -> Self:
        self._check_type()
        names = {name for name in self.fields if _MARKER.fullmatch(f"{{{name}}}")} - {"label"}
        if not names or len(names) < len(self.fields):
            raise ValueError("fields must be different names of letters, digits and _, other than `label`.")
        stops = (("stop", text) for text in self.stop or ())
        for key, text in (("template", self.template), ("separator", self.separator), *stops):
            if "\\n" in text and "\n" not in text:
                raise ValueError(
                    f"the {key} holds \\n, which is a line break only in double quotes. Use those."
                )
        markers = _MARKER.findall(self.template)
        if sorted(markers) != sorted([*self.fields, "label", *["choices"] * self.lists_options]):
            wanted = ", ".join(f"{{{name}}}" for name in (*self.fields, "label"))
            raise ValueError(f"the template must hold each of {wanted} once, and no other marker.")
        if self.scoring == "channel" and markers[-1] == "label":
            raise ValueError(
                'channel scoring needs a template with the label first, as in "{label}: {text}".'
            )
        if self.scoring == "direct" and not self.template.rstrip().endswith("{label}"):
            raise ValueError("the template must end with {label}, where the model answers.")
        if self.type == "classification" and (len(self.labels) < 2 or not _are_different(self.labels)):
            hint = " A task without fixed labels has a `type`: multiple-choice or free-form." * (
                not self.labels
            )
            raise ValueError(f"labels must be two or more different words.{hint}")
        if self.words is not None and (len(self.words) != len(self.labels) or not _are_different(self.words)):
            raise ValueError(f"words must be one different word for each label ({', '.join(self.labels)}).")
        if self.edit is not None and self.edit not in self.fields:
            raise ValueError(f"edit must be one of the fields ({', '.join(self.fields)}).")
        return self

    def _check_type(self) -> None:
        """Refuses the keys of another type of task, and those of this type that cannot work."""
        for kind, keys in _KEYS_OF_TYPE.items():
            given = [key for key in keys if getattr(self, key) != Task.model_fields[key].default]
            if given and kind != self.type:
                raise ValueError(
                    f"`{given[0]}` is for a task of `type: {kind}`, and this one is {self.type}."
                )
        if self.ranked_by not in _METRICS_OF_TYPE[self.type]:
            names = ", ".join(_METRICS_OF_TYPE[self.type])
            raise ValueError(f"`metric: {self.metric}` is not for a {self.type} task, which has {names}.")
        if braced := [label for label in (*self.labels, *(self.words or ())) if _MARKER.search(label)]:
            raise ValueError(
                f"labels are fixed words, so {braced[0]} would be scored with its braces. For options that "
                "differ from row to row, set `type: multiple-choice` and name their columns under `choices` "
                "(docs/tasks.md)."
            )
        if self.type == "multiple-choice" and "choices" in self.fields:
            raise ValueError("`choices` is no field: name the options' column under the key `choices`.")
        if self.scoring == "channel" and (self.type == "free-form" or self.lists_options):
            raise ValueError("channel scoring needs labels, or options that the template does not list.")
        if "" in (self.stop or ()):
            raise ValueError("a stop string cannot be empty. For none, write `stop: []`.")
        try:
            re.compile(self.pattern or "")
        except (re.error, OverflowError) as error:
            raise ValueError(f"the pattern is no regular expression: {error}.") from None

    @property
    def ranked_by(self) -> str:
        """The metric, by the name that this type of task has for it."""
        return _METRICS_OF_TYPE[self.type][0] if self.metric == "exact-match" else self.metric

    @property
    def edit_index(self) -> int:
        return self.fields.index(self.edit or self.fields[-1])

    @property
    def needs_logprobs(self) -> bool:
        """Whether it scores texts that no reply would name, so that a server must echo its prompts."""
        return self.scoring == "channel" or self.scores_option_texts

    @property
    def shown_labels(self) -> tuple[str, ...]:
        """The labels as prompts show them."""
        return self.words or self.labels

    @property
    def continuations(self) -> tuple[str, ...]:
        """What follows a query for each label. The space goes here, as tokenizers attach it to a word."""
        return self._after_query(self.shown_labels)

    @property
    def lists_options(self) -> bool:
        """Whether prompts list each row's options under letters, so that the letter is the answer."""
        return self.type == "multiple-choice" and "{choices}" in self.template

    @property
    def scores_option_texts(self) -> bool:
        """Whether each option's own text is scored, so that a long one is at a disadvantage."""
        return self.type == "multiple-choice" and not self.lists_options and self.scoring == "direct"

    @property
    def stops(self) -> tuple[str, ...]:
        """The texts that end a free-form reply."""
        return self.stop if self.stop is not None else tuple(filter(None, ("\n", self.separator.strip())))

    def labels_for(self, fields: Sequence[str]) -> tuple[str, ...]:
        """The labels that an example can have: the task's, or its options' letters."""
        return self.labels or tuple(map(option_letter, range(len(fields) - len(self.fields))))

    def continuations_for(self, fields: Sequence[str]) -> tuple[str, ...]:
        """What follows this query for each of its labels. A chat's answer has no leading space."""
        words = tuple(self._word(fields, label) for label in self.labels_for(fields))
        return words if self.chat else self._after_query(words)

    def extract(self, text: str) -> str | None:
        """The answer in a free-form reply: all of it, or what `pattern` first finds. None if it has none."""
        if self.pattern:
            text = matched_value(self.pattern, text)
        return text.strip() or None

    def right_answers(self, written: Sequence[str]) -> list[str]:
        """What replies are compared with. `pattern` picks the answer out of a worked solution too."""
        return [self.extract(text) or text for text in written]

    def shown(self, text: str) -> str:
        """A field's text as prompts show it."""
        return text if self.keep_break_tags else without_break_tags(text)

    def demonstration(self, fields: Sequence[str], label: str) -> str:
        stem, _, tail = self.template.rstrip().partition("{label}")
        return self._filled(stem, fields) + self._word(fields, label) + (tail and self._filled(tail, fields))

    def query(self, fields: Sequence[str]) -> str:
        """An example as far as its label."""
        return self._filled(self._stem.rstrip(" "), fields)

    def halves(self, fields: Sequence[str], label: str) -> tuple[str, str]:
        """A demonstration in two: what the model is given, and what is scored after that."""
        given = self.query(fields)
        whole = self.demonstration(fields, label)
        if self.scoring == "channel":
            between = _MARKER.split(self.template.partition("{label}")[2])[0]
            given = self._filled(self._stem, fields) + self._word(fields, label) + between.rstrip(" ")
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

    def _after_query(self, words: Sequence[str]) -> tuple[str, ...]:
        stem = self._stem
        space = stem[len(stem.rstrip(" ")) :]
        return tuple(space + word for word in words)

    def _word(self, fields: Sequence[str], label: str) -> str:
        if self.type == "multiple-choice" and not self.lists_options:
            return self.shown(fields[len(self.fields) + option_index(label)])
        return self.words[self.labels.index(label)] if self.words else label

    def _filled(self, template: str, fields: Sequence[str]) -> str:
        if self.type == "multiple-choice":
            options = enumerate(fields[len(self.fields) :])
            listed = "\n".join(f"{option_letter(index)}. {text}" for index, text in options)
            texts = (*fields[: len(self.fields)], listed)
            return _filled(template, (*self.fields, "choices"), texts, self.keep_break_tags)
        return _filled(template, self.fields, tuple(fields), self.keep_break_tags)


def _are_different(words: Sequence[str]) -> bool:
    return len({word.strip().casefold() for word in words} - {""}) == len(words)


@lru_cache(maxsize=8192)  # A demonstration is written again for every query.
def _filled(template: str, names: tuple[str, ...], fields: tuple[str, ...], keep_break_tags: bool) -> str:
    texts = dict(zip(names, fields if keep_break_tags else map(without_break_tags, fields), strict=True))
    # One pass over the template alone, so that braces in a user's text stay text.
    return _MARKER.sub(lambda marker: texts[marker[1]], template)
