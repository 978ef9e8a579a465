"""Matrices that are read by slices of rows, wherever they are."""

import functools
import mmap
import operator
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse

from dmvf.errors import InputError
from dmvf.kernels.blocks import Block, Csr, slices
from dmvf.kernels.values.checks import is_canonical
from dmvf.storage.ids import Ids
from dmvf.storage.missing import cleared, missing_rows
from dmvf.storage.sliced import SlicedArray

Array = np.ndarray | SlicedArray
MAX_COLUMNS = 2**31 - 1
_OFFSETS_PER_READ = 1 << 20
STREAM_BYTES = 16 << 20


class Matrix(ABC):
    """A lazy matrix with `shape` and `dtype`. `X[start:stop]` gives a NumPy array or a SciPy `csr_array`."""

    ndim = 2
    is_sparse: bool
    row_ids: Ids | None = None
    column_ids: Ids | None = None
    # A data frame's default index names nothing, but it does tell that another frame was shuffled.
    has_default_index = False
    # The options that made a user's file this matrix. A model keeps them, to read new files alike.
    reading: dict[str, Any] | None = None

    def __init__(self, name: str, shape: tuple[int, ...], arrays: tuple[Array, ...]) -> None:
        self.name, self.arrays, self.dtype = name, arrays, arrays[0].dtype
        require_matrix(name, shape, self.dtype)
        self.shape = (int(shape[0]), int(shape[1]))

    @abstractmethod
    def read(self, rows: slice) -> Block:
        """Return rows that are safe to hand to the kernels."""

    @abstractmethod
    def block_bytes(self, block_rows: int, itemsize: int) -> np.ndarray:
        """Return the size of each block of `block_rows` rows, at `itemsize` bytes a value."""

    @abstractmethod
    def loaded(self) -> "Matrix":
        """Return the same matrix in memory."""

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.arrays)

    @property
    def n_values(self) -> int:
        return self.arrays[0].nbytes // self.dtype.itemsize

    @property
    def in_memory(self) -> bool:
        return isinstance(self.arrays[0], np.ndarray)

    @property
    def urls(self) -> list[str]:
        """Where other processes can read the matrix. Empty if they cannot."""
        return [url for array in self.arrays if (url := getattr(array, "url", None))]

    def stream(self, max_bytes: int = STREAM_BYTES) -> Iterator[Block]:
        """Yield all rows, in blocks of at most `max_bytes` or one row."""
        step = max(max_bytes * len(self) // max(self.nbytes, 1), 1)
        while step > 1 and self.block_bytes(step, self.dtype.itemsize).max() > 2 * max_bytes:
            step //= 2
        return (self.read(rows) for rows in slices(len(self), step) or [slice(0, 0)])

    def with_ids(self, row_ids: Ids | None, column_ids: Ids | None) -> "Matrix":
        for axis, ids, length in ("row", row_ids, self.shape[0]), ("column", column_ids, self.shape[1]):
            if ids is not None and len(ids) != length:
                raise InputError(f"{self.name} has {length} {axis}s and {len(ids)} {axis} IDs. Give one for each.")
        self.row_ids, self.column_ids = row_ids, column_ids
        return self

    def with_reading(self, reading: dict[str, Any] | None) -> "Matrix":
        self.reading = reading
        return self

    def __getstate__(self) -> dict[str, Any]:
        # Tasks need neither the planner's counts nor IDs in memory, which grow with the rows.
        state = {name: value for name, value in vars(self).items() if not isinstance(value, np.ndarray)}
        return {**state, "_counts": {}}

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: Any) -> Any:
        rows, *columns = key if isinstance(key, tuple) else (key,)
        wanted = range(len(self))[rows if isinstance(rows, slice) else operator.index(rows)]
        if isinstance(wanted, int):
            return self[wanted : wanted + 1][(0, *columns)]
        if wanted.step != 1:
            raise IndexError("A stored matrix is read in runs of rows: X[start:stop].")
        block = to_scipy(self.read(slice(wanted.start, wanted.start + len(wanted))))
        return block[(slice(None), *columns)] if columns else block

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:].toarray() if self.is_sparse else self[:], dtype)

    def __repr__(self) -> str:
        kind = "sparse" if self.is_sparse else "dense"
        return f"<{kind} {self.dtype} matrix, {self.shape[0]} × {self.shape[1]}: {self.name}>"


class DenseMatrix(Matrix):
    is_sparse = False

    def __init__(self, name: str, array: Array) -> None:
        super().__init__(name, array.shape, (array,))

    def read(self, rows: slice) -> np.ndarray:
        return self.arrays[0][rows]

    def block_bytes(self, block_rows: int, itemsize: int) -> np.ndarray:
        return np.diff(np.append(np.arange(0, len(self), block_rows), len(self))) * self.shape[1] * itemsize

    def loaded(self) -> Matrix:
        return DenseMatrix(self.name, self.arrays[0][:])


