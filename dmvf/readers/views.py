"""A matrix on its way from a user's file to a store, and the moves that put its values in row order."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse

from dmvf.errors import InputError
from dmvf.kernels.blocks import Csr, slices, to_dense
from dmvf.readers.workspace import Workspace
from dmvf.storage.ids import Ids
from dmvf.storage.matrices import MAX_COLUMNS, STREAM_BYTES, Matrix

_ROWS_PER_BLOCK = 1 << 21


@dataclass(frozen=True)
class Entries:
    """A sparse matrix as a query for (i, j, value), in any order. Repeated pairs add up."""

    query: str
    shape: tuple[int, int]
    is_sparse = True


@dataclass(frozen=True)
class View:
    name: str
    values: Matrix | Entries
    row_ids: Ids | None = None
    column_ids: Ids | None = None
    is_log: bool = False  # A log names only the samples that have entries.

    def blocks(self, work: Workspace) -> Any:
        """Return the values in a form that `write_matrix` takes."""
        return _sorted_blocks(work, self.values) if isinstance(self.values, Entries) else self.values

    def stored(self, work: Workspace) -> Matrix:
        """Return the view in memory or in a store, where it outlasts the user's open file."""
        values = self.values
        is_ready = isinstance(values, Matrix) and (values.in_memory or values.urls)
        matrix = values if is_ready and isinstance(values, Matrix) else work.store(self.blocks(work), self.name)
        matrix.name = self.name
        return matrix.with_ids(self.row_ids, self.column_ids)

    def entries(self, work: Workspace) -> Entries:
        if isinstance(self.values, Entries):
            return self.values
        return stage_entries(work, _entries_of(self.values), self.values.shape)

    def transposed(self, work: Workspace) -> "View":
        values: Matrix | Entries
        if isinstance(self.values, Matrix) and not self.values.is_sparse:
            values = work.store(_transposed_blocks(self.values, work.new_file()), self.name)
        else:
            entries = self.entries(work)
            values = Entries(f"SELECT j AS i, i AS j, value FROM ({entries.query})", entries.shape[::-1])
        return replace(self, values=values, row_ids=self.column_ids, column_ids=self.row_ids)


def require_plausible(name: str, shape: tuple[int, ...], n_entries: int) -> None:
    """Refuse a sparse shape that a few bytes of header claim, and that would take gigabytes of offsets."""
    if min(*shape, n_entries) < 0 or max(shape) > MAX_COLUMNS or shape[0] > 10**8 + 100 * n_entries:
        raise InputError(
            f"{name} claims {shape[0]:,} rows and {shape[1]:,} columns for {n_entries:,} entries, which cannot be "
            "right. Write it again, without the unused rows and columns."
        )


def stage_entries(work: Workspace, parts: Iterable[tuple[np.ndarray, ...]], shape: tuple[int, int]) -> Entries:
    """`parts` are rows, columns and values, known to lie inside the shape."""
    if max(shape) > MAX_COLUMNS:
        raise InputError(f"A matrix of shape {shape} cannot be sorted; the limit is {MAX_COLUMNS:,} a side. Split it.")
    tables = (
        pa.table({"i": i.astype(np.int32), "j": j.astype(np.int32), "value": values.astype(_summable(values.dtype))})
        for i, j, values in parts
    )
    return Entries(f"FROM {work.stage(tables)}", shape)


def _summable(dtype: np.dtype) -> np.dtype:
    return np.promote_types(dtype, np.float32 if dtype.kind == "f" else np.int32)


def _entries_of(matrix: Matrix) -> Iterator[tuple[np.ndarray, ...]]:
    top = 0
    for block in matrix.stream():
        if isinstance(block, Csr):
            yield np.repeat(np.arange(top, top + len(block)), np.diff(block.indptr)), block.indices, block.data
        else:
            i, j = np.nonzero(block)
            yield top + i, j, block[i, j]
        top += len(block)


def _sorted_blocks(work: Workspace, entries: Entries) -> Iterator[scipy.sparse.csr_array]:
    top, held = 0, [np.zeros(0, np.int32)] * 3
    for batch in work.stream(f"SELECT i, j, value FROM ({entries.query}) ORDER BY i, j"):
        held = [np.concatenate(pair, dtype=pair[1].dtype, casting="unsafe") for pair in zip(held, batch, strict=True)]
        last = int(held[0][-1])  # It may go on in the next batch.
        yield from _rows_between(top, last, held, entries.shape[1])
        top, held = last, [part[np.searchsorted(held[0], held[0][-1]) :] for part in held]
    yield from _rows_between(top, entries.shape[0], held, entries.shape[1])


def _rows_between(top: int, bottom: int, entries: list[np.ndarray], width: int) -> Iterator[scipy.sparse.csr_array]:
    i, j, values = entries
    for rows in slices(bottom - top, _ROWS_PER_BLOCK):
        offsets = np.searchsorted(i, np.arange(top + rows.start, top + rows.stop + 1, dtype=i.dtype))
        here = slice(offsets[0], offsets[-1])
        indptr = (offsets - offsets[0]).astype(j.dtype)  # With equal index types, SciPy copies nothing.
        block = scipy.sparse.csr_array((values[here], j[here], indptr), shape=(len(offsets) - 1, width))
        block.sum_duplicates()
        yield block


def _transposed_blocks(matrix: Matrix, path: str) -> Iterator[np.ndarray]:
    """Write each band of rows transposed, then read the same part of every band."""
    length, itemsize = matrix.shape[1], matrix.dtype.itemsize
    with open(path, "w+b") as file:
        bands = []
        for block in matrix.stream():
            bands.append((file.tell(), len(block)))
            file.write(to_dense(block).T.tobytes())
        for rows in slices(length, max(STREAM_BYTES // max(len(matrix) * itemsize, 1), 1)):
            height, parts = rows.stop - rows.start, []
            for offset, width in bands:
                file.seek(offset + rows.start * width * itemsize)
                parts.append(np.frombuffer(file.read(height * width * itemsize), matrix.dtype).reshape(height, width))
            yield np.hstack(parts)
