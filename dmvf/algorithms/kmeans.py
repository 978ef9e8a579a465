"""k-means on several views joined side by side: restarts on a sample, then Lloyd's passes over all rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from dmvf.algorithms.centres import Centres, ClusterSums
from dmvf.engine.engine import Engine, Rows
from dmvf.engine.views import Views
from dmvf.kernels.blocks import Block, take, to_dense

_SAMPLE_STEPS = 50
MAX_PASSES = 5
_SAMPLE_TOLERANCE, _PASS_TOLERANCE = 1e-4, 1e-3
# Restarts that differ only by rounding count as equal, so that dense and sparse input choose the same one.
_TIE = 1e-6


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
) -> Clustering:
    """Return the best of several runs from k-means++, on rows in memory."""
    weights = np.ones(len(blocks[0])) if weights is None else weights
    jobs = [partial(_run, blocks, n_clusters, weights, child) for child in random.spawn(n_restarts)]
    best = None
    # A few at a time, since each result holds its centres.
    for first in range(0, n_restarts, engine.plan.n_threads):
        for result in engine.run_here(jobs[first : first + engine.plan.n_threads]):
            if best is None or result.inertia < best.inertia * (1 - _TIE):
                best = result
    assert best is not None
    return best


def refine(
    engine: Engine, views: Views, groups: Sequence[Sequence[int]], centres: list[np.ndarray], max_passes: int
) -> tuple[Rows, ClusterSums]:
    """Run Lloyd's passes over all rows, with a separate clustering for each group of views.

    Returns the labels, of shape (rows, groups), and the sums of the clusters that they make.
    """
    inertia = math.inf
    for _ in range(max_passes):
        prepared = [Centres([centres[view] for view in group], views.dtype) for group in groups]
        labels = engine.new_rows((len(groups),), np.int32)
        zero = partial(ClusterSums.zeros, len(centres[0]), views.widths)
        sums = engine.map_reduce(partial(_assign_block, views, groups, prepared, labels), zero)
        if sums.losses.sum() >= inertia * (1 - _PASS_TOLERANCE):
            break
        centres, inertia = _move(centres, sums), sums.losses.sum()
    return labels, sums


def _assign(
    blocks: Sequence[Block], views: Sequence[int], centres: Centres, weights: np.ndarray, sums: ClusterSums
) -> np.ndarray:
    labels = np.empty(len(weights), np.int32)
    for tile in centres.tiles(blocks):
        parts = [block[tile] for block in blocks]
        labels[tile] = centres.nearest(parts)
        for index, (view, part) in enumerate(zip(views, parts, strict=True)):
            sums.losses[view] += weights[tile] @ centres.squared_residuals(index, part, labels[tile])
            sums.add(view, part, labels[tile], weights[tile])
    return labels


def _assign_block(
    views: Views,
    groups: Sequence[Sequence[int]],
    centres: Sequence[Centres],
    labels: Rows,
    rows: slice,
    sums: ClusterSums,
) -> None:
    blocks, weights = views.read(rows), np.ones(rows.stop - rows.start)
    found = [
        _assign([blocks[v] for v in group], group, c, weights, sums) for group, c in zip(groups, centres, strict=True)
    ]
    labels[rows] = np.stack(found, axis=1)


def _move(centres: Sequence[np.ndarray], sums: ClusterSums) -> list[np.ndarray]:
    """Move each centre to its cluster's mean. An empty cluster's stays."""
    means = sums.means()
    for old, new, totals in zip(centres, means, sums.totals, strict=True):
        new[totals == 0] = old[totals == 0]
    return means


def _run(blocks: Sequence[Block], n_clusters: int, weights: np.ndarray, random: np.random.Generator) -> Clustering:
    centres, inertia = _dense_rows(blocks, _spread_seeds(blocks, n_clusters, weights, random)), math.inf
    for _ in range(_SAMPLE_STEPS):
        sums = ClusterSums.zeros(n_clusters, [block.shape[1] for block in blocks])
        labels = _assign(blocks, range(len(blocks)), Centres(centres, blocks[0].dtype), weights, sums)
        centres, previous, inertia = _move(centres, sums), inertia, sums.losses.sum()
        if inertia >= previous * (1 - _SAMPLE_TOLERANCE):
            break
    return Clustering(centres, labels, inertia)


def _spread_seeds(
    blocks: Sequence[Block], n_clusters: int, weights: np.ndarray, random: np.random.Generator
) -> np.ndarray:
    """Greedy k-means++: of a few rows drawn by squared distance, keep the one that lowers the inertia most."""
    n_trials = 2 + int(math.log(n_clusters))
    seeds: list[int] = []
    closest, odds = np.full(len(weights), np.inf), weights
    for _ in range(n_clusters):
        cumulative = np.cumsum(odds if odds.any() else weights)
        trials = np.searchsorted(cumulative, random.random(n_trials if seeds else 1) * cumulative[-1], "right")
        distances = Centres(_dense_rows(blocks, trials), blocks[0].dtype).squared_distances(blocks).sum(axis=0)
        distances = np.minimum(distances, closest[:, None])
        inertias = weights @ distances
        best = np.argmax(inertias <= inertias.min() * (1 + _TIE))
        seeds.append(trials[best])
        closest = distances[:, best]
        odds = weights * closest
    return np.array(seeds)


def _dense_rows(blocks: Sequence[Block], rows: np.ndarray) -> list[np.ndarray]:
    return [to_dense(take(block, rows)) for block in blocks]
