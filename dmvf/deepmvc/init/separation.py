"""Look for clusters with clear gaps between them. Graphs split such clusters badly if their sizes differ much."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from dmvf.deepmvc.init.kmeans import kmeans, means_and_sizes, settle
from dmvf.deepmvc.init.pca import squared_distances
from dmvf.deepmvc.init.sketch import Sketch
from dmvf.engine.threads import run_here
from dmvf.kernels.algebra.lengths import squared_lengths

# How isolated a row must be to count as an outlier is not known, so each of these is tried.
_ISOLATIONS = (np.inf, 27, 9, 3, 1.5)
_MOST_OUTLIERS = 0.15
# Separated clusters settle within a few steps, so no time is spent on others.
_RESTARTS, _STEPS = 2, 4
# In every cluster, this share of the rows must be this far from the border, where the centre is at 1.
# Two normal clusters pass from 4.7 standard deviations apart.
_CLEAR_SHARE, _CLEARANCE = 0.95, 0.3
# Few rows in many dimensions can be split with a gap by chance, so centres must also be this many standard
# deviations apart, beyond this many times the squared error of their positions.
_LEAST_DISTANCE, _CHANCE = 4, 3
# A group this many times wider than the usual is scattered outliers.
_MOST_WIDTH = 5


def find_separated(sketch: Sketch, n_clusters: int) -> np.ndarray | None:
    """Return the labels of well-separated clusters, with −1 for outliers, or None if there are none."""
    points, best, lowest = sketch.joint(n_clusters), None, np.inf
    sets = _inlier_sets(sketch.isolation, n_clusters * (sketch.few_rows + 1))
    jobs = [partial(_try, search, sketch, points, kept, n_clusters) for kept in sets for search in (_split, _merge)]
    for loss, labels in filter(None, run_here(jobs, sketch.n_threads)):
        if loss < lowest - 1e-6:
            best, lowest = labels, loss
    return best


def _inlier_sets(isolation: np.ndarray, least: int) -> Iterator[np.ndarray]:
    previous = -1
    for limit in _ISOLATIONS:
        kept = np.flatnonzero(isolation <= limit)
        if len(kept) != previous and len(kept) >= max(least, (1 - _MOST_OUTLIERS) * len(isolation)):
            yield kept
        previous = len(kept)


def _try(
    search: Callable[[Sketch, np.ndarray, int], np.ndarray | None],
    sketch: Sketch,
    points: np.ndarray,
    kept: np.ndarray,
    n_clusters: int,
) -> tuple[float, np.ndarray] | None:
    """Cluster the kept points. If the clusters are separated, return their loss and all points' labels."""
    inliers = points[kept]
    found = search(sketch, inliers, n_clusters)
    if found is None:
        return None
    centres, sizes = means_and_sizes(inliers, found, n_clusters)
    if sizes.min() <= sketch.few_rows or not _is_separated(inliers, found, centres, sizes):
        return None
    labels = np.full(len(points), -1, np.int32)
    labels[kept] = found
    # By logarithms, no outlier is worth a cluster, however far it is.
    nearest = np.sqrt(squared_distances(points, centres).min(axis=1))
    return np.log(nearest + 1e-6 * np.abs(inliers).mean()).mean(), labels


def _split(sketch: Sketch, points: np.ndarray, n_clusters: int) -> np.ndarray:
    return kmeans([points], n_clusters, _RESTARTS, sketch.random(), max_steps=_STEPS).labels


def _merge(sketch: Sketch, points: np.ndarray, n_clusters: int) -> np.ndarray | None:
    """k-means would rather halve a large cluster than find a small one. Merging finer groups by distance does not."""
    from scipy.cluster.hierarchy import fcluster, linkage  # Slow to import, and only a fit needs it.

    n_groups = min(2 * n_clusters + 8, len(points))
    centres, sizes = means_and_sizes(
        points, kmeans([points], n_groups, 1, sketch.random(), max_steps=2).labels, n_groups
    )
    centres, sizes = centres[sizes > sketch.few_rows], sizes[sizes > sketch.few_rows]
    if len(centres) <= n_clusters:
        return None
    merged = fcluster(linkage(centres, "average"), n_clusters, "maxclust")
    if merged.max() < n_clusters:
        return None
    members = np.eye(n_clusters)[merged - 1].T * sizes
    means = members @ centres / members.sum(axis=1, keepdims=True)
    return settle([points], [means], np.ones(len(points)), _STEPS).labels


def _is_separated(points: np.ndarray, labels: np.ndarray, centres: np.ndarray, sizes: np.ndarray) -> bool:
    own, between = squared_lengths(points - centres[labels]), squared_distances(centres, centres)
    np.fill_diagonal(between, np.inf)
    least = _LEAST_DISTANCE**2 / points.shape[1] + _CHANCE * np.add.outer(1 / sizes, 1 / sizes)
    if (between <= np.median(own) * least).any():
        return False
    widest = _MOST_WIDTH**2 * np.median(own) + 1e-6 * between.min()
    for cluster in range(len(centres)):
        rows = np.flatnonzero(labels == cluster)
        # Measured along the line between two centres, so that noise in other directions does not count.
        clearances = (squared_distances(points[rows], centres) - own[rows, None]) / between[cluster]
        clearances[:, cluster] = np.inf
        if (clearances.min(axis=1) > _CLEARANCE).mean() < _CLEAR_SHARE or np.median(own[rows]) > widest:
            return False
    return True
