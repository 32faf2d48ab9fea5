"""`balanced`: `random`'s permutation, taken in rounds of one example a label."""

from collections import Counter

from ..core.errors import UserError
from .base import TaskSelector
from .random_order import shuffled


class Balanced(TaskSelector):
    """Picks equally many of each label. If k does not divide evenly, the seed says which get one more."""

    cost = "trivial"
    needs_labels = True

    def choose(self, k: int, seed: int, banned: frozenset[int]) -> list[int]:
        labels = self.candidates.labels
        seen = Counter(dict.fromkeys(labels, 0))
        rounds: list[list[int]] = [[] for _ in range(-(-k // len(seen)))]
        for position in shuffled(len(labels), seed, banned):
            if seen[labels[position]] < len(rounds):
                rounds[seen[labels[position]]].append(position)
                seen[labels[position]] += 1
                if len(rounds[-1]) == len(seen):
                    break
        chosen = [position for round_ in rounds for position in round_][:k]
        rarest, count = seen.most_common()[-1]
        if len(chosen) < k or count < k // len(seen):
            raise UserError(
                f"balanced cannot pick {k} with equal counts: the pool has only {count} usable "
                f"example(s) labelled {rarest}. Add some, lower `shots`, or use `random`."
            )
        return chosen
