"""`holdout`: takes a share out of each source, to be scored as a target."""

from collections import Counter
from collections.abc import Iterable, Sequence

from ...core.cell import holdout_name
from ...core.errors import UserError
from ...core.formatting import counted
from ...core.grouping import grouped
from ...core.hashing import digest
from ...core.records import Dataset, Example, Key, Pair, example_key
from ...core.text import letters_key
from ...data import sample_examples
from ...tasks.kinds.base import Kind

_OF_THE_WHOLE_FILE = ("notes", "skipped", "skipped_rows")


def split_source(source: Dataset, share: float, kind: Kind) -> tuple[Dataset, Dataset]:
    """Returns what stays a source, and the holdout. Both keep their rows' order and ids.

    Each label gives its share. Duplicates stay on one side, and so do the halves of a pair.
    """
    examples = source.examples
    sample = sample_examples(examples, round(share * len(examples)), stratum=kind.stratum)
    room = Counter(example.label for example in sample)
    held_ids = set()
    for group in _groups(examples, source.pairs):
        labels = Counter(example.label for example in group)
        if all(count <= room[label] for label, count in labels.items()):
            room.subtract(labels)
            held_ids.update(example.id for example in group)
    held = tuple(example for example in examples if example.id in held_ids)
    kept = tuple(example for example in examples if example.id not in held_ids)
    if not held or not kept:
        raise UserError(
            f"`holdout: {share}` would take {'all' if held else 'none'} of the "
            f"{counted(len(examples), 'row')} of {source.name}, since duplicates stay together. "
            f"{'Lower' if held else 'Raise'} it, or add rows."
        )
    shared = {key: value for key, value in source.metadata.items() if key not in _OF_THE_WHOLE_FILE}
    return (
        Dataset(source.name, kept, {**source.metadata, "held_out": len(held)}, source.pairs, source.columns),
        Dataset(holdout_name(source.name), held, shared, source.pairs, source.columns),
    )


class HeldOut:
    """The texts of a job's holdouts. A pair that has one of them as a half is never shown or trained on."""

    def __init__(self, examples: Iterable[Example]) -> None:
        self._keys = set(map(example_key, examples))

    def has_half(self, pair: Pair) -> bool:
        halves = (pair.original, pair.counterfactual)
        return bool(self._keys) and not self._keys.isdisjoint(map(example_key, halves))

    def others(self, pairs: Iterable[Pair]) -> list[Pair]:
        return [pair for pair in pairs if not self.has_half(pair)]


def _groups(examples: Sequence[Example], twins: Sequence[Pair]) -> list[list[Example]]:
    """Lists the rows that must stay together. Their order is random, and follows from the texts alone."""
    parents: dict[Key, Key] = {}

    def root(key: Key) -> Key:
        while key in parents:
            key = parents[key]
        return key

    for pair in twins:
        first, second = sorted(root(example_key(half)) for half in (pair.original, pair.counterfactual))
        if first != second:
            parents[second] = first
    groups = grouped(examples, lambda example: root(example_key(example)))
    # Signs do not decide the order, so that a holdout stays what it was when no key kept them.
    rows = (*examples, *(half for pair in twins for half in (pair.original, pair.counterfactual)))
    order = {example_key(row): example_key(row, letters_key) for row in rows}
    return [groups[key] for key in sorted(groups, key=lambda key: (digest(order[key]), digest(key)))]
