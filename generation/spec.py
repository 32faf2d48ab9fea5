"""A bank's keys in a job file."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PositiveFloat, PositiveInt, model_validator

from ..core.model import ModelSpec
from ..core.settings import Count, Settings
from ..data.spec import DataSpec

MARKER = re.compile(r"\{(\w+)\}")
_SHARED_MARKERS = ("task", "text", "label", "target", "labels")
_HUMAN_KEYS = ("method", "data", "source", "sample", "measure")


class Templates(Settings):
    """Each replaces a built-in request. Markers: {task}, {text}, {label}, {target}, {labels}."""

    rationale: str | None = None
    """Step 1 of `rationale`."""
    counterfactual: str | None = None
    """Step 2 of `rationale`, which also takes {rationale}."""
    prompt: str | None = None
    spans: str | None = None
    """The instruction before the worked examples. It takes no {text}."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        for name, template in self.model_dump(exclude_none=True).items():
            known = [*_SHARED_MARKERS, *(["rationale"] if name == "counterfactual" else [])]
            found = MARKER.findall(template)
            if name == "spans":
                known.remove("text")
            elif "text" not in found:
                raise ValueError(f"the template `{name}` must hold {{text}}.")
            if unknown := [marker for marker in found if marker not in known]:
                listed = ", ".join(f"{{{marker}}}" for marker in known)
                raise ValueError(f"the template `{name}` has no marker {{{unknown[0]}}}. It takes {listed}.")
        return self


class Decoding(Settings):
    temperature: float = Field(default=0.0, ge=0)
    """Of the first try."""
    retry_temperature: PositiveFloat = 0.7
    top_p: float = Field(default=0.95, gt=0, le=1)
    max_tokens: PositiveInt | None = None
    """Of each reply. By default it follows the text's length; a reasoning model needs more."""
    structured: bool = True
    """Ask for JSON under a schema, where the engine can enforce one."""

    _omitted_from_keys = {
        "temperature": 0.0,
        "retry_temperature": 0.7,
        "top_p": 0.95,
        "max_tokens": None,
        "structured": True,
    }


class Measure(Settings):
    """Models that measure a bank and take no part in making it."""

    judge: ModelSpec | None = None
    """Gives the flip rate."""
    judge_labels: dict[str, str] = {}
    perplexity: ModelSpec | None = None
    sample: PositiveInt = 500


def _lower_none(value: Any) -> Any:
    return "none" if value is False or (isinstance(value, str) and value.lower() == "none") else value


class BankSpec(Settings):
    method: Literal["rationale", "prompt", "spans", "human"] = "rationale"
    model: ModelSpec | None = None
    """Writes the edits."""
    sample: PositiveInt | None = None
    """Examples to attempt, per source. By default all."""
    data: DataSpec | None = None
    """The file or data set of a human bank."""
    source: str | None = None
    """The source that a human bank belongs to. By default the first."""
    judge: Annotated[
        Literal["none"] | ModelSpec | None, Field(union_mode="left_to_right"), BeforeValidator(_lower_none)
    ] = None
    """A language model or a classifier that must give the label wanted. By default `model`."""
    judge_labels: dict[str, str] = {}
    """A classifier's label names, each to the task's label, where the names do not match."""
    min_confidence: float = Field(default=0.0, ge=0, lt=1)
    """The least probability that the judge must give the label wanted."""
    max_distance: PositiveFloat | None = 0.5
    """Word edit distance over the original's length."""
    tries: PositiveInt = 3
    seed: Count = 0
    templates: Templates = Templates()
    decoding: Decoding = Decoding()
    guide: ModelSpec | None = None
    """For `spans`: a classifier that finds what to rewrite. By default `model` finds it."""
    examples: tuple[dict[str, str], ...] | None = None
    """For `spans`: worked examples, each one short text under two or more labels, with any other fields."""
    measure: Measure = Measure()

    @model_validator(mode="after")
    def _check(self) -> Self:
        fields = type(self).model_fields
        given = [name for name, field in fields.items() if getattr(self, name) != field.default]
        if self.method == "human":
            if self.data is None:
                raise ValueError("a human bank needs `data`: cad-imdb, or a file of pairs.")
            if extra := [key for key in given if key not in _HUMAN_KEYS and getattr(self, key) != "none"]:
                raise ValueError(f"a human bank is neither generated nor judged. Remove `{extra[0]}`.")
            return self
        if extra := [key for key in ("data", "source") if key in given]:
            raise ValueError(
                f"`{extra[0]}` is for `method: human`. A `{self.method}` bank is generated for each source."
            )
        if self.model is None:
            raise ValueError(f"a `{self.method}` bank needs `model`, the language model that writes it.")
        if self.method != "spans" and (extra := [key for key in ("guide", "examples") if key in given]):
            raise ValueError(f"`{extra[0]}` is for `method: spans`.")
        return self

    @property
    def judge_model(self) -> ModelSpec | None:
        return None if isinstance(self.judge, str) else self.judge or self.model
