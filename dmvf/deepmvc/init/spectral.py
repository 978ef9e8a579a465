"""Spectral embedding of a sample of points: their neighbour graph, and its leading eigenvectors."""

import math

import numpy as np
import scipy.sparse

from dmvf.deepmvc.init.pca import orthonormalize, project
from dmvf.kernels.algebra.lengths import unit_rows
from dmvf.kernels.algebra.products import add_product
from dmvf.kernels.blocks import Csr, padded_copy, padded_zeros
from dmvf.kernels.clustering.points import negate_and_add
from dmvf.search.points import nearest_points
from dmvf.storage.matrices import from_scipy

_FILTER_ROUNDS, _MAX_DEGREE = 4, 24
# One round of filtering may favour a vector by this much before float32 loses the others.
_MAX_GAIN = 1e3


def spectral_embedding(points: np.ndarray, n_neighbors: int, rank: int, random: np.random.Generator) -> np.ndarray:
    """Return the leading eigenvectors of the normalised neighbour graph, with rows of unit length."""
    neighbors, distances = nearest_points(points, n_neighbors)
    # Each point has its own scale, so that dense and loose clusters hold together alike.
    distances -= distances.min(axis=1, keepdims=True)
    distances *= -2 / (distances.max(axis=1, keepdims=True) + 1e-6)
    weights = np.exp(distances, out=distances)
    weights /= weights.sum(axis=1, keepdims=True)
    offsets = np.arange(0, weights.size + 1, n_neighbors, dtype=np.int32)
    directed = scipy.sparse.csr_array((weights.ravel(), neighbors.ravel(), offsets), shape=(len(points),) * 2)
    graph = directed + directed.T.tocsr()
    roots = np.sqrt(graph.sum(axis=1))
    graph.data /= np.repeat(roots, np.diff(graph.indptr))
    graph.data /= roots[graph.indices]
    return unit_rows(_leading_eigenvectors(from_scipy(graph), rank, random))


def _leading_eigenvectors(graph: Csr, rank: int, random: np.random.Generator) -> np.ndarray:
    """Chebyshev-filtered subspace iteration, for eigenvalues in [−1, 1].

    A graph in pieces has the eigenvalue 1 many times, and SciPy's `eigsh` finds only some of the copies.
    With many clusters, it and `lobpcg` are also much slower.
    """
    basis = random.standard_normal((len(graph), min(rank + max(rank // 4, 6), len(graph))), np.float32)
    cut = 0.0
    for _ in range(_FILTER_ROUNDS):
        # The polynomial is small from −1 up to `cut`, the least eigenvalue that the basis holds.
        middle, half = (cut - 1) / 2, (cut + 1) / 2
        degree = min(int(math.acosh(_MAX_GAIN) / math.acosh((1 - middle) / half)), _MAX_DEGREE)
        now = padded_copy(basis, np.float32)
        before = padded_zeros(len(now), now.shape[1], np.float32)
        for factor in [1 / half] + [2 / half] * (degree - 1):
            # T_(k+1) = factor·(graph − middle)·T_k − T_(k−1), in the place of T_(k−1).
            negate_and_add(before, np.float32(-factor * middle), now)
            add_product(before, graph, now, factor)
            before, now = now, before
        basis = orthonormalize(now[:, : basis.shape[1]])
        values, turn = np.linalg.eigh(basis.T @ project(graph, basis))
        basis, cut = basis @ turn, float(np.clip(values[0], -0.5, 0.999))
    return basis[:, : -rank - 1 : -1]
