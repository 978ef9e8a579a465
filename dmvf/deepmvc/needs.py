"""The memory that DeepMVC needs beside its input."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from operator import or_

import numpy as np

from dmvf.base.footprint import name_bytes
from dmvf.deepmvc.dataset import measuring_spread
from dmvf.deepmvc.init.kmeans import MAX_PASSES, assigning
from dmvf.deepmvc.init.pca import MAX_AXIS_VALUES
from dmvf.deepmvc.init.sketch import LARGE_JOBS, MAX_SKETCH_NEIGHBORS, view_rank
from dmvf.deepmvc.passes import searching
from dmvf.deepmvc.scoring import scoring_fitted
from dmvf.engine.passes import Needs, size_of, spec
from dmvf.preprocess.sampling import sample_size, sample_values
from dmvf.preprocess.survey import surveying
from dmvf.storage.matrices import Matrix


def fit_needs(
    views: Sequence[Matrix], n_clusters: int, start: str, n_start_clusters: int, weighted: bool, dtype: np.dtype
) -> Needs:
    """`start` is a name of `init`, or "labels". `n_start_clusters` is the most clusters that it makes."""
    widths, widest = [view.shape[1] for view in views], max(n_clusters, n_start_clusters)
    by_kmeans, by_sketch = start in ("kmeans", "layerwise"), start in ("auto", "spectral")
    sampled = weighted or start != "labels"
    search = replace(
        searching(widest, widths, dtype), rank=n_clusters + 16, row_work=len(views) * 20 * (n_clusters + 16)
    )
    stages = [search, surveying(widths, len(views)), measuring_spread(widths), scoring_fitted(n_clusters, widths)]
    if by_kmeans:
        # Each thread may run a restart of k-means.
        restart = search.sums, search.sums, search.shares, search.task_temporaries
        stages.append(replace(assigning(widest, widths, len(views)), task_temporaries=restart))

    # The driver has earlier sums and their means, and the start's sample and what it makes of that.
    held = [search.sums] * 3 + [name_bytes(views), sampled * _sample_bytes(views, widest, dtype)]
    if by_sketch:
        held.append(_sketch_bytes(views, n_clusters))
    elif by_kmeans:
        held.append(64 * max(widths) * (4 + dtype.itemsize))
    weighting = weighted * size_of(spec(5, sum(widths)))
    stages = [replace(stage, shares=(stage.shares, weighting)) for stage in stages]
    n_passes = 2 + sampled + 2 * weighted + by_kmeans * (MAX_PASSES - 1)
    passes = f"up to {n_passes} to start, then 1 an iteration, and 1 to score the samples"
    return reduce(or_, map(Needs.of, stages), Needs(weighted=weighted, passes=passes)).holding(held)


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
    graph = n_rows * (40 * min(MAX_SKETCH_NEIGHBORS, n_rows // n_clusters + 10) + 40 * (n_clusters + 16))
    # Two scalings, each with plain and inner scores, and the copies that join them in two ways.
    return 10 * scores + max(4 * axes, LARGE_JOBS * graph)
