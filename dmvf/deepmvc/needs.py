"""The memory that DeepMVC needs beside its input."""

from collections.abc import Sequence

import numpy as np

from dmvf.base.footprint import name_bytes
from dmvf.deepmvc.init.kmeans import MAX_PASSES
from dmvf.deepmvc.init.pca import MAX_AXIS_VALUES
from dmvf.deepmvc.init.sketch import LARGE_JOBS, MAX_NEIGHBORS, view_rank
from dmvf.engine.plan import Needs
from dmvf.kernels.blocks import padded_width
from dmvf.preprocess.sampling import sample_size, sample_values
from dmvf.storage.batches import TABLE_BYTES
from dmvf.storage.matrices import Matrix


def fit_needs(
    views: Sequence[Matrix], n_clusters: int, start: str, n_start_clusters: int, weighted: bool, dtype: np.dtype
) -> Needs:
    """`start` is a name of `init`, or "labels". `n_start_clusters` is the most clusters that it makes."""
    widest = max(n_clusters, n_start_clusters)
    n_features = sum(view.shape[1] for view in views)
    sums = widest * n_features * 8
    centres = (widest + padded_width(widest, dtype)) * n_features * dtype.itemsize
    by_kmeans, by_sketch = start in ("kmeans", "layerwise"), start in ("auto", "spectral")
    sampled = weighted or start != "labels"
    driver = 3 * sums + sampled * _sample_bytes(views, widest, dtype)
    if by_sketch:
        driver += _sketch_bytes(views, n_clusters)
    elif by_kmeans:
        driver += 64 * max(view.shape[1] for view in views) * (4 + dtype.itemsize)
    n_passes = 2 + sampled + 2 * weighted + by_kmeans * (MAX_PASSES - 1)
    return Needs(
        row_bytes=48 * len(views) + 48,
        sample_bytes=2 * (dtype.itemsize + 4) * (len(views) + 1),
        shared_bytes=centres + weighted * 40 * n_features,
        total_bytes=max(sums, 24 * n_features),
        # Each thread may run a restart of k-means.
        temporary_bytes=by_kmeans * (2 * sums + centres) + 128 * 16 * widest * len(views),
        driver_bytes=driver + name_bytes(views),
        rank=n_clusters + 16,
        row_work=len(views) * 20 * (n_clusters + 16),
        weighted=weighted,
        passes=f"up to {n_passes} to start, then 1 an iteration, and 1 to score the samples",
    )


def measuring_needs(
    widths: Sequence[int], n_clusters: int, result_bytes: int, weighted: bool, dtype: np.dtype, held_bytes: int
) -> Needs:
    """`held_bytes` is what the model holds."""
    centre_bytes = (2 * n_clusters + 16) * sum(widths) * dtype.itemsize
    return Needs(
        row_bytes=result_bytes + 16 * len(widths) + 48,
        sample_bytes=result_bytes,
        shared_bytes=centre_bytes,
        total_bytes=0,
        driver_bytes=2 * centre_bytes + held_bytes,
        reserved_bytes=TABLE_BYTES,
        rank=n_clusters + 16,
        weighted=weighted,
    )


def _sample_bytes(views: Sequence[Matrix], n_clusters: int, dtype: np.dtype) -> int:
    """The sample, a scaled copy, and a centred one."""
    n_rows = len(views[0])
    # A sparse view is expanded if a tenth of it is non-zero.
    widths = [min(view.shape[1], 10 * view.n_values // n_rows + 2) for view in views]
    return sample_values(sum(widths), n_rows, n_clusters) * (3 * dtype.itemsize + 4 * (dtype.itemsize > 4))


def _sketch_bytes(views: Sequence[Matrix], n_clusters: int) -> int:
    n_rows, rank = sample_size(1, len(views[0]), n_clusters), view_rank(n_clusters)
    scores = n_rows * sum(min(rank, view.shape[1]) for view in views) * 4
    widest = sorted(view.shape[1] for view in views)[-LARGE_JOBS:]
    axes = sum(4 * min(width * (rank + 16), MAX_AXIS_VALUES) for width in widest)
    graph = n_rows * (40 * min(MAX_NEIGHBORS, n_rows // n_clusters + 10) + 40 * (n_clusters + 16))
    # Two scalings, each with plain and inner scores, and the copies that join them in two ways.
    return 10 * scores + max(4 * axes, LARGE_JOBS * graph)
