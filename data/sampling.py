"""Draws samples that are stratified by label."""

import random
from collections import defaultdict
from collections.abc import Sequence

from ..core.records import Example


def sample_examples(examples: Sequence[Example], n: int | None) -> list[Example]:
    """Returns `n` examples in row order, stratified by label. A larger sample holds every smaller one."""
    if n is None or n >= len(examples):
        return list(examples)
    # Python promises that `random()` gives the same numbers in every release; `shuffle` and numpy do not.
    rng = random.Random(0).random
    by_label: dict[str, list[tuple[float, int]]] = defaultdict(list)
    for row, example in enumerate(examples):
        # Free-form answers are no classes: the commonest ones would fill the sample.
        by_label["" if example.answers else example.label].append((rng(), row))
    # Sainte-Lague's apportionment: one queue in which every prefix is proportional.
    queue = sorted(
        ((place + 0.5) / len(rows), tie_break, row)
        for rows in by_label.values()
        for place, (tie_break, row) in enumerate(sorted(rows))
    )
    return [examples[row] for row in sorted(row for _, _, row in queue[:n])]
