"""Exact cosine neighbours: by FAISS on GPUs or the CPU, or by a matrix product, all with one result."""

from collections.abc import Sequence
from typing import Any

import numpy as np

_GPU_MAX_K = 2048  # FAISS's GPU_MAX_SELECTION_K.
_SPARE = 8
_BLOCK_VALUES = 1 << 24


class Neighbours:
    """Finds nearest neighbours, with the same result whichever library searches.

    A float32 search makes a shortlist, which is scored again in float64. Ties go to the earlier row.
    """

    def __init__(self, vectors: np.ndarray, may_use_gpu: bool = False) -> None:
        self._vectors = np.ascontiguousarray(vectors, np.float32)
        self._index, self.search = _build_index(self._vectors, may_use_gpu)
        # The most that rounding can move a float32 product of two unit vectors.
        self._rounding = vectors.shape[1] * float(np.finfo(np.float32).eps)

    def nearest(self, queries: np.ndarray, k: int, banned: Sequence[frozenset[int]]) -> list[np.ndarray]:
        """Returns up to `k` rows for each query, nearest first, leaving out those that are banned."""
        queries = np.ascontiguousarray(queries, np.float32)
        size = len(self._vectors)
        found: dict[int, np.ndarray] = {}
        unsettled = list(range(len(queries)))
        width = k + _SPARE
        while unsettled:
            width = min(width, size)
            # FAISS keeps only the shortlists, and is much slower with few queries a call.
            block = max(1, _BLOCK_VALUES // (4 * width if self._uses_index(width) else size))
            for start in range(0, len(unsettled), block):
                rows = unsettled[start : start + block]
                for row, rough, shortlist in zip(rows, *self._shortlists(queries[rows], width), strict=True):
                    best, scores = self._rescored(queries[row], shortlist, banned[row])
                    if width == size or (len(best) >= k and scores[k - 1] > rough.min() + self._rounding):
                        found[row] = best[:k]
            unsettled = [row for row in unsettled if row not in found]
            width = width * 4
        return [found[row] for row in range(len(queries))]

    def _uses_index(self, width: int) -> bool:
        return self._index is not None and (self.search != "faiss-gpu" or width <= _GPU_MAX_K)

    def _shortlists(self, queries: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray]:
        if self._uses_index(width):
            return self._index.search(queries, width)
        scores = queries @ self._vectors.T
        rows = np.argpartition(scores, -width, axis=1)[:, -width:]
        return np.take_along_axis(scores, rows, axis=1), rows

    def _rescored(
        self, query: np.ndarray, shortlist: np.ndarray, banned: frozenset[int]
    ) -> tuple[np.ndarray, np.ndarray]:
        if banned:
            shortlist = shortlist[~np.isin(shortlist, list(banned))]
        # Not a matrix product, which may round two equal rows differently.
        scores = (self._vectors[shortlist] * query.astype(np.float64)).sum(axis=1)
        order = np.lexsort((shortlist, -scores))
        return shortlist[order], scores[order]


def _build_index(vectors: np.ndarray, may_use_gpu: bool) -> tuple[Any, str]:
    try:
        import faiss
    except ImportError:
        return None, "matrix-product"
    index: Any = faiss.IndexFlatIP(vectors.shape[1])
    on_gpu = may_use_gpu and hasattr(faiss, "StandardGpuResources") and faiss.get_num_gpus() > 0
    if on_gpu:
        index = faiss.index_cpu_to_all_gpus(index)  # Ray shows an actor only the GPUs that it was given.
    index.add(vectors)
    return index, "faiss-gpu" if on_gpu else "faiss-cpu"
