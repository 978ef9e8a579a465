"""The sample in few dimensions, where the spectral and automatic starts look for clusters."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import TypeVar

import numpy as np

from dmvf.deepmvc.centres import Scales
from dmvf.deepmvc.dataset import Dataset, Sample
from dmvf.deepmvc.init.kmeans import kmeans
from dmvf.deepmvc.init.pca import Projection, principal_components
from dmvf.deepmvc.init.spectral import spectral_embedding
from dmvf.engine.threads import run_here
from dmvf.kernels.algebra.lengths import squared_lengths, unit_rows
from dmvf.preprocess.survey import present_rows
from dmvf.search.points import nearest_points

Result = TypeVar("Result")
MAX_SKETCH_CLUSTERS = 500
MAX_SKETCH_NEIGHBORS = 300
# The plan has room for this many views' components, or graphs, to be worked out at a time.
LARGE_JOBS = 2
_MAX_RANK = 300
_RESTARTS = 10
# A view is trusted in full if another explains a tenth of it, or a third as much as in the best pair of views.
_AMPLE_AGREEMENT, _SHARE_OF_BEST = 0.1, 1 / 3
# Below this, no two views are taken to agree.
_LEAST_AGREEMENT = 0.02
_LEAST_TRUST = 0.01
# The graphs leave out rows that are this many times more isolated than most.
_GROSS = 10


def view_rank(n_clusters: int) -> int:
    return min(max(12 * n_clusters, 32), _MAX_RANK)


class Sketch:
    """Each view's principal components, for up to `n_clusters` clusters. A missing view lies at its mean.

    A sketch that is not `for_graphs` is searched only for separated clusters, which need few components.
    """

    def __init__(self, data: Dataset, scales: Scales, n_clusters: int, for_graphs: bool) -> None:
        rank = view_rank(n_clusters) if for_graphs else min(n_clusters + 2, view_rank(n_clusters))
        self.n_threads, self.scales, self._seed, self._n_clusters = data.sample_threads, scales, data.seed, n_clusters
        self.n_rows = len(data.sample.present)
        has = data.sample.present
        views = np.flatnonzero(has.any(axis=0)).tolist()
        found = self._run_large([partial(self._find_components, data.sample, view, rank) for view in views])
        used = {view: own for view, own in zip(views, found, strict=True) if own.scores.shape[1]}
        self._views = [_spread(own.scores, has[:, view]) for view, own in used.items()]
        # Centred scores with the outermost rows pulled in: what a view is like without its outliers.
        self._inner = [_spread(own.scores * own.weights[:, None], has[:, view]) for view, own in used.items()]
        self._leftovers = [_spread(own.leftovers, has[:, view]) for view, own in used.items()]
        self.trust = np.ones(len(scales))
        self.trust[list(used)] = _trust(self._inner, has[:, list(used)], 2 * n_clusters)
        self._weights, self._units = np.sqrt(self.trust[list(used)]), np.array([own.unit for own in used.values()])
        if for_graphs and self.n_threads > 1:
            # The graphs may not be needed, but the second thread has nothing else to do.
            self._run_large([lambda: self._joint, lambda: self._evened])

    def random(self) -> np.random.Generator:
        """Each step draws from the same state, so that leaving one out changes no other."""
        return np.random.default_rng([self._seed, 1])

    def joint(self, n_clusters: int) -> np.ndarray:
        """Return the leading components of all views together."""
        return np.ascontiguousarray(self._joint[0][:, : 3 * n_clusters])

    @cached_property
    def isolation(self) -> np.ndarray:
        """Each row's distance to its few nearest rows, as a multiple of what most rows have."""
        scores, leftovers = self._joint
        if self.n_rows <= self.few_rows:
            return np.ones(self.n_rows)
        squares = nearest_points(scores, self.few_rows, self.n_threads)[1].max(axis=1)
        distances = np.sqrt(squares + leftovers)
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
        if len(kept) == n_clusters:
            return np.arange(n_clusters, dtype=np.int32)
        labels = np.full(self.n_rows, -1, np.int32)
        # With fewer neighbours than a cluster has members, graphs split off small groups of near duplicates.
        n_neighbors = min(int(np.clip(len(kept) // n_clusters, 10, MAX_SKETCH_NEIGHBORS)), len(kept) // 2)
        jobs = [
            partial(spectral_embedding, unit_rows(points[kept]), n_neighbors, n_clusters, self.random())
            for points in (self.joint(n_clusters), self._evened[:, : 3 * n_clusters])
        ]
        embeddings = self._run_large(jobs)
        labels[kept] = kmeans([np.hstack(embeddings)], n_clusters, _RESTARTS, self.random(), self.n_threads).labels
        return labels

    def _run_large(self, jobs: Sequence[Callable[[], Result]]) -> list[Result]:
        return run_here(jobs, min(self.n_threads, LARGE_JOBS))

    def _find_components(self, sample: Sample, view: int, rank: int) -> Projection:
        rows = present_rows(sample.filled(view, self.scales[view]), sample.present[:, view])
        return principal_components(rows, rank, self.random())

    @cached_property
    def _joint(self) -> tuple[np.ndarray, np.ndarray]:
        """The scores and leftovers of all views together."""
        weights = self._weights * self._units / self._units.max(initial=0)
        found = self._combine(self._views, weights)
        return found.scores, found.leftovers + sum(
            own * (w / found.unit) ** 2 for own, w in zip(self._leftovers, weights, strict=True)
        )

    @cached_property
    def _evened(self) -> np.ndarray:
        views = zip(self._views, self._inner, strict=True)
        evened = [unit_rows(scores / np.sqrt(np.linalg.norm(inner, axis=0))) for scores, inner in views]
        return self._combine(evened, self._weights).scores

    def _combine(self, views: list[np.ndarray], weights: np.ndarray) -> Projection:
        """Return components with at least one column."""
        nothing = np.zeros((self.n_rows, 1), np.float32)
        joined = np.hstack([view * weight for view, weight in zip(views, weights.tolist(), strict=True)] or [nothing])
        found = principal_components(joined, min(3 * self._n_clusters, _MAX_RANK), self.random())
        return found if found.scores.size else replace(found, scores=nothing)


def _spread(values: np.ndarray, present: np.ndarray) -> np.ndarray:
    """Put zeros in the places of the missing rows."""
    if present.all():
        return values
    full = np.zeros((len(present), *values.shape[1:]), values.dtype)
    full[present] = values
    return full


def _trust(views: list[np.ndarray], present: np.ndarray, rank: int) -> np.ndarray:
    """Turn down views that share little with any other view, such as noise. Of two views, neither can be blamed."""
    if len(views) < 3:
        return np.ones(len(views))
    lengths = [np.linalg.norm(view[:, :rank], axis=0) for view in views]
    bases = [view[:, :rank] / length for view, length in zip(views, lengths, strict=True)]
    together, agreements = present.T.astype(float) @ present, np.zeros(len(views))
    for view, other in itertools.permutations(range(len(views)), 2):
        if both := together[view, other]:
            # The share of the view's variance that the other's components explain, in the rows that have both.
            shares, width = lengths[view] ** 2 / (lengths[view] ** 2).sum(), len(lengths[other])
            overlap = both**2 / (together[view, view] * together[other, other])
            explained = min(shares @ squared_lengths(bases[view].T @ bases[other]) / overlap, 1)
            chance = (width + 3 * np.sqrt(2 * width * shares @ shares)) / both
            agreements[view] = max(agreements[view], explained - chance)
    if agreements.max() < _LEAST_AGREEMENT:
        return np.ones(len(views))
    return np.clip(agreements / min(_SHARE_OF_BEST * agreements.max(), _AMPLE_AGREEMENT), _LEAST_TRUST, 1)
