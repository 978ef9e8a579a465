"""The rows of samples that a view lacks. They are all NaN, or in a wide sparse matrix start so and hold no more."""

import numpy as np

from dmvf.kernels.blocks import Block, Csr, offsets_of, take, to_dense

MARKED_COLUMNS = 64


def missing_rows(block: Block) -> np.ndarray:
    if block.dtype.kind != "f" or not block.shape[1]:
        return np.zeros(0, int)
    if not isinstance(block, Csr):
        suspects = np.flatnonzero(np.isnan(block[:, 0]))
        return suspects[np.isnan(to_dense(take(block, suspects))).all(axis=1)] if len(suspects) else suspects
    long = np.flatnonzero(np.diff(block.indptr) >= min(block.n_columns, MARKED_COLUMNS))
    if not len(suspects := long[np.isnan(block.data[block.indptr[long]])]):
        return suspects
    rows = take(block, suspects)
    assert isinstance(rows, Csr)
    return suspects[np.logical_and.reduceat(np.isnan(rows.data), rows.indptr[:-1])]


def cleared(block: Block, kept: np.ndarray) -> Block:
    """Make zeros of the other rows, whatever they held."""
    if kept.all():
        return block
    if not isinstance(block, Csr):
        return np.where(kept[:, None], block, 0)
    lengths = np.diff(block.indptr)
    entries = np.repeat(kept, lengths)
    return Csr(block.data[entries], block.indices[entries], offsets_of(lengths * kept), block.n_columns)
