"""Products of a graph's rows with an embedding."""

import numpy as np

from dmvf.kernels.blocks import CACHE_LINE
from dmvf.kernels.jit import kernel
from dmvf.kernels.simd.vectors import prefetch

_EDGES_AHEAD = 24
_CACHED_BYTES = 1 << 20


@kernel
def sum_neighbours(
    out: np.ndarray, weights: np.ndarray, indices: np.ndarray, indptr: np.ndarray, values: np.ndarray
) -> None:
    """out = graph rows · values, for values of any width."""
    width, last = out.shape[1], len(indices) - 1
    is_far = values.size * values.itemsize > _CACHED_BYTES
    for row in range(len(out)):
        for j in range(width):
            out[row, j] = 0
        for edge in range(indptr[row], indptr[row + 1]):
            if is_far:  # Neighbours lie anywhere, so each would otherwise be waited for.
                ahead = indices[np.uint64(min(edge + _EDGES_AHEAD, last))]
                for j in range(0, width, CACHE_LINE // values.itemsize):
                    prefetch(values, ahead, j, 1)
                prefetch(values, ahead, width - 1, 1)
            weight, neighbour = weights[edge], np.uint32(indices[edge])
            for j in range(width):
                out[row, j] += weight * values[neighbour, j]


@kernel
def sum_by_target(
    sources: np.ndarray, targets: np.ndarray, weights: np.ndarray, values: np.ndarray, out: np.ndarray
) -> None:
    """out[targets[e]] += weights[e] · values[sources[e]] for each edge e."""
    for edge in range(len(sources)):
        source, target, weight = np.uint32(sources[edge]), np.uint32(targets[edge]), weights[edge]
        for j in range(out.shape[1]):
            out[target, j] += weight * values[source, j]


@kernel
def laplacian_trace(values: np.ndarray, degrees: np.ndarray, neighbour_sums: np.ndarray) -> float:
    """These rows' share of tr(WᵀLW), in float64."""
    total = 0.0
    for row in range(len(values)):
        degree = np.float64(degrees[row])
        for j in range(values.shape[1]):
            total += values[row, j] * (degree * values[row, j] - neighbour_sums[row, j])
    return total
