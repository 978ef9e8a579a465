"""The sample in few dimensions, where the spectral and automatic starts look for clusters."""

from functools import cached_property

import numpy as np

from dmvf.algorithms.centres import Scales
from dmvf.algorithms.kmeans import kmeans
from dmvf.algorithms.pca import principal_components, squared_lengths, unit_rows
from dmvf.algorithms.spectral import nearest_points, spectral_embedding
from dmvf.deepmvc.dataset import Dataset
from dmvf.deepmvc.inputs import present_rows

MAX_CLUSTERS = 500
MAX_NEIGHBORS = 300
_MAX_RANK = 300
_RESTARTS = 10
# A view counts in full if it agrees with another view this share as well as the best pair do.
_FULL_AGREEMENT = 1 / 3
# Below this, no two views are taken to agree.
_LEAST_AGREEMENT = 0.02
# The graphs leave out rows that are this many times more isolated than most.
_GROSS = 10


def view_rank(n_clusters: int) -> int:
    return min(max(12 * n_clusters, 32), _MAX_RANK)


class Sketch:
    """Each view's principal components, for up to `n_clusters` clusters. A missing view lies at its mean."""

    def __init__(self, data: Dataset, scales: Scales, n_clusters: int) -> None:
        self.engine, self.scales, self._seed, self._n_clusters = data.engine, scales, data.seed, n_clusters
        self.n_rows = len(data.sample.present)
        self._views: list[np.ndarray] = []
        # Centred scores with the outermost rows pulled in: what a view is like without its outliers.
        self._inner: list[np.ndarray] = []
        leftovers = []
        for view in np.flatnonzero(data.sample.present.any(axis=0)).tolist():
            present = data.sample.present[:, view]
            rows = present_rows(data.sample.filled(view, scales[view]), present)
            found = principal_components(rows, view_rank(n_clusters), self.random())
            if found.scores.shape[1]:
                self._views.append(_spread(found.scores, present))
                self._inner.append(_spread(found.scores * found.weights[:, None], present))
                leftovers.append(_spread(found.leftovers, present))
        self._weights = _agreement_weights(self._inner, 2 * n_clusters)
        self._leftovers = self._weights**2 @ np.reshape(leftovers, (-1, self.n_rows))

    def random(self) -> np.random.Generator:
        """Each step draws from the same state, so that leaving one out changes no other."""
        return np.random.default_rng([self._seed, 1])

    def joint(self, n_clusters: int) -> np.ndarray:
        """Return the leading components of all views together."""
        return self._joint[0][:, : 3 * n_clusters]

    @cached_property
    def isolation(self) -> np.ndarray:
        """Each row's distance to its few nearest rows, as a multiple of what most rows have."""
        scores, leftovers = self._joint
        if self.n_rows <= self.few_rows:
            return np.ones(self.n_rows)
        distances = np.sqrt(nearest_points(scores, self.few_rows)[1][:, -1] + leftovers)
        # Where most rows have duplicates, nothing says how far apart the others should be.
        usual = np.quantile(distances, 0.8)
        return (
            distances / usual
            if usual > 1e-3 * np.quantile(np.sqrt(squared_lengths(scores)), 0.8)
            else np.ones(self.n_rows)
        )

    @property
    def few_rows(self) -> int:
        """So many rows together are no cluster yet."""
        return int(np.clip(self.n_rows // max(400, 4 * self._n_clusters), 2, 10))

    def cluster_spectrally(self, n_clusters: int) -> np.ndarray:
        """Return labels on which two neighbour graphs agree, and −1 for gross outliers.

        One graph follows the views' strongest directions. The other hears every view, and weaker directions, alike.
        """
        kept = np.flatnonzero(self.isolation <= _GROSS)
        kept = kept if len(kept) >= 2 * n_clusters else np.arange(self.n_rows)
        labels = np.full(self.n_rows, -1, np.int32)
        if len(kept) == n_clusters:
            return np.arange(n_clusters, dtype=np.int32)
        # With fewer neighbours than a cluster has members, graphs split off small groups of near duplicates.
        n_neighbors = min(int(np.clip(len(kept) // n_clusters, 10, MAX_NEIGHBORS)), len(kept) // 2)
        embeddings = [
            spectral_embedding(unit_rows(points[kept]), n_neighbors, n_clusters, self.random())
            for points in (self.joint(n_clusters), self._evened[:, : 3 * n_clusters])
        ]
        labels[kept] = kmeans(self.engine, [np.hstack(embeddings)], n_clusters, _RESTARTS, self.random()).labels
        return labels

    @cached_property
    def _joint(self) -> tuple[np.ndarray, np.ndarray]:
        scores, leftovers = self._combine(self._views, 3 * self._n_clusters)
        return scores, leftovers + self._leftovers

    @cached_property
    def _evened(self) -> np.ndarray:
        views = zip(self._views, self._inner, strict=True)
        evened = [unit_rows(scores / np.sqrt(np.linalg.norm(inner, axis=0))) for scores, inner in views]
        return self._combine(evened, 3 * self._n_clusters)[0]

    def _combine(self, views: list[np.ndarray], rank: int) -> tuple[np.ndarray, np.ndarray]:
        """Return scores, with at least one column, and leftovers."""
        if not views:
            return np.zeros((self.n_rows, 1)), np.zeros(self.n_rows)
        joined = np.hstack([view * weight for view, weight in zip(views, self._weights, strict=True)])
        found = principal_components(joined, min(rank, _MAX_RANK), self.random())
        return found.scores if found.scores.size else np.zeros((self.n_rows, 1)), found.leftovers


def _spread(values: np.ndarray, present: np.ndarray) -> np.ndarray:
    """Put zeros in the places of the missing rows."""
    full = np.zeros((len(present), *values.shape[1:]))
    full[present] = values
    return full


def _agreement_weights(views: list[np.ndarray], rank: int) -> np.ndarray:
    """Turn down views that share little with any other view, such as noise. Of two views, neither can be blamed."""
    if len(views) < 3:
        return np.ones(len(views))
    lengths = [np.linalg.norm(view[:, :rank], axis=0) for view in views]
    bases = [(view[:, :rank] / length).astype(np.float32) for view, length in zip(views, lengths, strict=True)]
    agreements = np.zeros(len(views))
    for view, (basis, length) in enumerate(zip(bases, lengths, strict=True)):
        shares = length**2 / (length**2).sum()
        # The share of the view's variance that another's components explain, beyond chance.
        others = bases[:view] + bases[view + 1 :]
        agreements[view] = max(shares @ squared_lengths(basis.T @ o) - o.shape[1] / len(o) for o in others)
    if agreements.max() < max(_LEAST_AGREEMENT, 3 * rank**0.5 / len(bases[0])):
        return np.ones(len(views))
    return np.sqrt(np.clip(agreements / (_FULL_AGREEMENT * agreements.max()), 1e-2, 1))
