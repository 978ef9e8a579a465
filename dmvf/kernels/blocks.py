"""A block of rows in memory, dense or sparse, and the padded arrays that multiply it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

CACHE_LINE = 64


@dataclass(frozen=True, slots=True)
class Csr:
    """Compressed sparse rows with sorted, distinct, 32-bit column indices and 64-bit offsets.

    Unlike SciPy's class, it costs nothing to make or to slice.
    """

    data: np.ndarray
    indices: np.ndarray
    indptr: np.ndarray
    n_columns: int

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.n_columns

    @property
    def dtype(self) -> np.dtype:
        return self.data.dtype

    @property
    def nbytes(self) -> int:
        return self.data.nbytes + self.indices.nbytes + self.indptr.nbytes

    def entry_rows(self) -> np.ndarray:
        """Return the row of each entry."""
        return np.repeat(np.arange(len(self)), np.diff(self.indptr))

    def __len__(self) -> int:
        return len(self.indptr) - 1

    def __getitem__(self, rows: slice) -> "Csr":
        start, stop, _ = rows.indices(len(self))
        offsets = self.indptr[start : stop + 1]
        entries = slice(offsets[0], offsets[-1])
        return Csr(self.data[entries], self.indices[entries], offsets - offsets[0], self.n_columns)


Block = np.ndarray | Csr
Arrays = tuple[np.ndarray, ...]


def arrays_of(block: Csr) -> Arrays:
    """Return a sparse block in the form that kernels take."""
    return block.data, block.indices, block.indptr


def cast(block: Block, dtype: DTypeLike) -> Block:
    """Return the block in `dtype` and C order, without a copy if it is so already."""
    if isinstance(block, Csr):
        return Csr(np.ascontiguousarray(block.data, dtype), block.indices, block.indptr, block.n_columns)
    return np.ascontiguousarray(block, dtype)


def to_dense(block: Block) -> np.ndarray:
    """Expand a few rows, such as those that become cluster centres."""
    if not isinstance(block, Csr):
        return block
    dense = np.zeros(block.shape, block.dtype)
    dense[block.entry_rows(), block.indices] = block.data
    return dense


def take(block: Block, rows: np.ndarray) -> Block:
    """Copy the given rows."""
    if not isinstance(block, Csr):
        return block[rows]
    lengths = block.indptr[rows + 1] - block.indptr[rows]
    indptr = offsets_of(lengths)
    entries = np.repeat(block.indptr[rows] - indptr[:-1], lengths) + np.arange(indptr[-1])
    return Csr(block.data[entries], block.indices[entries], indptr, block.n_columns)


def stack(blocks: Sequence[Block]) -> Block:
    """Join blocks of one kind, top to bottom."""
    sparse = [block for block in blocks if isinstance(block, Csr)]
    if not sparse:
        return np.concatenate([to_dense(block) for block in blocks])
    return Csr(
        np.concatenate([block.data for block in sparse]),
        np.concatenate([block.indices for block in sparse]),
        offsets_of(np.concatenate([np.diff(block.indptr) for block in sparse])),
        sparse[0].n_columns,
    )


def count_in_rows(block: Block) -> np.ndarray:
    """Count each row's non-zeros."""
    if isinstance(block, Csr):
        return np.diff(block.indptr if block.data.all() else offsets_of(block.data != 0)[block.indptr])
    return np.count_nonzero(block, axis=1)


def offsets_of(lengths: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def slices(length: int, step: int) -> list[slice]:
    return [slice(start, min(start + step, length)) for start in range(0, length, step)]


def indices_in(rows: slice | range) -> np.ndarray:
    return np.arange(rows.start, rows.stop)


def aligned_empty(n_bytes: int, allocate: Callable[..., np.ndarray] = np.empty) -> np.ndarray:
    """Allocate bytes that start on a cache line."""
    memory = allocate(n_bytes + CACHE_LINE, np.uint8)
    start = -memory.__array_interface__["data"][0] % CACHE_LINE
    return memory[start : start + n_bytes]


def padded_width(n_columns: int, dtype: DTypeLike) -> int:
    per_line = CACHE_LINE // np.dtype(dtype).itemsize
    return -(-n_columns // per_line) * per_line


def padded_empty(
    n_rows: int, n_columns: int, dtype: DTypeLike, allocate: Callable[..., np.ndarray] = np.empty
) -> np.ndarray:
    """Allocate rows that fill whole cache lines, which the sparse products load as vectors."""
    width = padded_width(n_columns, dtype)
    return aligned_empty(n_rows * width * np.dtype(dtype).itemsize, allocate).view(dtype).reshape(n_rows, width)


def padded_zeros(n_rows: int, n_columns: int, dtype: DTypeLike) -> np.ndarray:
    return padded_empty(n_rows, n_columns, dtype, np.zeros)


def padded_copy(array: np.ndarray, dtype: DTypeLike) -> np.ndarray:
    copy = padded_zeros(len(array), array.shape[1], dtype)
    copy[:, : array.shape[1]] = array
    return copy
