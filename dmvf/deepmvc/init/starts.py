"""DeepMVC's first labels. Each start returns their clusters' sums, and the columns' scales."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np

from dmvf.deepmvc import passes
from dmvf.deepmvc.centres import ClusterSums, Scales
from dmvf.deepmvc.dataset import Dataset
from dmvf.deepmvc.init import kmeans
from dmvf.deepmvc.init.separation import find_separated
from dmvf.deepmvc.init.sketch import Sketch
from dmvf.engine.engine import Engine, Rows
from dmvf.engine.passes import Pass, spec
from dmvf.errors import InputError
from dmvf.kernels.blocks import Csr, slices
from dmvf.kernels.values.hashing import fingerprint

_JOINT_RESTARTS, _LAYER_RESTARTS = 10, 20
_INDICATOR_FLOOR = 0.01


@dataclass(frozen=True)
class Start:
    labels: Rows | None  # None if only the sample is labelled
    sums: ClusterSums
    scales: Scales
    floor: float = 0.0  # the value of the indicator's zeros
    trust: np.ndarray | float = 1.0  # each view's factor in the objective


@dataclass(frozen=True)
class Proposal:
    """Labels for the sample, with −1 for its outliers."""

    labels: np.ndarray
    sketch: Sketch
    is_separated: bool


def from_labels(data: Dataset, present: Rows, n_clusters: int, labels: Rows) -> Start:
    summing = Pass(passes.sum_clusters, sums=ClusterSums.spec(n_clusters, data.views.widths))
    sums = data.engine.run(summing, (data.views, present, labels))
    return Start(labels, sums, data.scalings[0])


def from_sample(data: Dataset, n_clusters: int, init: str) -> Start:
    """The "auto" and "spectral" starts."""
    found = propose(sketch_sample(data, n_clusters), n_clusters, init)
    sums = data.sample.sums(
        np.maximum(found.labels, 0), n_clusters, (found.labels >= 0).astype(float), range(len(data.summaries))
    )
    return Start(None, sums, found.sketch.scales, trust=found.sketch.trust if data.weighted else 1.0)


def sketch_sample(data: Dataset, n_clusters: int) -> list[Callable[[], Sketch]]:
    """Return a function for each scaling, which makes its sketch when first called."""
    return [cache(partial(Sketch, data, own, n_clusters, own is data.scalings[0])) for own in data.scalings]


def propose(sketches: Sequence[Callable[[], Sketch]], n_clusters: int, init: str) -> Proposal:
    # Standardising shrinks a column in which clusters lie far apart, so the views' own proportions get a try too.
    for sketch in sketches if init == "auto" and n_clusters > 1 else []:
        if (labels := find_separated(sketch(), n_clusters)) is not None:
            return Proposal(labels, sketch(), is_separated=True)
    return Proposal(sketches[0]().cluster_spectrally(n_clusters), sketches[0](), is_separated=False)


def joint_kmeans(data: Dataset, present: Rows, n_clusters: int) -> Start:
    """k-means of all views side by side."""
    groups = [range(len(data.summaries))]
    return Start(*_cluster(data, present, groups, n_clusters, _JOINT_RESTARTS), data.scalings[0])


def layerwise(data: Dataset, present: Rows, n_clusters: int, hidden_sizes: Sequence[int]) -> Start:
    """The authors' start: in each view, k-means of the data, then of each layer's indicator rows in turn."""
    engine = data.engine
    first, *later = [min(size, data.views.n_rows) for size in (*hidden_sizes, n_clusters)]
    groups = [[view] for view in range(len(data.summaries))]
    labels, fine = _cluster(data, present, groups, first, _LAYER_RESTARTS)

    random = np.random.default_rng([data.seed, 2])
    renames = np.tile(np.arange(first, dtype=np.int32), (len(groups), 1))
    sums = ClusterSums.zeros(n_clusters, data.views.widths)
    for view, counts in enumerate(fine.sizes):
        width = first
        for size in later:
            # All samples of a group have the same indicator row, so cluster the distinct rows, weighted by count.
            indicators = np.maximum(np.eye(width), _INDICATOR_FLOOR)
            weights = np.bincount(renames[view], counts, width)
            merged = kmeans.kmeans([indicators], size, _LAYER_RESTARTS, random, weights=weights).labels
            renames[view], width = merged[renames[view]], size
        np.add.at(sums.sums[view], renames[view], fine.sums[view])
        sums.totals[view] = sums.sizes[view] = np.bincount(renames[view], counts, n_clusters)
    final = engine.run(Pass(passes.relabel, writes=(spec(len(groups), dtype=np.int32),)), [labels], [renames])
    return Start(final, sums, data.scalings[0], _INDICATOR_FLOOR)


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
    data: Dataset, present: Rows, groups: Sequence[Sequence[int]], n_clusters: int, n_restarts: int
) -> tuple[Rows, ClusterSums]:
    random, sample, scales = np.random.default_rng([data.seed, 1]), data.sample, data.scalings[0]
    centres: list[np.ndarray] = []
    for group in groups:
        weights = sample.present.take(group, axis=1).any(axis=1).astype(float)
        scaled = [sample.filled(view, scales[view]) for view in group]
        # The centres of sparse rows can be far larger than the sample, so only the plan's threads have room.
        is_sparse = any(isinstance(block, Csr) for block in scaled)
        n_threads = min(data.sample_threads, data.engine.plan.n_threads) if is_sparse else data.sample_threads
        labels = kmeans.kmeans(scaled, n_clusters, n_restarts, random, n_threads, weights).labels
        centres += sample.sums(labels, n_clusters, weights, group).means()
    n_passes = 1 if len(sample.present) == data.views.n_rows else kmeans.MAX_PASSES
    return kmeans.refine(data.engine, data.views, scales, present, groups, centres, n_passes)
