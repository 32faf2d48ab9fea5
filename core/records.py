"""Examples, pairs and data sets, and their form in parquet."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import pyarrow as pa

from .hashing import digest

EXAMPLE_SCHEMA = pa.schema([("id", pa.string()), ("fields", pa.list_(pa.string())), ("label", pa.string())])
COUNTERFACTUAL_SUFFIX = "~cf"


@dataclass(frozen=True, slots=True)
class Example:
    """A labelled row: one text per field of its task, and one of the task's label words."""

    id: str
    fields: tuple[str, ...]
    label: str

    @property
    def text(self) -> str:
        return "\n".join(self.fields)

    def edited(self, fields: Sequence[str], label: str) -> "Example":
        """The counterfactual of this example."""
        return Example(self.id + COUNTERFACTUAL_SUFFIX, tuple(fields), label)


@dataclass(frozen=True, slots=True)
class Pair:
    original: Example
    counterfactual: Example


@dataclass(frozen=True)
class Dataset:
    """Examples under the name that results show, with notes on how they were read, for run.json."""

    name: str
    examples: tuple[Example, ...]
    metadata: Mapping[str, Any] = field(default_factory=dict)

    @cached_property
    def hash(self) -> str:
        return hash_examples(self.examples)

    @property
    def shard(self) -> str:
        """Where `Store.put_examples` puts them."""
        return f"examples/{self.hash}"


def hash_examples(examples: Sequence[Example]) -> str:
    return digest([(example.id, example.fields, example.label) for example in examples])


def examples_to_table(examples: Sequence[Example]) -> pa.Table:
    return pa.table(
        [[getattr(e, name) for e in examples] for name in EXAMPLE_SCHEMA.names], EXAMPLE_SCHEMA.names
    ).cast(EXAMPLE_SCHEMA)


def examples_from_table(table: pa.Table) -> list[Example]:
    columns = (table[name].to_pylist() for name in EXAMPLE_SCHEMA.names)
    return [Example(id_, tuple(fields), label) for id_, fields, label in zip(*columns, strict=True)]
