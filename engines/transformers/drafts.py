"""Prompt lookup (Saxena, 2023): guessing a reply's next tokens from where its last ones stood before."""

from collections.abc import Sequence

import numpy as np

_LONGEST = 16


def draft(ids: Sequence[int], boldness: float, limit: int) -> list[int]:
    """What followed the longest earlier match of the end of `ids`: `boldness` tokens for each one matched.

    The longer a copy has run, the likelier it is to go on. A match of one token is taken as chance.
    """
    if limit < 1 or boldness * (_LONGEST - 1) < 1:
        return []
    tokens = np.asarray(ids)
    ends, matched = np.arange(len(tokens) - 1), 0
    while matched < min(_LONGEST, len(tokens)):
        longer = ends[ends >= matched]
        longer = longer[tokens[longer - matched] == tokens[-1 - matched]]
        if not len(longer):
            break
        ends, matched = longer, matched + 1
    count = min(int((matched - 1) * boldness), limit, _LONGEST)
    return tokens[ends[-1] + 1 :][:count].tolist() if count > 0 else []
