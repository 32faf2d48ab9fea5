"""Tries the entries that a refusal suggests, so that only one that works is printed."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

from ..core.errors import UserError
from ..core.formatting import counted
from ..core.records import Dataset, Example
from .column_hints import are_dates, is_number, label_key
from .messages import job_entry, listed, quote
from .questions import Keys, Question
from .readers.label_files import label_file_beside
from .sources.resolve import local_path
from .spec import WHOLE_FILE, DataSpec

P = ParamSpec("P")
T = TypeVar("T")
Read = Callable[[DataSpec], Any]
"""Reads an entry, as a `Dataset` or a `PairSet`."""

_MAX_READS = 12
_KEYS_THAT_KEEP_TEXTS = {"labels", "split", "sheet"}


def with_advice(read: Callable[Concatenate[DataSpec, P], T]) -> Callable[Concatenate[DataSpec, P], T]:
    """Makes a function that reads an entry add tried advice to each `Question` that it raises."""

    @wraps(read)
    def advising(spec: DataSpec, *args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return read(spec, *args, **kwargs)
        except Question as question:
            raise UserError(advise(question, spec, lambda other: read(other, *args, **kwargs))) from None

    return advising


def advise(question: Question, spec: DataSpec, read: Read) -> str:
    """Returns the question, the file's columns and the first suggestion that leads to a sound read.

    A suggestion that only raises another question counts if an answer to that one is sound.
    """
    message = str(question) + question.columns
    suggestions = list(question.suggestions)
    if (path := local_path(spec)) and not spec.label_file and (beside := label_file_beside(path)):
        suggestions.insert(0, {"label_file": str(beside)})
    pending = [(keys, keys) for keys in suggestions]
    tried: list[Keys] = []
    while pending and len(tried) < _MAX_READS:
        first, keys = pending.pop(0)
        if keys in tried:
            continue
        tried.append(keys)
        try:
            result = read(DataSpec.model_validate(spec.model_dump() | dict(keys) | WHOLE_FILE))
        except Question as following:
            pending[:0] = ((first, {**keys, **more}) for more in following.suggestions)
            continue
        except ValueError:  # a UserError, or keys that exclude each other
            continue
        examples = _examples_of(result)
        if not _is_sound(examples, result.metadata, keys):
            continue
        if keys != first:
            return f"{message}\nFor example, start with this entry:{job_entry(spec, **first)}"
        texts = listed(map(quote, examples[0].fields))
        return (
            f"{message}\nFor example, this entry reads {counted(len(examples), 'text')}, the first being "
            f"{texts} as {quote(examples[0].label)}:{job_entry(spec, **keys)}"
        )
    return message


def _examples_of(result: Any) -> Sequence[Example]:
    if isinstance(result, Dataset):
        return result.examples
    return [example for pair in result.pairs for example in (pair.original, pair.counterfactual)]


def _is_sound(examples: Sequence[Example], metadata: Mapping[str, Any], keys: Keys) -> bool:
    """Whether a read has several labels, and texts that are no dates and do not give their label away."""
    if len({example.label for example in examples}) < 2:
        return False
    if keys.keys() <= _KEYS_THAT_KEEP_TEXTS:
        return True
    sample = examples[:: max(1, len(examples) // 1000)]
    if any(map(are_dates, zip(*(example.fields for example in sample), strict=True))):
        return False
    mapping = metadata.get("label_mapping", {})
    leaks = sum(
        any(
            _holds(e.text, key)
            for key in (label_key(e.label), *mapping)
            if mapping.get(key, e.label) == e.label
        )
        for e in sample
    )
    return leaks < 0.9 * len(sample)


def _holds(text: str, label: str) -> bool:
    """Whether a text holds a normalised label. A number counts only at either end."""
    word = r"[\s_-]".join(map(re.escape, label.split(" ")))
    pattern = rf"^\W*{word}(?!\w)|(?<!\w){word}\W*$" if is_number(label) else rf"(?<!\w){word}(?!\w)"
    return bool(re.search(pattern, text, re.IGNORECASE))
