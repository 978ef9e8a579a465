"""Principal components of rows in memory, dense or sparse. Sparse rows are centred without being expanded.

scikit-learn's `PCA` and `randomized_svd` make a default fit slower. So, by far, does SciPy's `svds`, the only one
that can centre sparse rows by weights.
"""

from dataclasses import dataclass, replace

import numpy as np
import scipy.linalg

from dmvf.kernels.algebra.lengths import squared_lengths
from dmvf.kernels.algebra.products import add_transposed_product, product
from dmvf.kernels.blocks import Block, Csr, offsets_of, padded_copy, padded_empty, padded_zeros
from dmvf.kernels.clustering.points import centre_and_scale, distances_from
from dmvf.kernels.search.selection import select_largest

_EXACT_WIDTH = 256
_POWER_STEPS, _EXTRA_RANK = 3, 10
# Rows further out than this share of all are pulled in to find the axes, so that outliers cannot claim them.
_INNER_SHARE = 0.9
_MEDIAN_ROWS = 256
# Rows beyond this many units are pulled in, so that float32 holds their squares, summed over many rows.
_FURTHEST = 1e12
# A sparse block keeps only its most used columns, so that the axes have at most this many values.
MAX_AXIS_VALUES = 1 << 22
# Variances below this share of the largest are float32's rounding.
_NEGLIGIBLE = 1e-6


@dataclass(frozen=True)
class Projection:
    """Lengths are in multiples of `unit`, so that float32 holds them whatever the data's range."""

    scores: np.ndarray  # (rows, components), the largest first; fewer than asked if the rank is lower
    leftovers: np.ndarray  # (rows,): the squared length that the scores leave out
    weights: np.ndarray  # (rows,): 1, or less for the outermost rows
    unit: float


def principal_components(block: Block, rank: int, random: np.random.Generator) -> Projection:
    if isinstance(block, Csr):
        block = _keep_most_used(block, MAX_AXIS_VALUES // (rank + _EXTRA_RANK))
    rows, lengths, unit = normalize(block)
    weights = (1 / np.maximum(lengths, 1)).astype(np.float32)
    mean = _project_back(rows, (weights / weights.sum())[:, None])[:, 0]
    axes = _find_axes(rows, mean, weights[:, None], rank, random)
    along = project(rows, np.column_stack([axes, mean]))
    scores = along[:, :-1] - mean @ axes
    leftovers = lengths**2 - 2 * along[:, -1] + mean @ mean - squared_lengths(scores)
    return Projection(scores, np.maximum(leftovers, 0), weights, unit)


def normalize(block: Block) -> tuple[Block, np.ndarray, float]:
    """Return the rows in float32, their lengths, and the unit of both: the length that most rows are within.

    Dense rows are taken from their median.
    """
    if isinstance(block, Csr):
        lengths = np.sqrt(squared_lengths(block))
    else:
        columns = block[:: -(-len(block) // _MEDIAN_ROWS)].T.copy()
        columns.sort()
        middle = columns[:, [columns.shape[1] // 2, (columns.shape[1] - 1) // 2]].mean(axis=1, dtype=float)
        lengths = distances_from(block := np.ascontiguousarray(block), middle)
    inner = int(_INNER_SHARE * (len(lengths) - 1))
    unit = float(np.partition(lengths, inner)[inner] or lengths.max() or 1)
    factors = 1 / np.maximum(unit, lengths / _FURTHEST)
    if isinstance(block, Csr):
        data = (block.data * np.repeat(factors, np.diff(block.indptr))).astype(np.float32)
        return replace(block, data=data), lengths * factors, unit
    rows = np.empty(block.shape, np.float32)
    centre_and_scale(block, np.arange(len(block)), middle, factors, rows)
    return rows, lengths * factors, unit


def project(block: Block, axes: np.ndarray) -> np.ndarray:
    """Return block · axes."""
    out = padded_empty(len(block), axes.shape[1], block.dtype)
    product(block, padded_copy(axes, block.dtype), out)
    return out[:, : axes.shape[1]]


def squared_distances(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    squares = points @ (-2 * centres.T)
    squares += squared_lengths(centres)
    squares += squared_lengths(points)[:, None]
    return np.maximum(squares, 0, out=squares)


def orthonormalize(columns: np.ndarray) -> np.ndarray:
    return scipy.linalg.qr(columns, mode="economic", check_finite=False)[0]


def _find_axes(
    rows: Block, mean: np.ndarray, weights: np.ndarray, rank: int, random: np.random.Generator
) -> np.ndarray:
    """Return the leading right singular vectors of weights·(rows − mean)."""
    if not isinstance(rows, Csr) and rows.shape[1] <= max(_EXACT_WIDTH, 2 * rank):
        centred = rows - mean
        centred *= weights
        return _leading(centred.T @ centred, rank)[1]

    def back(basis: np.ndarray) -> np.ndarray:
        weighted = basis * weights
        return _project_back(rows, weighted) - np.outer(mean, weighted.sum(axis=0))

    spanning = back(random.standard_normal((len(rows), min(rank + _EXTRA_RANK, *rows.shape)), np.float32))
    for _ in range(_POWER_STEPS):
        spanning = back(orthonormalize((project(rows, spanning) - mean @ spanning) * weights))
    variances, turn = _leading(spanning.T @ spanning, rank)
    return spanning @ (turn / np.sqrt(variances))


def _leading(gram: np.ndarray, rank: int) -> tuple[np.ndarray, np.ndarray]:
    values, vectors = scipy.linalg.eigh(gram, driver="evd", check_finite=False)
    kept = np.flatnonzero(values > _NEGLIGIBLE * max(values[-1], _NEGLIGIBLE))[::-1][:rank]
    return values[kept], vectors[:, kept]


def _project_back(block: Block, basis: np.ndarray) -> np.ndarray:
    """Return blockᵀ · basis."""
    if not isinstance(block, Csr):
        return block.T @ basis.astype(block.dtype, copy=False)
    out = padded_zeros(block.shape[1], basis.shape[1], block.dtype)
    add_transposed_product(out, block, padded_copy(basis, block.dtype))
    return out[:, : basis.shape[1]]


def _keep_most_used(block: Csr, n_columns: int) -> Csr:
    if block.n_columns <= n_columns:
        return block
    used = np.zeros(block.n_columns, bool)
    counts = np.bincount(block.indices, minlength=block.n_columns)
    used[select_largest(counts.astype(float), n_columns)[1]] = True
    kept, indices = used[block.indices], np.cumsum(used, dtype=np.int32) - 1
    return Csr(block.data[kept], indices[block.indices[kept]], offsets_of(kept)[block.indptr], n_columns)
