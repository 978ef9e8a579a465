"""k-means on several views joined side by side: restarts on a sample, then Lloyd's passes over all rows.

scikit-learn's `KMeans`, and even its seeding alone, make a default fit slower, the more so with many clusters.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from dmvf.base.lloyd import lloyd
from dmvf.deepmvc.centres import Centres, ClusterSums, Scales
from dmvf.deepmvc.init.pca import normalize, project
from dmvf.engine.engine import Engine, Rows
from dmvf.engine.passes import Pass, spec
from dmvf.engine.threads import run_here
from dmvf.engine.views import Views
from dmvf.kernels.blocks import Block, take, to_dense
from dmvf.kernels.clustering.seeds import spread_seeds, to_columns

_SAMPLE_STEPS = 50
MAX_PASSES = 5
_SAMPLE_TOLERANCE, _PASS_TOLERANCE = 1e-4, 1e-3
# Restarts that differ only by rounding count as equal, so that dense and sparse input choose the same one.
_TIE = 1e-6
_SKETCH_WIDTH = 64
# Beyond this, a restart's luck evens out over its clusters, so fewer restarts are run.
_MANY_CLUSTERS = 100


@dataclass(frozen=True)
class Clustering:
    labels: np.ndarray
    inertia: float


def kmeans(
    blocks: Sequence[Block],
    n_clusters: int,
    n_restarts: int,
    random: np.random.Generator,
    n_threads: int = 1,
    weights: np.ndarray | None = None,
    max_steps: int = _SAMPLE_STEPS,
) -> Clustering:
    """Return the best of several runs from k-means++, on rows in memory."""
    weights = np.ones(len(blocks[0])) if weights is None else weights
    points = _sketch(blocks, random)
    n_restarts = min(n_restarts, max(n_restarts * _MANY_CLUSTERS // n_clusters, 2))
    jobs = [partial(_run, blocks, points, n_clusters, weights, max_steps, child) for child in random.spawn(n_restarts)]
    best, *others = run_here(jobs, n_threads)
    for result in others:
        best = result if result.inertia < best.inertia * (1 - _TIE) else best
    return best


def settle(blocks: Sequence[Block], centres: list[np.ndarray], weights: np.ndarray, max_steps: int) -> Clustering:
    """Move the centres to a local optimum, on rows in memory."""
    dtype, widths = blocks[0].dtype, [block.shape[1] for block in blocks]
    by_view = np.tile(weights.astype(dtype), (len(blocks), 1))
    present, views = np.ones_like(by_view), range(len(blocks))

    def assign(centres: list[np.ndarray]) -> tuple[np.ndarray, ClusterSums]:
        sums = ClusterSums.zeros(len(centres[0]), widths)
        return _assign(blocks, views, Centres(centres, dtype), present, by_view, sums), sums

    _, members = lloyd(centres, assign, _move, max_steps, _inertia, _SAMPLE_TOLERANCE)
    return Clustering(members[0], _inertia(members))


def means_and_sizes(points: np.ndarray, labels: np.ndarray, n_clusters: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the clusters' means and sizes."""
    sums = ClusterSums.zeros(n_clusters, [points.shape[1]])
    sums.add(0, points, labels, np.ones(len(points)))
    return sums.means()[0], sums.sizes[0]


def refine(
    engine: Engine,
    views: Views,
    scales: Scales,
    present: Rows,
    groups: Sequence[Sequence[int]],
    centres: list[np.ndarray],
    max_passes: int,
) -> tuple[Rows, ClusterSums]:
    """Run Lloyd's passes over all rows, with a separate clustering for each group of views.

    `present[i, v]` is 1 if row i has view v, and 0 otherwise. Returns the labels, of shape (rows, groups), and
    the sums of the clusters that they make.
    """

    def assign(centres: list[np.ndarray]) -> tuple[Rows, ClusterSums]:
        prepared = [Centres([centres[v] for v in g], views.dtype, scales=[scales[v] for v in g]) for g in groups]
        return engine.run(assigning(len(centres[0]), views.widths, len(groups)), (views, present), (groups, prepared))

    return lloyd(centres, assign, _move, max_passes, _inertia, _PASS_TOLERANCE)[1]


def _assign(
    blocks: Sequence[Block],
    views: Sequence[int],
    centres: Centres,
    present: np.ndarray,
    weights: np.ndarray,
    sums: ClusterSums,
) -> np.ndarray:
    """`present` counts in the search, and `weights` in the sums. Both are (views, rows)."""
    labels, gaps = np.empty(len(blocks[0]), np.int32), np.empty_like(weights[0])
    for tile in centres.tiles(blocks):
        centres.search(blocks, present, np.arange(tile.start, tile.stop), labels, gaps)
        parts = [block[tile] for block in blocks]
        for index, (view, part) in enumerate(zip(views, parts, strict=True)):
            residuals = centres.squared_residuals(index, part, labels[tile])
            sums.losses[view] += weights[index, tile].astype(float) @ residuals
            sums.add(view, part, labels[tile], weights[index, tile])
    return labels


def assigning(n_clusters: int, widths: Sequence[int], n_groups: int) -> Pass:
    labels = spec(n_groups, dtype=np.int32)
    # The previous pass's labels last until this one has ended.
    reads = spec(len(widths)), labels
    return Pass(_assign_groups, reads=reads, writes=(labels,), sums=ClusterSums.spec(n_clusters, widths))


def _assign_groups(
    X: Sequence[Block],
    present: np.ndarray,
    groups: Sequence[Sequence[int]],
    centres: Sequence[Centres],
    sums: ClusterSums,
) -> np.ndarray:
    found = []
    for group, own in zip(groups, centres, strict=True):
        weights = present.T.take(group, axis=0)
        found.append(_assign([X[view] for view in group], group, own, weights, weights, sums))
    return np.stack(found, axis=1)


def _inertia(members: tuple[object, ClusterSums]) -> float:
    return members[1].losses.sum()


def _move(centres: list[np.ndarray], members: tuple[object, ClusterSums]) -> list[np.ndarray]:
    """Move each centre to its cluster's mean. An empty cluster's stays."""
    _, sums = members
    means = sums.means()
    for old, new, totals in zip(centres, means, sums.totals, strict=True):
        new[totals == 0] = old[totals == 0]
    return means


def _run(
    blocks: Sequence[Block],
    points: np.ndarray,
    n_clusters: int,
    weights: np.ndarray,
    max_steps: int,
    random: np.random.Generator,
) -> Clustering:
    seeds = spread_seeds(points, weights, random.random((n_clusters, 2 + int(math.log(n_clusters)))), _TIE)
    return settle(blocks, [to_dense(take(block, seeds)) for block in blocks], weights, max_steps)


def _sketch(blocks: Sequence[Block], random: np.random.Generator) -> np.ndarray:
    """Return the rows as columns, projected at random if they are long. That keeps distances well enough to seed."""
    if sum(block.shape[1] for block in blocks) <= _SKETCH_WIDTH:
        points = np.hstack([to_dense(block) for block in blocks])
    else:
        points = np.zeros((len(blocks[0]), _SKETCH_WIDTH), blocks[0].dtype)
        for block in blocks:
            points += project(block, random.standard_normal((block.shape[1], _SKETCH_WIDTH), np.float32))
    return to_columns(to_dense(normalize(points)[0]))
