"""A task: its keys, checked, and the kind that gives them their effect."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from ..core.errors import did_you_mean
from .keys import TaskKeys
from .kinds.base import MARKER, Kind
from .registry import KINDS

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


class Task(TaskKeys):
    type: Annotated[str, Field(json_schema_extra={"enum": [*KINDS]})] = "classification"
    """In `multiple-choice` each row has options of its own. In `free-form` the model writes its answer."""

    if TYPE_CHECKING:  # pyright does not see that pydantic makes a frozen model hashable.

        def __hash__(self) -> int: ...

    @property
    def kind(self) -> Kind:
        return KINDS[self.type](self)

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
        if isinstance(value, dict) and value.get("type") not in (None, "classification"):
            return {"name": f"{value['type']} questions"} | value
        return value

    @field_validator("type")
    @classmethod
    def _is_known(cls, name: str) -> str:
        if name not in KINDS:
            raise ValueError(f"'{name}' is not one of {', '.join(KINDS)}.{did_you_mean(name.lower(), KINDS)}")
        return name

    @model_validator(mode="after")
    def _check(self) -> Self:
        for key, owner in self.foreign("keys").items():
            if getattr(self, key) != Task.model_fields[key].default:
                raise ValueError(f"`{key}` is for a task of `type: {owner}`, and this one is {self.type}.")
        if self.ranked_by not in self.kind.metrics:
            names = ", ".join(self.kind.metrics)
            raise ValueError(f"`metric: {self.metric}` is not for a {self.type} task, which has {names}.")
        self.kind.check()
        names = {name for name in self.fields if MARKER.fullmatch(f"{{{name}}}")} - {"label"}
        if not names or len(names) < len(self.fields):
            raise ValueError("fields must be different names of letters, digits and _, other than `label`.")
        stops = (("stop", text) for text in self.stop or ())
        for key, text in (("template", self.template), ("separator", self.separator), *stops):
            if "\\n" in text and "\n" not in text:
                raise ValueError(
                    f"the {key} holds \\n, which is a line break only in double quotes. Use those."
                )
        markers = MARKER.findall(self.template)
        if sorted(markers) != sorted([*self.kind.markers, "label"]):
            wanted = ", ".join(f"{{{name}}}" for name in (*self.fields, "label"))
            raise ValueError(f"the template must hold each of {wanted} once, and no other marker.")
        if self.scoring == "channel" and markers[-1] == "label":
            raise ValueError(
                'channel scoring needs a template with the label first, as in "{label}: {text}".'
            )
        if self.scoring == "direct" and not self.template.rstrip().endswith("{label}"):
            raise ValueError("the template must end with {label}, where the model answers.")
        return self

    @property
    def ranked_by(self) -> str:
        return self.kind.ranked_by

    def foreign(self, which: Literal["keys", "data_keys"]) -> dict[str, str]:
        """The keys that only other kinds take, each with the first such kind."""
        owners = {key: name for name, kind in reversed(KINDS.items()) for key in getattr(kind, which)}
        return {key: name for key, name in owners.items() if key not in getattr(self.kind, which)}


def trial_tasks() -> Iterator[Task]:
    """A task of each kind that a file without fixed labels could suit. It refuses no answer for its text."""
    for name, kind in KINDS.items():
        if kind.holds_lists:
            stop = () if "stop" in kind.keys else None
            yield Task(type=name, fields=("question",), template="{question} {label}", stop=stop)
