"""Greedy MAP inference for a determinantal point process, by incremental Cholesky (Chen et al., 2018)."""

from collections.abc import Callable, Collection, Sequence

import numpy as np

_NO_GAIN = 1e-10
_TIE = 1e-9


def greedy_map(
    diagonal: np.ndarray,
    kernel_row: Callable[[int], np.ndarray],
    k: int,
    start: Sequence[int] = (),
    banned: Collection[int] = (),
) -> list[int]:
    """After `start`, add the item that most raises the kernel's determinant, until there are `k`.

    It reads one row of the kernel for each item. Ties go to the earlier item. When every item left is
    spanned by those chosen (duplicates, or more items than dimensions), it begins afresh among them.
    """
    chosen: list[int] = []
    free = np.ones(len(diagonal), bool)
    free[list(banned)] = False
    factors = np.empty((k, len(diagonal)))
    depth = 0
    gains = diagonal.copy()
    while len(chosen) < k:
        adding = free & (gains > _NO_GAIN * diagonal)
        if not adding.any():
            adding = free
            depth = 0
            gains = diagonal.copy()
        best = adding & (gains >= gains[adding].max() * (1 - _TIE))
        item = start[len(chosen)] if len(chosen) < len(start) else int(best.argmax())
        if gains[item] > _NO_GAIN * diagonal[item]:
            factors[depth] = (kernel_row(item) - factors[:depth, item] @ factors[:depth]) / gains[item] ** 0.5
            gains -= factors[depth] ** 2
            depth += 1
        chosen.append(item)
        free[item] = False
    return chosen


def unit_rows(vectors: np.ndarray) -> np.ndarray:
    """Scales rows to unit length. A zero row stays zero.

    The result is float64, in which a duplicate's gain can be told from a small one.
    """
    rows = vectors.astype(np.float64)
    rows /= np.sqrt(np.einsum("ij,ij->i", rows, rows)).clip(1e-30)[:, None]
    return rows
