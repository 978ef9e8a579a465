"""Principal components of rows in memory, dense or sparse. Sparse rows are centred without being expanded."""

from dataclasses import dataclass

import numpy as np
import scipy.linalg

from dmvf.kernels.blocks import Block, Csr, cast, offsets_of, padded_copy, padded_empty, padded_zeros
from dmvf.kernels.products import add_transposed_product, product

_EXACT_WIDTH = 256
_POWER_STEPS, _EXTRA_RANK = 3, 10
# Rows further out than this share of all are pulled in to find the axes, so that outliers cannot claim them.
_INNER_SHARE = 0.9
_MEDIAN_ROWS = 256
# A sparse block keeps only its most used columns, so that the axes have at most this many values.
MAX_AXIS_VALUES = 1 << 22
# Variances below this share of the largest are float32's rounding.
_NEGLIGIBLE = 1e-6


@dataclass(frozen=True)
class Components:
    scores: np.ndarray  # (rows, components), the largest first; fewer than asked if the rank is lower
    leftovers: np.ndarray  # (rows,): the squared length that the scores leave out
    weights: np.ndarray  # (rows,): 1, or less for the outermost rows


def principal_components(block: Block, rank: int, random: np.random.Generator) -> Components:
    if isinstance(block, Csr):
        block = _keep_most_used(block, MAX_AXIS_VALUES // (rank + _EXTRA_RANK))
    else:
        block = block - np.median(block[:: -(-len(block) // _MEDIAN_ROWS)], axis=0)
    lengths = np.sqrt(squared_lengths(block))
    radius = np.quantile(lengths, _INNER_SHARE) or lengths.max() or 1.0
    weights = radius / np.maximum(lengths, radius)
    rows = _divide(block, radius)
    mean = _project_back(rows, (weights / weights.sum())[:, None])[:, 0]
    axes = _find_axes(rows, mean, weights[:, None].astype(np.float32), rank, random)
    along = project(rows, np.column_stack([axes, mean])).astype(float)
    scores = along[:, :-1] - mean @ axes
    leftovers = (lengths / radius) ** 2 - 2 * along[:, -1] + mean @ mean - squared_lengths(scores)
    return Components(scores * radius, np.maximum(leftovers, 0) * radius**2, weights)


def project(block: Block, axes: np.ndarray) -> np.ndarray:
    """Return block · axes."""
    out = padded_empty(len(block), axes.shape[1], block.dtype)
    product(block, padded_copy(axes, block.dtype), out)
    return out[:, : axes.shape[1]]


def squared_lengths(block: Block) -> np.ndarray:
    if isinstance(block, Csr):
        rows = np.repeat(np.arange(len(block)), np.diff(block.indptr))
        return np.bincount(rows, np.square(block.data, dtype=float), len(block))
    return np.einsum("ij,ij->i", block, block, dtype=float)


def unit_rows(points: np.ndarray) -> np.ndarray:
    """Scale rows to length 1. Rows of zeros stay."""
    lengths = np.sqrt(squared_lengths(points))
    return points / np.where(lengths > 0, lengths, 1).astype(points.dtype)[:, None]


def orthonormalize(columns: np.ndarray) -> np.ndarray:
    return scipy.linalg.qr(columns, mode="economic", check_finite=False)[0]


def _find_axes(
    rows: Block, mean: np.ndarray, weights: np.ndarray, rank: int, random: np.random.Generator
) -> np.ndarray:
    """Return the leading right singular vectors of weights·(rows − mean)."""
    if not isinstance(rows, Csr) and rows.shape[1] <= max(_EXACT_WIDTH, 2 * rank):
        centred = (rows - mean) * weights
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
    out = padded_zeros(block.shape[1], basis.shape[1], block.dtype)
    add_transposed_product(out, block, padded_copy(basis, block.dtype))
    return out[:, : basis.shape[1]]


def _divide(block: Block, radius: float) -> Block:
    """Return block / radius in float32. A dense block is changed on the way."""
    if isinstance(block, Csr):
        return cast(Csr(block.data / radius, block.indices, block.indptr, block.n_columns), np.float32)
    block /= radius
    return cast(block, np.float32)


def _keep_most_used(block: Csr, n_columns: int) -> Csr:
    if block.n_columns <= n_columns:
        return block
    used = np.zeros(block.n_columns, bool)
    used[np.argsort(-np.bincount(block.indices, minlength=block.n_columns), kind="stable")[:n_columns]] = True
    kept, numbers = used[block.indices], np.cumsum(used, dtype=np.int32) - 1
    return Csr(block.data[kept], numbers[block.indices[kept]], offsets_of(kept)[block.indptr], n_columns)
