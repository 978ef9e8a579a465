"""Nearest centres, distances to them and per-cluster sums, for one block."""

import numpy as np

from dmvf.kernels.blocks import Block, Csr
from dmvf.kernels.jit import kernel


@kernel
def cheapest(products: np.ndarray, biases: np.ndarray, weights: np.ndarray, labels: np.ndarray) -> None:
    """labels[i] = argmin_c Σ_v weights[i, v]·(biases[v, c] + products[v, i, c]); ties go to the lowest c."""
    n_views, n_clusters = biases.shape
    costs = np.empty(n_clusters)
    for row in range(len(labels)):
        weight = weights[row, 0]
        for c in range(n_clusters):
            costs[c] = weight * (biases[0, c] + products[0, row, c])
        for view in range(1, n_views):
            weight = weights[row, view]
            for c in range(n_clusters):
                costs[c] += weight * (biases[view, c] + products[view, row, c])
        best, lowest = 0, costs[0]
        for c in range(1, n_clusters):
            best = c if costs[c] < lowest else best
            lowest = costs[c] if costs[c] < lowest else lowest
        labels[row] = best


def squared_residuals(block: Block, centres: np.ndarray, norms: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return each row's squared distance to the centre of its label. `norms` are the centres' squared norms."""
    out = np.empty(len(block))
    if isinstance(block, Csr):
        _sparse_residuals(block.data, block.indices, block.indptr, centres, norms, labels, out)
    else:
        _dense_residuals(block, centres, labels, out)
    return out


def add_to_clusters(sums: np.ndarray, block: Block, labels: np.ndarray, weights: np.ndarray) -> None:
    """sums[labels[i]] += weights[i] · block[i]"""
    if isinstance(block, Csr):
        _add_sparse(sums, block.data, block.indices, block.indptr, labels, weights)
    else:
        _add_dense(sums, block, labels, weights)


@kernel
def _dense_residuals(block: np.ndarray, centres: np.ndarray, labels: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(block)):
        label = np.uint32(labels[row])
        total = block.dtype.type(0)
        for j in range(block.shape[1]):
            difference = block[row, j] - centres[label, j]
            total += difference * difference
        out[row] = total


@kernel
def _sparse_residuals(
    data: np.ndarray,
    indices: np.ndarray,
    indptr: np.ndarray,
    centres: np.ndarray,
    norms: np.ndarray,
    labels: np.ndarray,
    out: np.ndarray,
) -> None:
    for row in range(len(out)):
        centre, norm = centres[labels[row]], norms[labels[row]]
        stored, covered = 0.0, 0.0
        for entry in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            value = np.float64(centre[np.uint32(indices[entry])])
            stored += (data[entry] - value) ** 2
            covered += value * value
        elsewhere = norm - covered
        if stored + elsewhere < 1e-6 * norm:
            # The subtraction cancelled, and a row this close to its centre gets a huge weight: be exact.
            elsewhere, cursor = 0.0, indptr[row]
            for j in range(len(centre)):
                if cursor < indptr[row + 1] and indices[cursor] == j:
                    cursor += 1
                else:
                    elsewhere += np.float64(centre[j]) ** 2
        out[row] = stored + elsewhere


@kernel
def _add_dense(sums: np.ndarray, block: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> None:
    for row in range(len(block)):
        label, weight = np.uint32(labels[row]), weights[row]
        for j in range(block.shape[1]):
            sums[label, j] += weight * block[row, j]


@kernel
def _add_sparse(
    sums: np.ndarray,
    data: np.ndarray,
    indices: np.ndarray,
    indptr: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
) -> None:
    for row in range(len(labels)):
        total, weight = sums[labels[row]], weights[row]
        for entry in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            total[np.uint32(indices[entry])] += weight * data[entry]


@kernel
def count(totals: np.ndarray, sizes: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> None:
    """Add each row's weight to its cluster's total, and 1 to its size."""
    for row in range(len(labels)):
        totals[labels[row]] += weights[row]
        sizes[labels[row]] += 1
