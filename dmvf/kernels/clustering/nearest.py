"""The search for each row's nearest centre, around one matrix product.

With m in the middle of the data, ‖x − μ‖² = ‖x − m‖² + (x − m)·direction + bias. The first term is the same for
every centre; the rest is the centre's "score". A row that is packed as [w·(x − m), w], view after view, gives its
weighted scores in one product with the stacked [directions; biases].
"""

import numpy as np

from dmvf.kernels.blocks import CACHE_LINE, Csr
from dmvf.kernels.jit import kernel
from dmvf.kernels.simd import vectors
from dmvf.kernels.simd.lanes import first, spread_least, where_equal, where_less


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


@kernel
def pack_dense(block: np.ndarray, rows: np.ndarray, weights: np.ndarray, middle: np.ndarray) -> np.ndarray:
    """Return [w·(x − m), w] for the chosen rows."""
    width = block.shape[1]
    packed = np.empty((len(rows), width + 1), block.dtype)
    for i in range(len(rows)):
        row = np.uint64(rows[i])
        packed[i, width] = weight = weights[row]
        for j in range(width):
            packed[i, j] = weight * (block[row, j] - middle[j])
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
def find_least(
    scores: np.ndarray, n_clusters: int, tolerance: float, rows: np.ndarray, labels: np.ndarray, gaps: np.ndarray
) -> int:
    """Put the column of the least of the padded `scores[i]` in `labels[rows[i]]`; ties go to the lowest.

    `gaps` gets its lead over the next, less `tolerance` of its size. Returns how many rows have no lead left.
    """
    # Each column's number; a floor that keeps the padding from winning; infinity.
    table = np.empty((3, scores.shape[1]), scores.dtype)
    for c in range(scores.shape[1]):
        table[0, c], table[1, c], table[2, c] = c, -np.inf if c < n_clusters else np.inf, np.inf
    infinity, n_close = vectors.load(table, 2, 0, 1), 0
    for i in range(len(rows)):
        # Each lane keeps the least and the second least of the columns that pass through it.
        least, second, places = infinity, infinity, vectors.load(table, 0, 0, 1)
        for start in range(0, scores.shape[1], CACHE_LINE // scores.itemsize):
            values, floor = vectors.load(scores, i, start, 1), vectors.load(table, 1, start, 1)
            values = where_less(values, floor, floor, values)
            beaten = where_less(least, values, values, least)
            second = where_less(beaten, second, beaten, second)
            places = where_less(values, least, vectors.load(table, 0, start, 1), places)
            least = where_less(least, values, least, values)
        lowest = spread_least(least)
        place = spread_least(where_less(lowest, least, infinity, places))
        rival = first(spread_least(where_equal(places, place, second, least)))
        row, gap = np.uint64(rows[i]), rival - first(lowest) - tolerance * abs(first(lowest))
        labels[row], gaps[row] = np.int32(first(place)), gap
        n_close += gap <= 0
    return n_close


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
