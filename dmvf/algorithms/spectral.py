"""Spectral embedding of a sample of points: their neighbour graph, and its leading eigenvectors."""

import math
from collections.abc import Iterator

import numpy as np
import scipy.sparse

from dmvf.algorithms.pca import orthonormalize, project, squared_lengths, unit_rows
from dmvf.kernels.blocks import Csr, slices
from dmvf.storage.matrices import from_scipy

_TILE_VALUES = 1 << 17
_FILTER_ROUNDS, _MAX_DEGREE = 4, 24
# One round of filtering may favour a vector by this much before float32 loses the others.
_MAX_GAIN = 1e3


def nearest_points(points: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each point's `count` nearest other points, the furthest last, and their squared distances."""
    neighbors, distances = np.empty((len(points), count), np.int32), np.empty((len(points), count), points.dtype)
    for tile, squares in _squared_distances(points):
        neighbors[tile] = np.argpartition(squares, count - 1)[:, :count]
        distances[tile] = np.take_along_axis(squares, neighbors[tile], 1)
    return neighbors, np.maximum(distances, 0)


def squared_reach(points: np.ndarray, count: int) -> np.ndarray:
    """Return the squared distance within which each point has `count` others."""
    reach = np.empty(len(points))
    for tile, squares in _squared_distances(points):
        squares.partition(count - 1)
        reach[tile] = squares[:, count - 1]
    return np.maximum(reach, 0)


def spectral_embedding(points: np.ndarray, n_neighbors: int, rank: int, random: np.random.Generator) -> np.ndarray:
    """Return the leading eigenvectors of the normalised neighbour graph, with rows of unit length."""
    neighbors, distances = nearest_points(points.astype(np.float32), n_neighbors)
    # Each point has its own scale, so that dense and loose clusters hold together alike.
    distances -= distances.min(axis=1, keepdims=True)
    weights = np.exp(-2 * distances / (distances[:, -1:] + 1e-6))
    weights /= weights.sum(axis=1, keepdims=True)
    edges = weights.ravel(), neighbors.ravel(), np.arange(len(points) + 1) * n_neighbors
    # Two transposes sort the columns in linear time.
    reverse = scipy.sparse.csr_array(edges, shape=(len(points),) * 2).T.tocsr()
    graph = reverse + reverse.T.tocsr()
    roots = np.sqrt(graph.sum(axis=1))
    graph.data /= np.repeat(roots, np.diff(graph.indptr)) * roots[graph.indices]
    return unit_rows(_leading_eigenvectors(from_scipy(graph), rank, random))


def _squared_distances(points: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
    """Yield a few points' distances to all the others at a time."""
    lengths, ones = squared_lengths(points).astype(points.dtype), np.ones(len(points), points.dtype)
    left, right = np.column_stack([-2 * points, ones, lengths]), np.vstack([points.T, lengths, ones])
    for tile in slices(len(points), max(_TILE_VALUES // len(points), 32)):
        squares = left[tile] @ right
        np.fill_diagonal(squares[:, tile], np.inf)
        yield tile, squares


def _leading_eigenvectors(graph: Csr, rank: int, random: np.random.Generator) -> np.ndarray:
    """Chebyshev-filtered subspace iteration, for eigenvalues in [−1, 1].

    A graph in pieces has the eigenvalue 1 many times, and Lanczos' method would find only some of the copies.
    """
    basis = random.standard_normal((len(graph), min(rank + max(rank // 4, 6), len(graph))), np.float32)
    cut = 0.0
    for _ in range(_FILTER_ROUNDS):
        # The polynomial is small from −1 up to `cut`, the least eigenvalue that the basis holds.
        middle, half = (cut - 1) / 2, (cut + 1) / 2
        degree = min(int(math.acosh(_MAX_GAIN) / math.acosh((1 - middle) / half)), _MAX_DEGREE)
        before, basis = basis, (project(graph, basis) - middle * basis) / half
        for _ in range(degree - 1):
            before, basis = basis, (project(graph, basis) - middle * basis) * (2 / half) - before
        basis = orthonormalize(basis)
        values, turn = np.linalg.eigh(basis.T @ project(graph, basis))
        basis, cut = basis @ turn, float(np.clip(values[0], -0.5, 0.999))
    return basis[:, : -rank - 1 : -1]
