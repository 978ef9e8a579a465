"""Exact nearest neighbours by Euclidean distance, among points that fit in memory."""

from functools import partial

import numpy as np

from dmvf.engine.threads import run_here
from dmvf.kernels.algebra.lengths import squared_lengths
from dmvf.kernels.blocks import slices
from dmvf.kernels.search.selection import select_largest
from dmvf.search.scores import Candidates, Queries, all_scores

_TILE_ROWS = 192


def nearest_points(points: np.ndarray, k: int, n_threads: int = 1) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of each point's `k` nearest other points, rising, and their squared distances."""
    points = points.astype(np.float32, copy=False)
    squares, ones = squared_lengths(points).astype(np.float32), np.ones(len(points), np.float32)
    # The product of these is −‖x − y‖², so the nearest points have the highest scores.
    queries = np.column_stack([2 * points, -ones, -squares])
    candidates = Candidates(np.vstack([points.T, squares, ones]).T)
    indices, scores = np.empty((len(points), k), np.int32), np.empty((len(points), k), np.float32)

    def search(tiles: list[slice]) -> None:
        room = np.empty((_TILE_ROWS, len(points)), np.float32)
        for tile in tiles:
            products = all_scores(Queries(queries[tile]), candidates, room[: tile.stop - tile.start])
            np.fill_diagonal(products[:, tile], -np.inf)
            scores[tile], indices[tile] = select_largest(products, k)

    tiles = slices(len(points), _TILE_ROWS)
    run_here([partial(search, tiles[thread::n_threads]) for thread in range(n_threads)], n_threads)
    # A negative square is a rounded zero.
    return indices, np.maximum(np.negative(scores, out=scores), 0, out=scores)
