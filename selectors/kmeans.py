"""`cluster`: the member nearest each centre of k-means (Auto-CoT; Zhang et al., 2023)."""

import warnings

import numpy as np

from ..core.hashing import derived_seed
from .base import Candidates, SelectorOptions, TaskSelector


class Cluster(TaskSelector):
    """Picks one member per cluster, largest first. A banned member gives way to the next nearest."""

    cost = "low"
    needs_embeddings = True

    def __init__(self, candidates: Candidates, options: SelectorOptions) -> None:
        super().__init__(candidates, options)
        # In float32, the order in which threads add up a centre can change the clusters.
        self._vectors = candidates.vectors.astype(np.float64)
        self._fitted: dict[tuple[int, int], list[np.ndarray]] = {}

    def choose(self, k: int, seed: int, banned: frozenset[int]) -> list[int]:
        if (k, seed) not in self._fitted:
            self._fitted[k, seed] = self._preferences(k, seed)
        orders = self._fitted[k, seed]
        firsts = {int(order[0]) for order in orders}
        chosen: list[int] = []
        for order in orders:
            # A replacement never takes what another cluster is about to choose.
            passed = banned.union(chosen, firsts - {int(order[0])})
            chosen.append(next(int(row) for row in order if row not in passed))
        return chosen

    def _preferences(self, k: int, seed: int) -> list[np.ndarray]:
        """Ranks all rows for each cluster, largest first: members first, then by distance to the centre."""
        from sklearn.cluster import KMeans
        from sklearn.exceptions import ConvergenceWarning

        kmeans = KMeans(k, n_init="auto", random_state=derived_seed("cluster", seed))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)  # Fewer different texts than clusters.
            distances = kmeans.fit_transform(self._vectors)
        members = np.asarray(kmeans.labels_)
        squared = np.round(distances**2, 10)  # The two members of a cluster of two tie, but for rounding.
        return [
            np.lexsort((squared[:, cluster], members != cluster))
            for cluster in np.argsort(-np.bincount(members, minlength=k), kind="stable")
        ]
