"""The keys with which a job names a data set."""

import os
import re
from pathlib import PurePath
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveInt, field_validator, model_validator

from ..core.settings import OneOrMore, Settings

Format = Literal["csv", "tsv", "txt", "json", "jsonl", "parquet", "xlsx"]
WHOLE_FILE = {"sample": None, "max_words": None}
"""Changes an entry so that it gives all of its rows."""
_SUFFIXES = re.compile(
    r"(\.(csv|tsv|tab|txt|json|jsonl|ndjson|parquet|pq|arrow|xlsx|xlsm|gz|bz2|xz))+$", re.IGNORECASE
)
_UNSAFE_IN_A_NAME = re.compile(r'[\x00-\x1f\x7f-\x9f\ud800-\udfff/\\:*?"<>|]+')


def has_file_suffix(name: str) -> bool:
    return bool(_SUFFIXES.search(name))


def _as_text(value: Any) -> Any:
    """Turns a column or label that YAML read as a number or a boolean back into text."""
    return str(value) if isinstance(value, bool | int | float) else value


Word = Annotated[str, BeforeValidator(_as_text)]


class DataSpec(Settings):
    _omitted_from_keys = {
        "pattern": None,
        "label_file": None,
        "choices": (),
        "halves": None,
        "labels_are": None,
        "no_answer": None,
        "max_words": None,
        "domain": lambda _: True,  # Only the report reads it.
        "groups": lambda _: True,
    }

    name: Annotated[Word, Field(min_length=1)]
    """A known name, a path or a hub id."""
    alias: Word | None = None
    """The name that results show, if not the file's or the data set's own."""
    domain: Annotated[Word, Field(min_length=1)] | None = None
    """Its kind of text; by default the data set's own. A target of its source's is in distribution."""
    groups: Annotated[Word, Field(min_length=1)] | None = None
    """A column. Each of its values with each label is a group, and results give the worst one's accuracy."""
    split: Word | None = None
    """By default `train` for a source and `test` for a target."""
    sample: PositiveInt | None = None
    """Keep this many rows, stratified by label; the same rows for every method and seed."""
    max_words: PositiveInt | None = None
    """Leave out longer rows, before any `sample`. A pair stays only if both of its halves are that short."""
    text: OneOrMore[Word] = ()
    """The text's column: a name, a position from 1 or a JSON path. Several are one per field, or joined."""
    label: Word | None = None
    """The label's column."""
    choices: OneOrMore[Word] = ()
    """For a multiple-choice task: this file's column or columns of options, if not the task's `choices`."""
    label_file: Annotated[str, Field(min_length=1)] | None = None
    """A second file that holds the labels, line for line."""
    pattern: str | None = None
    """A regular expression for each line, with groups named after the task's fields and `label`."""
    labels: tuple[Word, ...] | dict[Word, Word | None] | None = None
    """The file's labels in the task's order, or a mapping from each to the task's word (`null` drops it)."""
    labels_are: Literal["texts", "letters", "numbers"] | None = None
    """For a multiple-choice task: how a label names its option, if that could be in several ways."""
    no_answer: Literal[False] | Annotated[Word, Field(min_length=1)] | None = None
    """For a free-form task: the right reply to a question that has no answer. `false` drops those rows."""
    config: Word | None = None
    """A hub data set's configuration."""
    revision: Word | None = None
    """A hub data set's branch, tag or commit."""
    format: Format | None = None
    """The file's form, where its name misleads."""
    encoding: str | None = None
    """A Python codec name, such as `cp1251`."""
    delimiter: Annotated[str, Field(min_length=1, max_length=1)] | None = None
    quoted: bool | None = None
    """Whether `"` encloses cells, as in CSV, or is part of the text."""
    header: NonNegativeInt | None = None
    """The line that holds the column names; 0 or `false` for none."""
    sheet: Word | None = None
    """A workbook's sheet."""
    pair_id: Word | None = None
    """For pairs on two rows: the column whose value they share."""
    counterfactual: OneOrMore[Word] = ()
    """For pairs on one row: the edited text's column, or one per field of the task."""
    counterfactual_label: Word | None = None
    """For pairs on one row: the edited text's label. With two labels it is the other one by default."""
    halves: Literal["originals", "edits", "both"] | None = None
    """What to take from pairs. By default a source takes the originals, and a target both halves."""

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: Any) -> Any:
        if isinstance(value, str | PurePath):
            return {"name": str(value)}
        if isinstance(value, dict) and isinstance(value.get("name"), PurePath):
            return value | {"name": str(value["name"])}
        return value

    @field_validator("delimiter", mode="before")
    @classmethod
    def _spelled_out(cls, value: Any) -> Any:
        return "\t" if value in ("tab", "\\t") else value

    @field_validator("label_file", mode="before")
    @classmethod
    def _from_path(cls, value: Any) -> Any:
        return str(value) if isinstance(value, PurePath) else value

    @field_validator("pattern")
    @classmethod
    def _has_named_groups(cls, pattern: str | None) -> str | None:
        try:
            if pattern is not None and not re.compile(pattern).groupindex:
                raise ValueError(r"name its groups, as in '(?P<label>\S+) (?P<text>.+)'.")
        except (re.error, OverflowError) as error:
            raise ValueError(f"this is no regular expression: {error}.") from None
        return pattern

    @model_validator(mode="after")
    def _one_place_for_labels(self) -> Self:
        if self.label_file and self.label:
            raise ValueError("`label` and `label_file` both say where the labels are. Keep one.")
        return self

    @field_validator("alias")
    @classmethod
    def _plain_name(cls, alias: str | None) -> str | None:
        if alias is not None and (not alias.strip(". ") or _UNSAFE_IN_A_NAME.search(alias)):
            raise ValueError('an alias is a plain name, without any of / \\ : * ? " < > |')
        return alias

    @property
    def data_set(self) -> tuple[str, str | None, str | None]:
        """What the entries for its splits and samples have in common."""
        return os.path.normpath(self.name), self.config, self.sheet

    @property
    def title(self) -> str:
        """The name that results show. It is safe as a file name."""
        if self.alias:
            return self.alias
        own = _SUFFIXES.sub("", PurePath(self.name).name)
        named = "-".join(filter(None, (own, self.config, self.sheet)))
        return _UNSAFE_IN_A_NAME.sub("_", named).strip(". ") or "data"
