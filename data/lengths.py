"""`max_words`: leaves out an entry's long texts."""

from collections.abc import Iterable, Sequence

from ..core.errors import UserError
from ..core.records import Example, Pair
from ..core.text import without_break_tags, word_count
from .spec import DataSpec


def is_short(texts: Iterable[str], spec: DataSpec) -> bool:
    """Whether a row's texts together are within the entry's limit."""
    return not spec.max_words or sum(word_count(without_break_tags(t)) for t in texts) <= spec.max_words


def short_examples(examples: Sequence[Example], pairs: Sequence[Pair], spec: DataSpec) -> Sequence[Example]:
    """A half goes with its pair even where the other is not taken, so a source holds a bank's originals."""
    if not spec.max_words:
        return examples
    in_long_pairs = set[str]()
    for pair in pairs:
        if not (is_short(pair.original.fields, spec) and is_short(pair.counterfactual.fields, spec)):
            in_long_pairs |= {pair.original.id, pair.counterfactual.id}
    return [e for e in examples if e.id not in in_long_pairs and is_short(e.fields + e.options, spec)]


def length_notes(kept: int, total: int, unit: str, spec: DataSpec) -> list[str]:
    """Says how many rows or pairs the limit leaves, and refuses one that leaves none."""
    if total and not kept:
        raise UserError(f"`max_words: {spec.max_words}` leaves none of the {unit} of {spec.name}. Raise it.")
    return [f"`max_words` keeps {kept:,} of {total:,} {unit}."] if kept < total else []
