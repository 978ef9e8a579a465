"""A matrix on its way from a user's file to a store, and the moves that put its values in row order."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from dmvf.errors import InputError
from dmvf.kernels.blocks import Csr, slices, to_dense
from dmvf.readers.sorting import Part, require_sortable, sorted_blocks, summable
from dmvf.readers.workspace import Workspace
from dmvf.storage.ids import Ids
from dmvf.storage.matrices import MAX_COLUMNS, STREAM_BYTES, Matrix, to_scipy


@dataclass(frozen=True)
class Entries:
    """A sparse matrix as a query for (i, j, value), in any order. Repeated pairs add up."""

    query: str
    shape: tuple[int, int]
    parts: Callable[[], Iterable[Part]] | None = None  # the same entries, by a quicker way
    is_sparse = True


@dataclass(frozen=True)
class EmptyRows:
    """Rows of mere delimiters in a table without IDs: a spreadsheet's padding, or samples that the table lacks."""

    places: np.ndarray
    has_gaps: bool  # whether other rows have missing cells

    def doubt(self, name: str) -> InputError:
        return InputError(
            f"Row {self.places[0] + 1:,} of {name} is empty, and without IDs it could be padding or a sample that "
            "has no values. Say which with empty_rows= (--empty-rows): drop or keep."
        )


@dataclass(frozen=True)
class View:
    name: str
    values: Matrix | Entries
    row_ids: Ids | None = None
    column_ids: Ids | None = None
    is_log: bool = False  # A log names only the samples that have entries.
    has_default_index: bool = False  # as for `Matrix`, and so is `reading`
    reading: dict[str, Any] | None = None
    empty_rows: EmptyRows | None = None
    order_doubt: str | None = None  # why, without IDs, its rows cannot be paired by position, and the mend
    omits_columns: bool = False  # As in a log, a column that has no entries may be absent.

    def blocks(self, work: Workspace) -> Any:
        """Return the values in a form that `write_matrix` takes."""
        if isinstance(self.values, Matrix):
            return self.values
        entries = self.values
        parts = entries.parts() if entries.parts else work.stream(f"SELECT i, j, value FROM ({entries.query})")
        return sorted_blocks(work, parts, entries.shape)

    def stored(self, work: Workspace) -> Matrix:
        """Return the view in memory or in a store, where it outlasts the user's open file."""
        values = self.values
        is_ready = isinstance(values, Matrix) and (values.in_memory or values.urls)
        matrix = values if is_ready and isinstance(values, Matrix) else work.store(self.blocks(work), self.name)
        matrix.name = self.name
        return matrix.with_ids(self.row_ids, self.column_ids).with_reading(self.reading)

    def without_rows(self, work: Workspace, places: np.ndarray) -> "View":
        """Leave out rows of a view that has no IDs yet."""

        def blocks(matrix: Matrix) -> Iterator[Any]:
            top = 0
            for block in matrix.stream():
                yield to_scipy(block)[np.flatnonzero(~np.isin(top + np.arange(len(block)), places))]
                top += len(block)

        return replace(self, values=work.store(blocks(self.stored(work)), self.name), empty_rows=None)

    def entries(self, work: Workspace) -> Entries:
        if isinstance(self.values, Entries):
            return self.values
        require_sortable(self.values.shape)
        dtype = summable(self.values.dtype)
        tables = (
            pa.table({"i": i.astype(np.int32), "j": j.astype(np.int32), "value": values.astype(dtype)})
            for i, j, values in _entries_of(self.values)
        )
        return Entries(f"FROM {work.stage(tables)}", self.values.shape)

    def transposed(self, work: Workspace) -> "View":
        values: Matrix | Entries
        if isinstance(self.values, Entries):
            values = Entries(f"SELECT j AS i, i AS j, value FROM ({self.values.query})", self.values.shape[::-1])
        elif self.values.is_sparse:
            values = sorted_view(work, self.name, _entries_of(self.values), self.values.shape, flip=True).values
        else:
            values = work.store(_transposed_blocks(self.values, work.new_file()), self.name)
        return replace(self, values=values, row_ids=self.column_ids, column_ids=self.row_ids)


def require_plausible(name: str, shape: tuple[int, ...], n_entries: int) -> None:
    """Refuse a sparse shape that a few bytes of header claim, and that would take gigabytes of offsets."""
    if min(*shape, n_entries) < 0 or max(shape) > MAX_COLUMNS or shape[0] > 10**8 + 100 * n_entries:
        raise InputError(
            f"{name} claims {shape[0]:,} rows and {shape[1]:,} columns for {n_entries:,} entries, which cannot be "
            "right. Write it again, without the unused rows and columns."
        )


def sorted_view(work: Workspace, name: str, parts: Iterable[Part], shape: tuple[int, int], flip: bool) -> View:
    """Store entries that come in any order, or with `flip` their transpose."""
    if flip:
        parts, shape = ((j, i, values) for i, j, values in parts), shape[::-1]
    return View(name, work.store(sorted_blocks(work, parts, shape), name))


def _entries_of(matrix: Matrix) -> Iterator[Part]:
    top = 0
    for block in matrix.stream():
        if isinstance(block, Csr):
            yield top + block.entry_rows(), block.indices, block.data
        else:
            i, j = np.nonzero(block)
            yield top + i, j, block[i, j]
        top += len(block)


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
