"""DeepMVC's first labels. Each start returns them with their clusters' sums."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from dmvf.algorithms import kmeans
from dmvf.algorithms.centres import ClusterSums
from dmvf.algorithms.sampling import draw_rows, sample_size
from dmvf.deepmvc import blocks
from dmvf.engine.engine import Engine, Rows
from dmvf.engine.views import Views
from dmvf.errors import InputError
from dmvf.kernels.blocks import slices
from dmvf.kernels.hashing import fingerprint

_JOINT_RESTARTS, _LAYER_RESTARTS = 10, 20
_INDICATOR_FLOOR = 0.01


@dataclass(frozen=True)
class Start:
    labels: Rows
    sums: ClusterSums
    floor: float = 0.0  # the value of the indicator's zeros


def from_labels(engine: Engine, data: Views, n_clusters: int, labels: Rows) -> Start:
    zero = partial(ClusterSums.zeros, n_clusters, data.widths)
    return Start(labels, engine.map_reduce(partial(blocks.sum_block, data, labels), zero))


def joint_kmeans(engine: Engine, data: Views, n_clusters: int, seed: int) -> Start:
    """k-means of all views side by side."""
    return Start(*_cluster(engine, data, [range(len(data.widths))], n_clusters, _JOINT_RESTARTS, seed))


def layerwise(engine: Engine, data: Views, n_clusters: int, hidden_sizes: Sequence[int], seed: int) -> Start:
    """The authors' start: in each view, k-means of the data, then of each layer's indicator rows in turn."""
    first, *later = [min(size, data.n_rows) for size in (*hidden_sizes, n_clusters)]
    groups = [[view] for view in range(len(data.widths))]
    labels, fine = _cluster(engine, data, groups, first, _LAYER_RESTARTS, seed)

    random = np.random.default_rng([seed, 1])
    renames = np.tile(np.arange(first, dtype=np.int32), (len(groups), 1))
    sums = ClusterSums.zeros(n_clusters, data.widths)
    for view, counts in enumerate(fine.sizes):
        width = first
        for size in later:
            # All samples of a group have the same indicator row, so cluster the distinct rows, weighted by count.
            indicators = np.maximum(np.eye(width), _INDICATOR_FLOOR)
            weights = np.bincount(renames[view], counts, width)
            merged = kmeans.kmeans(engine, [indicators], size, _LAYER_RESTARTS, random, weights).labels
            renames[view], width = merged[renames[view]], size
        np.add.at(sums.sums[view], renames[view], fine.sums[view])
        sums.totals[view] = sums.sizes[view] = np.bincount(renames[view], counts, n_clusters)
    final = engine.new_rows((len(groups),), np.int32)
    engine.collect(partial(blocks.relabel_block, labels, renames, final))
    return Start(final, sums, _INDICATOR_FLOOR)


def read_labels(engine: Engine, init: Any, n_clusters: int) -> tuple[Rows, str]:
    """Check the user's starting labels. Returns them, and a fingerprint for checkpoints."""
    n_rows = engine.plan.n_rows
    given = init if hasattr(init, "chunks") else np.asarray(init)
    if given.shape != (n_rows,) or given.dtype.kind not in "biuf":
        raise InputError(
            f"init holds {given.dtype} in shape {given.shape}. It must be the name of a start, or a cluster number "
            f"for each of the {n_rows} samples."
        )
    labels, digest = engine.new_rows((), np.int32), 0
    for rows in slices(n_rows, engine.plan.block_rows):
        values = np.asarray(given[rows], float)
        wrong = ~((values >= 0) & (values < n_clusters) & (values == np.round(values)))
        if wrong.any():
            raise InputError(
                f"init has {values[wrong][0]:g} at row {rows.start + np.argmax(wrong)}. "
                f"Number the clusters from 0 to {n_clusters - 1}."
            )
        labels[rows] = values
        digest += fingerprint(np.ascontiguousarray(values[:, None]), rows.start)
    return labels, f"labels with fingerprint {digest % 2**64:016x}"


def _cluster(
    engine: Engine, data: Views, groups: Sequence[Sequence[int]], n_clusters: int, n_restarts: int, seed: int
) -> tuple[Rows, ClusterSums]:
    random = np.random.default_rng(seed)
    size = sample_size(data.matrices, n_clusters)
    sample = draw_rows(engine, data, size, random)
    centres = []
    for group in groups:
        centres += kmeans.kmeans(engine, [sample[view] for view in group], n_clusters, n_restarts, random).centres
    del sample
    return kmeans.refine(engine, data, groups, centres, 1 if size == data.n_rows else kmeans.MAX_PASSES)
