"""Score several numbers of clusters without labels. They share the passes, the sample and its components."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dmvf.base.progress import Progress
from dmvf.deepmvc.centres import own_and_rival
from dmvf.deepmvc.dataset import Dataset
from dmvf.deepmvc.init.kmeans import means_and_sizes
from dmvf.deepmvc.init.pca import squared_distances
from dmvf.deepmvc.init.starts import propose, sketch_sample
from dmvf.kernels.algebra.lengths import unit_rows
from dmvf.kernels.blocks import padded_copy


def score_counts(data: Dataset, counts: Sequence[int], progress: Progress) -> list[dict[str, Any]]:
    sketches, results = sketch_sample(data, max(counts)), []
    # One space for all, or the scores could not be compared.
    points = unit_rows(sketches[0]().joint(max(counts)))
    for n_clusters in counts:
        progress.say(f"trying {n_clusters} clusters")
        found = propose(sketches, n_clusters, "auto")
        kept = found.labels >= 0
        results.append(
            {
                "n_clusters": n_clusters,
                "score": silhouette(points[kept], found.labels[kept]),
                "separated": found.is_separated,
                "smallest_share": float(np.bincount(found.labels[kept], minlength=n_clusters).min() / kept.sum()),
            }
        )
    return results


def silhouette(points: np.ndarray, labels: np.ndarray) -> float:
    """Return the mean silhouette, with root mean square distances to a cluster's members, which need no pairs."""
    labels = np.unique(labels, return_inverse=True)[1].astype(np.int32)
    if not labels.any():
        return 0.0
    means, sizes = means_and_sizes(np.ascontiguousarray(points), labels, labels.max() + 1)
    squares = squared_distances(points, means)
    variances = np.bincount(labels, squares[np.arange(len(labels)), labels]) / sizes
    _, own, rival = own_and_rival(padded_copy(np.sqrt(squares + variances), float), len(sizes), labels)
    # A point is not its own neighbour, and one that is alone scores 0.
    own *= np.sqrt(sizes / np.maximum(sizes - 1, 1))[labels]
    larger = np.maximum(own, rival)
    return float(np.mean((sizes[labels] > 1) * (rival - own) / np.where(larger > 0, larger, 1)))