class MappedMatrix(DenseMatrix):
    """A `numpy.memmap`. Its pages count as resident once they are read, so they are handed back."""

    def __init__(self, name: str, array: Any) -> None:
        super().__init__(name, np.asarray(array))
        mapping = array
        while isinstance(mapping, np.ndarray):
            mapping = mapping.base
        self._release = functools.partial(mapping.madvise, mmap.MADV_DONTNEED)

    def read(self, rows: slice) -> np.ndarray:
        block = np.array(self.arrays[0][rows], order="C")
        self._release()
        return block


class SparseMatrix(Matrix):
    is_sparse = True
    # For a method that takes no missing rows, a sample that the view lacks has no features.
    hides_missing = False

    def __init__(self, name: str, shape: tuple[int, ...], data: Array, indices: Array, indptr: Array) -> None:
        super().__init__(name, shape, (data, indices, indptr))
        expected = [(len(data),), (len(data),), (len(self) + 1,)]
        if [array.shape for array in self.arrays] != expected or {indices.dtype.kind, indptr.dtype.kind} - {*"iu"}:
            raise self._invalid(f"its {len(self)} rows do not match the lengths or types of its three arrays")
        self._counts: dict[int, np.ndarray] = {}

    def read(self, rows: slice) -> Block:
        block = self._read_valid(rows)
        if self.hides_missing and len(missing := missing_rows(block)):
            return cleared(block, ~np.isin(np.arange(len(block)), missing))
        return block

    def _read_valid(self, rows: slice) -> Csr:
        offsets = self._offsets(rows)
        entries = slice(int(offsets[0]), int(offsets[-1]))
        data, indices, indptr = self.arrays[0][entries], self.arrays[1][entries], offsets - offsets[0]
        block = Csr(data, np.ascontiguousarray(indices, np.int32), indptr, self.shape[1])
        # Narrowing could turn a wrong index into a right one.
        is_intact = indices.dtype == np.int32 or np.array_equal(indices, block.indices)
        if is_intact and is_canonical(block.indices, indptr, self.shape[1]):
            return block
        if (outside := (indices < 0) | (indices >= self.shape[1])).any():
            entry = np.argmax(outside)
            row = rows.start + np.searchsorted(indptr, entry, "right") - 1
            raise self._invalid(f"row {row} has column index {indices[entry]}, outside 0 to {self.shape[1] - 1}")
        # Repeated entries add up, as in SciPy.
        repaired = to_scipy(block).copy()
        repaired.sum_duplicates()
        return from_scipy(repaired)

    def block_bytes(self, block_rows: int, itemsize: int) -> np.ndarray:
        if block_rows not in self._counts:
            reads = slices(len(self), block_rows * max(_OFFSETS_PER_READ // block_rows, 1))
            counts = [np.zeros(0, np.int64)]
            for rows in reads:
                offsets = self._offsets(rows)
                counts.append(np.diff(np.append(offsets[:-1:block_rows], offsets[-1])))
            self._counts[block_rows] = np.concatenate(counts)
        return self._counts[block_rows] * (itemsize + self.arrays[1].dtype.itemsize) + 8 * block_rows

    def loaded(self) -> Matrix:
        loaded = SparseMatrix(self.name, self.shape, *(array[:] for array in self.arrays))
        loaded.hides_missing = self.hides_missing
        return loaded

    def _offsets(self, rows: slice) -> np.ndarray:
        offsets = self.arrays[2][rows.start : rows.stop + 1].astype(np.int64)
        wrong = (offsets < 0) | (offsets > len(self.arrays[0]))
        wrong[1:] |= offsets[1:] < offsets[:-1]
        wrong[0] |= rows.start == 0 and offsets[0] != 0
        if wrong.any():
            place = rows.start + np.argmax(wrong)
            raise self._invalid(f"indptr[{place}] is {offsets[wrong][0]}, but offsets rise from 0 to its length")
        return offsets

    def _invalid(self, problem: str) -> InputError:
        return InputError(f"{self.name} is not a valid sparse matrix: {problem}. Build it again from its entries.")


def require_matrix(name: str, shape: tuple[int, ...], dtype: np.dtype) -> None:
    if len(shape) != 2:
        raise InputError(
            f"{name} has shape {shape}, but a matrix needs two dimensions: samples in rows, features in columns. "
            "Reshape your data with reshape(-1, 1) for one feature or reshape(1, -1) for one sample."
        )
    if dtype.kind not in "biuf":
        kind = "Complex" if dtype.kind == "c" else "Such"
        raise InputError(f"{name} holds values of type {dtype}. {kind} data not supported: convert it to real numbers.")
    if shape[1] > MAX_COLUMNS:
        raise InputError(f"{name} has {shape[1]} columns; the limit is {MAX_COLUMNS}. Drop the unused ones.")


def to_scipy(block: Block) -> Any:
    if not isinstance(block, Csr):
        return block
    # With equal index types, SciPy does not copy the indices.
    indptr = block.indptr.astype(np.int32) if len(block.data) < 2**31 else block.indptr
    return scipy.sparse.csr_array((block.data, block.indices, indptr), shape=block.shape)


def from_scipy(matrix: Any) -> Csr:
    """Wrap a `csr_array` that is known to be valid and canonical."""
    indices, indptr = matrix.indices.astype(np.int32, copy=False), matrix.indptr.astype(np.int64)
    return Csr(matrix.data, indices, indptr, matrix.shape[1])
