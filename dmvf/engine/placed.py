"""Arrays and matrices whose blocks stay with the workers that use them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from dmvf.engine.block_store import Priority
from dmvf.engine.layout import Layout, read_rows
from dmvf.engine.passes import Spec
from dmvf.engine.shelves import Shelf
from dmvf.kernels.blocks import Block
from dmvf.storage.chunks import ChunkedArray
from dmvf.storage.matrices import Matrix


class WorkerRows:
    """A per-sample array. One pass writes it, and each block stays where it was made. Any process can read it."""

    def __init__(self, shelf: Shelf, layout: Layout, row: Spec, write: Callable[[Any, str], ChunkedArray]) -> None:
        """`write` stores such an array at a URL."""
        self.shelf, self.layout, self._write = shelf, layout, write
        self.shape, self.dtype = (layout.spans[-1].stop, *row.shape), row.dtype

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_write": None}

    def copy_to(self, url: str) -> ChunkedArray:
        return self._write(self, url)

    def __len__(self) -> int:
        return self.shape[0]

    def __setitem__(self, rows: slice, values: np.ndarray) -> None:
        block = np.ascontiguousarray(values, self.dtype)
        # A view would keep all of a larger array in memory, uncounted.
        is_part = isinstance(block.base, np.ndarray) and block.base.nbytes > 2 * block.nbytes
        self.shelf.put(rows.start, block.copy() if is_part else block)

    def __getitem__(self, rows: slice) -> np.ndarray:
        start, stop, _ = rows.indices(len(self))
        step, out = self.layout.block_rows, None
        for first in range(start - start % step, stop, step):
            block = self.shelf.fetch(self.layout.home_of(first), first)[max(start - first, 0) : stop - first]
            if len(block) == stop - start:
                return block
            out = np.empty((stop - start, *self.shape[1:]), self.dtype) if out is None else out
            out[max(first - start, 0) :][: len(block)] = block
        return np.empty((0, *self.shape[1:]), self.dtype) if out is None else out


class Kept:
    """A source whose blocks a process reads once, and then keeps as far as it has room."""

    def __init__(self, source: Any, shelf: Shelf, priority: Priority) -> None:
        self._source, self._shelf, self._priority = source, shelf, priority

    def read(self, rows: slice) -> Any:
        if (block := self._shelf.get(key := (rows.start, rows.stop))) is None:
            self._shelf.put(key, block := read_rows(self._source, rows), self._priority)
        return block


class PlacedMatrix(Matrix):
    """An input on a cluster. Tasks read it from `source`, and with a `shelf` they keep its blocks."""

    def __init__(self, matrix: Matrix, source: Any, shelf: Shelf | None, block_rows: int) -> None:
        self.name, self.shape, self.dtype, self.is_sparse = matrix.name, matrix.shape, matrix.dtype, matrix.is_sparse
        self.arrays, self._matrix = matrix.arrays, matrix
        self._source, self._shelf, self._block_rows = source, shelf, block_rows

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("arrays", "_matrix")}

    def read(self, rows: slice) -> Block:
        first = rows.start - rows.start % self._block_rows
        whole = slice(first, min(first + self._block_rows, len(self)))
        if self._shelf is None or rows.stop > whole.stop:
            return self._source.read(rows)
        if rows == whole:
            return Kept(self._source, self._shelf, Priority.INPUT).read(rows)
        block = self._shelf.get((whole.start, whole.stop))
        return self._source.read(rows) if block is None else block[rows.start - first : rows.stop - first]

    def block_bytes(self, block_rows: int, itemsize: int) -> np.ndarray:
        return self._matrix.block_bytes(block_rows, itemsize)

    def loaded(self) -> Matrix:
        return self._matrix.loaded()

    @property
    def nbytes(self) -> int:
        return self._matrix.nbytes

    @property
    def n_values(self) -> int:
        return self._matrix.n_values
