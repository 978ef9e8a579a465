"""Squared distances to centres, as one matrix product.

With m in the middle of the data, ‖x − μ‖² = ‖x − m‖² + (x − m)·direction + bias. The first term is the same for
every centre; the rest is the centre's "score". A row that is packed as [w·(x − m), w], view after view, gives its
weighted scores in one product with the stacked [directions; biases].
"""

import numpy as np

from dmvf.kernels.blocks import Csr
from dmvf.kernels.clustering.points import centre_and_scale
from dmvf.kernels.jit import kernel


@kernel
def directions(centres: np.ndarray, middle: np.ndarray, scales: np.ndarray, centred: bool) -> np.ndarray:
    """Return [direction, bias] for each centre. For rows that will not be `centred`, it takes in −m·direction."""
    width = centres.shape[1]
    out = np.empty((len(centres), width + 1), centres.dtype)
    for c in range(len(centres)):
        bias, shift = 0.0, 0.0
        for j in range(width):
            step = (np.float64(centres[c, j]) - middle[j]) * scales[j]
            direction = centres.dtype.type(-2 * step * scales[j])
            out[c, j] = direction
            bias += step * step
            shift += np.float64(middle[j]) * direction
        out[c, width] = bias if centred else bias - shift
    return out


def pack_dense(block: np.ndarray, rows: np.ndarray, weights: np.ndarray, middle: np.ndarray) -> np.ndarray:
    """Return [w·(x − m), w] for the chosen rows."""
    packed = np.empty((len(rows), block.shape[1] + 1), block.dtype)
    centre_and_scale(block, rows, middle, weights, packed)
    packed[:, -1] = weights[rows]
    return packed


def pack_sparse(block: Csr, rows: np.ndarray, weights: np.ndarray) -> Csr:
    """Return [w·x, w] for the chosen rows."""
    data, indices, indptr = _pack_sparse(block.data, block.indices, block.indptr, block.n_columns, rows, weights)
    return Csr(data, indices, indptr, block.n_columns + 1)


@kernel
def _pack_sparse(
    data: np.ndarray, indices: np.ndarray, indptr: np.ndarray, width: int, rows: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    offsets = np.empty(len(rows) + 1, np.int64)
    offsets[0] = 0
    for i, row in enumerate(rows):
        offsets[i + 1] = offsets[i] + indptr[row + 1] - indptr[row] + 1
    values, columns = np.empty(offsets[-1], data.dtype), np.empty(offsets[-1], np.int32)
    for i, row in enumerate(rows):
        weight, source, target = weights[row], np.uint64(indptr[row]), np.uint64(offsets[i])
        for entry in range(np.uint64(indptr[row + 1] - indptr[row])):
            values[target + entry], columns[target + entry] = weight * data[source + entry], indices[source + entry]
        values[offsets[i + 1] - 1], columns[offsets[i + 1] - 1] = weight, width
    return values, columns, offsets


@kernel
def add_distances(
    scores: np.ndarray, labels: np.ndarray, residuals: np.ndarray, weights: np.ndarray, out: np.ndarray
) -> None:
    """out[i, c] += weights[i]·‖x_i − μ_c‖, given one view's scores and the squared distances at `labels`."""
    zero = out.dtype.type(0)
    for row in range(len(labels)):
        weight, residual, own = weights[row], residuals[row], scores[row, np.uint32(labels[row])]
        for c in range(out.shape[1]):
            further = scores[row, c] - own
            out[row, c] += weight * np.sqrt(residual + (further if further > zero else zero))
