"""Look for clusters with clear gaps between them. Graphs split such clusters badly if their sizes differ much."""

from collections.abc import Iterator

import numpy as np
from scipy.cluster.hierarchy import cut_tree, linkage
from scipy.spatial.distance import cdist

from dmvf.algorithms.kmeans import Clustering, kmeans, lloyd
from dmvf.deepmvc.sketch import Sketch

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
    for kept in _inlier_sets(sketch.isolation, n_clusters * (sketch.few_rows + 1)):
        for found in _candidates(sketch, points[kept], n_clusters):
            if not _is_separated(points[kept], found, sketch.few_rows):
                continue
            # By logarithms, no outlier is worth a cluster, however far it is.
            nearest = cdist(points, found.centres[0]).min(axis=1)
            loss = np.log(nearest + 1e-6 * np.abs(points[kept]).mean()).mean()
            if loss < lowest - 1e-6:
                best, lowest = np.full(len(points), -1, np.int32), loss
                best[kept] = found.labels
    return best


def _inlier_sets(isolation: np.ndarray, least: int) -> Iterator[np.ndarray]:
    previous = -1
    for limit in _ISOLATIONS:
        kept = np.flatnonzero(isolation <= limit)
        if len(kept) != previous and len(kept) >= max(least, (1 - _MOST_OUTLIERS) * len(isolation)):
            yield kept
        previous = len(kept)


def _candidates(sketch: Sketch, points: np.ndarray, n_clusters: int) -> Iterator[Clustering]:
    yield kmeans(sketch.engine, [points], n_clusters, _RESTARTS, sketch.random(), max_steps=_STEPS)
    # k-means would rather halve a large cluster than find a small one. Merging finer groups by distance does not.
    fine = kmeans(sketch.engine, [points], min(2 * n_clusters + 8, len(points)), 1, sketch.random(), max_steps=2)
    sizes = np.bincount(fine.labels, minlength=len(fine.centres[0]))
    centres, sizes = fine.centres[0][sizes > sketch.few_rows], sizes[sizes > sketch.few_rows]
    if len(centres) > n_clusters:
        members = np.eye(n_clusters)[cut_tree(linkage(centres, "average"), n_clusters)[:, 0]].T * sizes
        yield lloyd([points], [members @ centres / members.sum(axis=1, keepdims=True)], np.ones(len(points)), _STEPS)


def _is_separated(points: np.ndarray, found: Clustering, few_rows: int) -> bool:
    (centres,), labels = found.centres, found.labels
    if (sizes := np.bincount(labels, minlength=len(centres))).min() <= few_rows:
        return False
    distances, between = cdist(points, centres, "sqeuclidean"), cdist(centres, centres, "sqeuclidean")
    own = distances[np.arange(len(points)), labels]
    np.fill_diagonal(between, np.inf)
    if (
        between
        <= np.median(own) * (_LEAST_DISTANCE**2 / points.shape[1] + _CHANCE * np.add.outer(1 / sizes, 1 / sizes))
    ).any():
        return False
    # Measured along the line between two centres, so that noise in other directions does not count.
    clearances = (distances - own[:, None]) / between[labels]
    clearances[np.arange(len(points)), labels] = np.inf
    clear, widest = clearances.min(axis=1) > _CLEARANCE, _MOST_WIDTH**2 * np.median(own) + 1e-6 * between.min()
    members = (labels == cluster for cluster in range(len(centres)))
    return all(clear[rows].mean() >= _CLEAR_SHARE and np.median(own[rows]) <= widest for rows in members)
