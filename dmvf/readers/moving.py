"""Move a view's rows or columns to new places, which a relation of `old` and `new` gives."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from dmvf.kernels.blocks import slices, to_dense
from dmvf.readers.views import Entries, View
from dmvf.readers.workspace import Workspace
from dmvf.storage.ids import Ids
from dmvf.storage.matrices import STREAM_BYTES, Matrix
from dmvf.storage.missing import MARKED_COLUMNS

# DuckDB handles 2,048 cells at a time, so a long row is sorted in pieces.
_VALUES_PER_PIECE = 512


def find_moves(work: Workspace, source: str, target: str) -> str:
    return work.table(f"SELECT a.n::INTEGER AS old, b.n::INTEGER AS new FROM {source} a JOIN {target} b USING (id)")


def moved(query: str, moves: str, axis: str) -> str:
    return f"SELECT e.* REPLACE (m.new AS {axis}) FROM ({query}) e JOIN {moves} m ON e.{axis} = m.old"


def move_rows(work: Workspace, view: View, moves: str, ids: Ids, marks_missing: bool) -> View:
    values, shape = view.values, (len(ids), view.values.shape[1])
    if isinstance(values, Matrix) and not values.is_sparse:
        return replace(
            view, values=work.store(_moved_dense_blocks(work, values, moves, len(ids)), view.name), row_ids=ids
        )
    query = moved(view.entries(work).query, moves, "i")
    if marks_missing and work.first(f"SELECT count(*) FROM {moves}")[0] < len(ids):
        kind = "FLOAT" if work.first(f"SELECT typeof(value) FROM ({query})") == ("FLOAT",) else "DOUBLE"
        absent = f"(SELECT range::INTEGER AS i FROM range({len(ids)}) ANTI JOIN {moves} ON range = new)"
        marks = f"SELECT i, range::INTEGER, 'NaN'::{kind} FROM {absent}, range({min(shape[1], MARKED_COLUMNS)})"
        query = f"SELECT i, j, value::{kind} AS value FROM ({query}) UNION ALL {marks}"
    return replace(view, values=Entries(query, shape), row_ids=ids)


def _moved_dense_blocks(work: Workspace, matrix: Matrix, moves: str, n_rows: int) -> Iterator[np.ndarray]:
    """Sort the rows as bytes. A sample that the matrix lacks gets a row of NaN."""
    width, lacks_some = matrix.shape[1], work.first(f"SELECT count(*) FROM {moves}")[0] < n_rows
    dtype = np.dtype(np.float64) if lacks_some and matrix.dtype.kind != "f" else matrix.dtype
    n_pieces = -(-width // _VALUES_PER_PIECE)
    length = -(-width // n_pieces)

    def pieces() -> Iterator[pa.Table]:
        top = 0
        for block in matrix.stream():
            padded = np.pad(to_dense(block).astype(dtype), [(0, 0), (0, n_pieces * length - width)])
            i, j = np.divmod(np.arange(len(block) * n_pieces), n_pieces)
            buffers = [None, pa.py_buffer(np.ascontiguousarray(padded))]
            value = pa.FixedSizeBinaryArray.from_buffers(pa.binary(length * dtype.itemsize), len(i), buffers)
            yield pa.table({"i": top + i, "j": j, "value": value})
            top += len(block)

    query = f"SELECT i, value FROM ({moved(f'FROM {work.stage(pieces())}', moves, 'i')}) ORDER BY i, j"
    height = max(STREAM_BYTES // (2 * n_pieces * (length * dtype.itemsize + 40)), 1)
    top, batches = 0, work.stream(query, height * n_pieces)
    for places, cells in batches:
        rows = np.frombuffer(b"".join(cells), dtype).reshape(-1, n_pieces * length)[:, :width]
        yield from _spread(rows, places[::n_pieces], top, int(places[-1]) + 1, height)
        top = int(places[-1]) + 1
    yield from _spread(np.zeros((0, width), dtype), np.zeros(0, int), top, n_rows, height)


def _spread(rows: np.ndarray, places: np.ndarray, top: int, bottom: int, height: int) -> Iterator[np.ndarray]:
    if len(rows) == bottom - top:
        yield rows
        return
    for band in slices(bottom - top, height):
        block = np.full((band.stop - band.start, rows.shape[1]), np.nan, rows.dtype)
        here = slice(*np.searchsorted(places, [top + band.start, top + band.stop]))
        block[places[here] - top - band.start] = rows[here]
        yield block
