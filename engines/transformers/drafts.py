"""Guesses a reply's next tokens by prompt lookup (Saxena, 2023)."""

from collections.abc import Sequence

import numpy as np

_LONGEST = 16


def draft(ids: Sequence[int], tokens_per_match: float, limit: int) -> list[int]:
    """Returns what followed the longest earlier match of the end of `ids`, up to `limit` tokens.

    The longer a copy has run, the likelier it is to go on. A match of one token is taken as chance.
    """
    if limit < 1 or tokens_per_match * (_LONGEST - 1) < 1:
        return []
    tokens = np.asarray(ids)
    ends = np.arange(len(tokens) - 1)
    matched = 0
    while matched < min(_LONGEST, len(tokens)):
        longer = ends[ends >= matched]
        longer = longer[tokens[longer - matched] == tokens[-1 - matched]]
        if not len(longer):
            break
        ends = longer
        matched = matched + 1
    count = min(int((matched - 1) * tokens_per_match), limit, _LONGEST)
    return tokens[ends[-1] + 1 :][:count].tolist() if count > 0 else []
