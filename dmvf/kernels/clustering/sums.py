"""Distances to given centres, and per-cluster sums, for one block."""

from typing import NamedTuple

import numpy as np

from dmvf.kernels.blocks import CACHE_LINE, Block, Csr
from dmvf.kernels.jit import inlined, kernel
from dmvf.kernels.simd.vectors import prefetch

# Dense rows are weighed and added in runs of this size, which stay in the nearest cache.
_RUN_BYTES = 8192


class ViewCentres(NamedTuple):
    """One view's centres. Distances are those between scaled rows and scaled centres, though neither is scaled."""

    values: np.ndarray  # (clusters, features)
    scales: np.ndarray  # (features,)
    norms: np.ndarray  # (clusters,): ‖μ·scales‖²


class ViewSums(NamedTuple):
    """For each cluster of one view: the weighted sum of its rows, their total weight, and how many have any."""

    sums: np.ndarray
    totals: np.ndarray
    sizes: np.ndarray


def squared_residuals(block: Block, centres: ViewCentres, labels: np.ndarray, out: np.ndarray) -> None:
    """out = ‖(x − μ)·scales‖² for each row and the centre of its label."""
    if isinstance(block, Csr):
        _sparse_residuals(block.data, block.indices, block.indptr, *centres, labels, out)
    else:
        _dense_residuals(block, centres.values, centres.scales, labels, out)


def add_to_clusters(sums: ViewSums, block: Block, labels: np.ndarray, weights: np.ndarray) -> None:
    if isinstance(block, Csr):
        _add_sparse(*sums, block.data, block.indices, block.indptr, labels, weights)
    else:
        _add_dense(*sums, block, labels, weights)


def add_by_sample_weight(
    sums: ViewSums,
    block: Block,
    labels: np.ndarray,
    centres: ViewCentres,
    measured_at: np.ndarray,
    eps: float,
    sample_weights: np.ndarray,
    residuals: np.ndarray,
) -> float:
    """Add rows with the weight 0.5/sqrt(e² + eps), for their residual e at the centres `measured_at`.

    That weight replaces `sample_weights`, unless it is 0, and e² goes to `residuals`. Returns the sum of the roots.
    """
    if not isinstance(block, Csr):
        return _add_dense_by_sample_weight(
            *sums, block, labels, *centres[:2], measured_at, eps, sample_weights, residuals
        )
    squared_residuals(block, centres, measured_at, residuals)
    loss = _weigh(residuals, eps, sample_weights)
    add_to_clusters(sums, block, labels, sample_weights)
    return loss


@kernel
def squared_norms(centres: np.ndarray, scales: np.ndarray) -> np.ndarray:
    norms = np.empty(len(centres))
    for c in range(len(centres)):
        total = 0.0
        for j in range(len(scales)):
            total += (np.float64(centres[c, j]) * scales[j]) ** 2
        norms[c] = total
    return norms


@kernel
def _dense_residuals(
    block: np.ndarray, centres: np.ndarray, scales: np.ndarray, labels: np.ndarray, out: np.ndarray
) -> None:
    for row in range(len(block)):
        label, total = np.uint32(labels[row]), block.dtype.type(0)
        for j in range(block.shape[1]):
            difference = (block[row, j] - centres[label, j]) * scales[j]
            total += difference * difference
        out[row] = total


@kernel
def _sparse_residuals(
    data: np.ndarray,
    indices: np.ndarray,
    indptr: np.ndarray,
    centres: np.ndarray,
    scales: np.ndarray,
    norms: np.ndarray,
    labels: np.ndarray,
    out: np.ndarray,
) -> None:
    for row in range(len(out)):
        centre, norm = centres[labels[row]], norms[labels[row]]
        stored, covered = 0.0, 0.0
        for entry in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            column = np.uint32(indices[entry])
            value, scale = np.float64(centre[column]), np.float64(scales[column])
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
                    elsewhere += (np.float64(centre[j]) * scales[j]) ** 2
        out[row] = stored + elsewhere


@kernel
def _weigh(residuals: np.ndarray, eps: float, sample_weights: np.ndarray) -> float:
    kind, loss = sample_weights.dtype.type, 0.0
    for row in range(len(sample_weights)):
        length, is_present = np.sqrt(residuals[row] + kind(eps)), sample_weights[row] > 0
        sample_weights[row] = kind(0.5) / length if is_present else kind(0)
        loss += length if is_present else kind(0)
    return loss


@inlined
def _count(totals: np.ndarray, sizes: np.ndarray, label: int, weight: float) -> None:
    totals[label] += weight
    sizes[label] += weight > 0


@kernel
def _add_dense(
    sums: np.ndarray, totals: np.ndarray, sizes: np.ndarray, block: np.ndarray, labels: np.ndarray, weights: np.ndarray
) -> None:
    width = block.shape[1]
    ahead = _RUN_BYTES // (width * block.itemsize) + 1
    for row in range(len(block)):
        label, weight = np.uint32(labels[row]), np.float64(weights[row])
        for j in range(0, width, CACHE_LINE // block.itemsize):
            prefetch(block, row + ahead, j, 1)
        for j in range(width):
            sums[label, j] += weight * block[row, j]
        _count(totals, sizes, label, weight)


@kernel
def _add_sparse(
    sums: np.ndarray,
    totals: np.ndarray,
    sizes: np.ndarray,
    data: np.ndarray,
    indices: np.ndarray,
    indptr: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
) -> None:
    for row in range(len(labels)):
        label, weight = np.uint32(labels[row]), np.float64(weights[row])
        for entry in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            sums[label, np.uint32(indices[entry])] += weight * data[entry]
        _count(totals, sizes, label, weight)


@kernel
def _add_dense_by_sample_weight(
    sums: np.ndarray,
    totals: np.ndarray,
    sizes: np.ndarray,
    block: np.ndarray,
    labels: np.ndarray,
    centres: np.ndarray,
    scales: np.ndarray,
    measured_at: np.ndarray,
    eps: float,
    sample_weights: np.ndarray,
    residuals: np.ndarray,
) -> float:
    loss, step = 0.0, _RUN_BYTES // (block.shape[1] * block.itemsize) + 1
    for start in range(0, len(block), step):
        run = slice(start, start + step)
        _dense_residuals(block[run], centres, scales, measured_at[run], residuals[run])
        loss += _weigh(residuals[run], eps, sample_weights[run])
        _add_dense(sums, totals, sizes, block[run], labels[run], sample_weights[run])
    return loss
