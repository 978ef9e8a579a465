"""Measure a block's columns, and scale its columns and rows. `out` may be `values`."""

import numpy as np

from dmvf.kernels.algebra.lengths import to_unit_length
from dmvf.kernels.blocks import Block, Csr, offsets_of
from dmvf.kernels.jit import inlined, kernel


@kernel
def look_up(values: np.ndarray, table: np.ndarray, out: np.ndarray) -> bool:
    """Write `table[values]`, or return False at the first value that is no place in the table."""
    last = values.dtype.type(len(table) - 1)
    for i in range(len(values)):
        value = values[i]
        if not 0 <= value <= last or np.floor(value) != value:
            return False
        out[i] = table[np.uint32(np.int32(value))]
    return True


@kernel
def scale_dense(values: np.ndarray, scales: np.ndarray, unit_rows: bool, out: np.ndarray) -> None:
    flat = out.reshape(-1)
    for row in range(len(values)):
        for j in range(len(scales)):
            out[row, j] = values[row, j] * scales[j]
        if unit_rows:
            to_unit_length(flat, row * len(scales), (row + 1) * len(scales), 0.0)


@kernel
def scale_sparse(
    values: np.ndarray, indices: np.ndarray, indptr: np.ndarray, scales: np.ndarray, unit_rows: bool, out: np.ndarray
) -> None:
    for entry in range(len(values)):
        out[entry] = values[entry] * scales[np.uint32(indices[entry])]
    if unit_rows:
        for row in range(len(indptr) - 1):
            to_unit_length(out, indptr[row], indptr[row + 1], 0.0)


@kernel
def count_sparse(counts: np.ndarray, values: np.ndarray, indices: np.ndarray) -> None:
    for entry in range(len(values)):
        counts[np.uint32(indices[entry])] += values[entry] != 0


@kernel
def count_dense(counts: np.ndarray, values: np.ndarray) -> None:
    for row in range(len(values)):
        for j in range(len(counts)):
            counts[j] += values[row, j] != 0


def to_sparse(block: Block) -> Csr:
    """Return the block's non-zero values, and no others."""
    if isinstance(block, Csr):
        if block.data.all():
            return block
        kept = block.data != 0
        return Csr(block.data[kept], block.indices[kept], offsets_of(kept)[block.indptr], block.n_columns)
    entries = np.flatnonzero(block != 0)
    indptr = np.searchsorted(entries, np.arange(len(block) + 1) * block.shape[1])
    return Csr(block.reshape(-1)[entries], (entries % block.shape[1]).astype(np.int32), indptr, block.shape[1])


def count_beyond(block: Block, middles: np.ndarray, reaches: np.ndarray) -> np.ndarray:
    """Return, for each row, how many values are further from their column's middle than its reach."""
    out = np.empty(len(block), np.int64)
    if isinstance(block, Csr):
        _sparse_beyond(block.data, block.indices, block.indptr, middles, reaches, out)
    else:
        _dense_beyond(block, middles, reaches, out)
    return out


@kernel
def _dense_beyond(values: np.ndarray, middles: np.ndarray, reaches: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(values)):
        count = 0
        for j in range(len(middles)):
            count += abs(values[row, j] - middles[j]) > reaches[j]
        out[row] = count


@kernel
def _sparse_beyond(
    values: np.ndarray,
    indices: np.ndarray,
    indptr: np.ndarray,
    middles: np.ndarray,
    reaches: np.ndarray,
    out: np.ndarray,
) -> None:
    out[:] = np.count_nonzero(np.abs(middles) > reaches)
    for row in range(len(out)):
        for entry in range(indptr[row], indptr[row + 1]):
            j = indices[entry]
            out[row] += int(abs(values[entry] - middles[j]) > reaches[j]) - int(abs(middles[j]) > reaches[j])


def add_moments(moments: np.ndarray, block: Block, middles: np.ndarray, reaches: np.ndarray) -> None:
    """Add each column's count, sum and sum of squares of x − middle, leaving out values beyond its reach."""
    if not isinstance(block, Csr):
        _dense_moments(moments, block, middles, reaches)
        return
    _sparse_moments(moments, block.data, block.indices, middles, reaches)
    zeros = (len(block) - np.bincount(block.indices, minlength=block.n_columns)) * (np.abs(middles) <= reaches)
    moments += [zeros, -zeros * middles, zeros * middles**2]


@inlined
def _add_moment(moments: np.ndarray, column: int, deviation: float, reach: float) -> None:
    counts = abs(deviation) <= reach
    deviation = deviation if counts else 0.0
    moments[0, column] += 1.0 if counts else 0.0
    moments[1, column] += deviation
    moments[2, column] += deviation * deviation


@kernel
def _dense_moments(moments: np.ndarray, values: np.ndarray, middles: np.ndarray, reaches: np.ndarray) -> None:
    for row in range(len(values)):
        for j in range(len(middles)):
            _add_moment(moments, j, values[row, j] - middles[j], reaches[j])


@kernel
def _sparse_moments(
    moments: np.ndarray, values: np.ndarray, indices: np.ndarray, middles: np.ndarray, reaches: np.ndarray
) -> None:
    for entry in range(len(values)):
        j = indices[entry]
        _add_moment(moments, j, values[entry] - middles[j], reaches[j])
