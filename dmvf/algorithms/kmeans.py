"""k-means on several views joined side by side: restarts on a sample, then Lloyd's passes over all rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from dmvf.algorithms.centres import Centres, ClusterSums, Scales
from dmvf.algorithms.pca import project
from dmvf.engine.engine import Engine, Rows
from dmvf.engine.views import Views
from dmvf.kernels.blocks import Block, take, to_dense
from dmvf.kernels.clustering import spread_seeds

_SAMPLE_STEPS = 50
MAX_PASSES = 5
_SAMPLE_TOLERANCE, _PASS_TOLERANCE = 1e-4, 1e-3
# Restarts that differ only by rounding count as equal, so that dense and sparse input choose the same one.
_TIE = 1e-6
_SKETCH_WIDTH = 64


@dataclass(frozen=True)
class Clustering:
    centres: list[np.ndarray]
    labels: np.ndarray
    inertia: float


def kmeans(
    engine: Engine,
    blocks: Sequence[Block],
    n_clusters: int,
    n_restarts: int,
    random: np.random.Generator,
    weights: np.ndarray | None = None,
    max_steps: int = _SAMPLE_STEPS,
) -> Clustering:
    """Return the best of several runs from k-means++, on rows in memory."""
    weights = np.ones(len(blocks[0])) if weights is None else weights
    points = _sketch(blocks, random)
    jobs = [partial(_run, blocks, points, n_clusters, weights, max_steps, child) for child in random.spawn(n_restarts)]
    best = None
    # A few at a time, since each result holds its centres.
    for first in range(0, n_restarts, engine.plan.n_threads):
        for result in engine.run_here(jobs[first : first + engine.plan.n_threads]):
            if best is None or result.inertia < best.inertia * (1 - _TIE):
                best = result
    assert best is not None
    return best


def lloyd(blocks: Sequence[Block], centres: list[np.ndarray], weights: np.ndarray, max_steps: int) -> Clustering:
    """Move the centres to a local optimum, on rows in memory."""
    inertia, by_view = math.inf, np.tile(weights, (len(blocks), 1))
    for _ in range(max_steps):
        sums = ClusterSums.zeros(len(centres[0]), [block.shape[1] for block in blocks])
        labels = _assign(blocks, range(len(blocks)), Centres(centres, blocks[0].dtype), None, by_view, sums)
        centres, previous, inertia = _move(centres, sums), inertia, sums.losses.sum()
        if inertia >= previous * (1 - _SAMPLE_TOLERANCE):
            break
    return Clustering(centres, labels, inertia)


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
    inertia = math.inf
    for _ in range(max_passes):
        prepared = [Centres([centres[v] for v in g], views.dtype, scales=[scales[v] for v in g]) for g in groups]
        labels = engine.new_rows((len(groups),), np.int32)
        zero = partial(ClusterSums.zeros, len(centres[0]), views.widths)
        sums = engine.map_reduce(partial(_assign_block, views, present, groups, prepared, labels), zero)
        if sums.losses.sum() >= inertia * (1 - _PASS_TOLERANCE):
            break
        centres, inertia = _move(centres, sums), sums.losses.sum()
    return labels, sums


def _assign(
    blocks: Sequence[Block],
    views: Sequence[int],
    centres: Centres,
    present: np.ndarray | None,
    weights: np.ndarray,
    sums: ClusterSums,
) -> np.ndarray:
    """`present`, of shape (rows, views), counts in the search, and `weights`, (views, rows), in the sums."""
    labels = np.empty(len(blocks[0]), np.int32)
    for tile in centres.tiles(blocks):
        parts = [block[tile] for block in blocks]
        labels[tile] = centres.nearest(parts, None if present is None else present[tile])
        for index, (view, part) in enumerate(zip(views, parts, strict=True)):
            sums.losses[view] += weights[index, tile] @ centres.squared_residuals(index, part, labels[tile])
            sums.add(view, part, labels[tile], weights[index, tile])
    return labels


def _assign_block(
    views: Views,
    present: Rows,
    groups: Sequence[Sequence[int]],
    centres: Sequence[Centres],
    labels: Rows,
    rows: slice,
    sums: ClusterSums,
) -> None:
    blocks, has, found = views.read(rows), present[rows], []
    for group, own in zip(groups, centres, strict=True):
        weights = has.take(group, axis=1)
        found.append(_assign([blocks[view] for view in group], group, own, weights, weights.T.copy(), sums))
    labels[rows] = np.stack(found, axis=1)


def _move(centres: Sequence[np.ndarray], sums: ClusterSums) -> list[np.ndarray]:
    """Move each centre to its cluster's mean. An empty cluster's stays."""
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
    return lloyd(blocks, [to_dense(take(block, seeds)) for block in blocks], weights, max_steps)


def _sketch(blocks: Sequence[Block], random: np.random.Generator) -> np.ndarray:
    """Return the rows as columns, projected at random if they are long. That keeps distances well enough to seed."""
    if sum(block.shape[1] for block in blocks) <= _SKETCH_WIDTH:
        return np.ascontiguousarray(np.hstack([to_dense(block) for block in blocks]).T, float)
    points = np.zeros((len(blocks[0]), _SKETCH_WIDTH))
    for block in blocks:
        points += project(block, random.standard_normal((block.shape[1], _SKETCH_WIDTH), np.float32))
    return np.ascontiguousarray(points.T)
