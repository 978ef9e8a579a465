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


@kernel
def sum_distances(
    products: np.ndarray,
    biases: np.ndarray,
    weights: np.ndarray,
    labels: np.ndarray,
    residuals: np.ndarray,
    out: np.ndarray,
) -> None:
    """out[i, c] = Σ_v weights[i, v]·‖x_vi − μ_vc‖, given the squared distances `residuals[v, i]` at `labels[i]`."""
    n_views, n_clusters = biases.shape
    for row in range(len(labels)):
        out[row] = 0
        for view in range(n_views):
            weight, residual = weights[row, view], residuals[view, row]
            own_bias, own_product = biases[view, labels[row]], products[view, row, labels[row]]
            for c in range(n_clusters):
                further = (biases[view, c] - own_bias) + (np.float64(products[view, row, c]) - own_product)
                out[row, c] += weight * np.sqrt(max(residual + further, 0.0))


def squared_residuals(
    block: Block, centres: np.ndarray, scales: np.ndarray | None, norms: np.ndarray, labels: np.ndarray
) -> np.ndarray:
    """Return ‖(x − μ)·scales‖² for each row and the centre of its label. `norms` are ‖μ·scales‖²."""
    out = np.empty(len(block))
    if isinstance(block, Csr):
        _sparse_residuals(block.data, block.indices, block.indptr, centres, scales, norms, labels, out)
    else:
        _dense_residuals(block, centres, scales, labels, out)
    return out


def add_to_clusters(sums: np.ndarray, block: Block, labels: np.ndarray, weights: np.ndarray) -> None:
    """sums[labels[i]] += weights[i] · block[i]"""
    if isinstance(block, Csr):
        _add_sparse(sums, block.data, block.indices, block.indptr, labels, weights)
    else:
        _add_dense(sums, block, labels, weights)


@kernel
def _dense_residuals(
    block: np.ndarray, centres: np.ndarray, scales: np.ndarray | None, labels: np.ndarray, out: np.ndarray
) -> None:
    for row in range(len(block)):
        label = np.uint32(labels[row])
        total = block.dtype.type(0)
        for j in range(block.shape[1]):
            difference = block[row, j] - centres[label, j]
            if scales is not None:
                difference *= scales[j]
            total += difference * difference
        out[row] = total


@kernel
def _sparse_residuals(
    data: np.ndarray,
    indices: np.ndarray,
    indptr: np.ndarray,
    centres: np.ndarray,
    scales: np.ndarray | None,
    norms: np.ndarray,
    labels: np.ndarray,
    out: np.ndarray,
) -> None:
    for row in range(len(out)):
        centre, norm = centres[labels[row]], norms[labels[row]]
        stored, covered = 0.0, 0.0
        for entry in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            column = np.uint32(indices[entry])
            value, scale = np.float64(centre[column]), 1.0 if scales is None else np.float64(scales[column])
            stored += ((data[entry] - value) * scale) ** 2
            covered += (value * scale) ** 2
        elsewhere = norm - covered
        if stored + elsewhere < 1e-6 * norm:
            # The subtraction cancelled, and a row this close to its centre gets a huge weight: be exact.
            elsewhere, cursor = 0.0, indptr[row]
            for j in range(len(centre)):
                if cursor < indptr[row + 1] and indices[cursor] == j:
                    cursor += 1
                else:
                    elsewhere += (np.float64(centre[j]) * (1.0 if scales is None else scales[j])) ** 2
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
    """Add each row's weight to its cluster's total, and 1 to its size unless that weight is 0."""
    for row in range(len(labels)):
        totals[labels[row]] += weights[row]
        sizes[labels[row]] += weights[row] > 0


@kernel
def spread_seeds(points: np.ndarray, weights: np.ndarray, draws: np.ndarray, tie: float) -> np.ndarray:
    """Greedy k-means++: of a few rows drawn by squared distance, keep the one that lowers the inertia most.

    `points` is (dimensions, rows), and `draws` holds uniform numbers of shape (clusters, trials).
    """
    n_rows = len(weights)
    seeds = np.empty(len(draws), np.int64)
    closest, best, trial = np.full(n_rows, np.inf), np.empty(n_rows), np.empty(n_rows)
    cumulative = np.cumsum(weights)
    for seed in range(len(draws)):
        lowest = np.inf
        for draw in draws[seed, : draws.shape[1] if seed else 1]:
            drawn = min(np.searchsorted(cumulative, draw * cumulative[-1], side="right"), n_rows - 1)
            trial[:] = 0
            for j in range(len(points)):
                value = points[j, drawn]
                for row in range(n_rows):
                    trial[row] += (points[j, row] - value) ** 2
            inertia = 0.0
            for row in range(n_rows):
                trial[row] = min(trial[row], closest[row])
                inertia += weights[row] * trial[row]
            if inertia < lowest * (1 - tie):
                seeds[seed], lowest, best, trial = drawn, inertia, trial, best
        closest, best = best, closest
        cumulative = np.cumsum(weights * closest if lowest > 0 else weights)
    return seeds


@kernel
def own_and_rival(distances: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's distance to its own cluster, and the least to another."""
    own, rival = np.empty(len(labels)), np.empty(len(labels))
    for row in range(len(labels)):
        least = np.inf
        for c in range(distances.shape[1]):
            least = distances[row, c] if c != labels[row] and distances[row, c] < least else least
        own[row], rival[row] = distances[row, labels[row]], least
    return own, rival
