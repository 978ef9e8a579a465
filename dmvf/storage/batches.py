"""Results beside their IDs, as batches for `write_table` that are measured in bytes."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from dmvf.kernels.blocks import slices
from dmvf.storage.chunks import ChunkedArray
from dmvf.storage.ids import Ids, TextArray, id_slices, loaded_bytes, pick_rows, runs_of, take_ids, text_lengths

NamedColumns = dict[str, Any]
# A batch is a row group in Parquet, and its writer keeps a record of each, so they should not be much smaller.
_BATCH_BYTES = 8 << 20
_ROWS_PER_BATCH = 1 << 18
_WHOLE_BYTES = 16 << 20
# The memory that writing a table takes: a part of the results, a batch, and the writer's copies of it.
TABLE_BYTES = 96 << 20


@dataclass(frozen=True)
class Axis:
    """A table's column of IDs. Without `ids`, a row is named by its number."""

    column: str
    ids: Ids | None
    rows: np.ndarray | None = None  # those that the results are about, if not all in order


def sample_batches(ids: Ids | None, results: Mapping[str, Any]) -> Iterator[NamedColumns]:
    """Yield a row for each sample. A result with several columns, such as "cluster", gives "cluster_0" and so on."""
    names = _Names(ids, 0)
    for part in _parts(list(results.values())):
        columns: NamedColumns = {}
        for name, result in results.items():
            read = np.asarray(result[part])
            columns |= {name: read} if read.ndim == 1 else {f"{name}_{j}": v for j, v in enumerate(read.T)}
        row_bytes = sum(column.itemsize for column in columns.values())
        for window in slices(part.stop - part.start, _ROWS_PER_BATCH):
            top = part.start + window.start
            for run in runs_of(names.lengths_in(slice(top, part.start + window.stop)) + row_bytes, _BATCH_BYTES):
                values = {name: column[window][run] for name, column in columns.items()}
                yield {"id": names.read(slice(top + run.start, top + run.stop)), **values}


def pair_batches(owner: Axis, entry: Axis, scores: Any, numbers: Any = None) -> Iterator[NamedColumns]:
    """Yield a row for each score of owners × entries.

    With `numbers`, the entries' rows, each owner has a ranked list, whose empty places are left out.
    """
    width = scores.shape[1]
    owners, entries = _Names(owner.ids, len(scores)), _Names(entry.ids, len(scores) * width)

    def batch(rows: np.ndarray, chosen: np.ndarray, places: np.ndarray, values: np.ndarray) -> NamedColumns:
        ranks = {} if numbers is None else {"rank": places + 1}
        return {owner.column: owners.take(rows), **ranks, entry.column: entries.take(chosen), "score": values}

    is_empty = True
    for part in _parts([scores]) if width else ():
        flat_scores = np.asarray(scores[part]).ravel()
        flat_numbers = None if numbers is None else np.asarray(numbers[part]).ravel()
        for piece in slices(len(flat_scores), _ROWS_PER_BATCH):
            kept = piece.start + np.flatnonzero(flat_scores[piece] != -np.inf)
            rows, places = np.divmod(kept, width)
            rows = part.start + rows if owner.rows is None else owner.rows[part][rows]
            chosen = places if flat_numbers is None else flat_numbers[kept]
            for run in runs_of(owners.lengths(rows) + entries.lengths(chosen), _BATCH_BYTES):
                is_empty = False
                yield batch(rows[run], chosen[run], places[run], flat_scores[kept[run]])
    if is_empty:  # A table without rows still has its columns.
        nothing = np.zeros(0, np.int64)
        yield batch(nothing, nothing, nothing, np.zeros(0, scores.dtype))


def _parts(results: list[Any]) -> list[slice]:
    """Split the rows so that no chunk is read, or worked out, twice."""
    first = results[0]
    chunk_rows = first.chunk_rows if isinstance(first, ChunkedArray) else getattr(first, "chunksize", (1,))[0]
    row_bytes = sum(int(np.prod(result.shape[1:])) * result.dtype.itemsize for result in results)
    return slices(len(first), chunk_rows * max(_BATCH_BYTES // max(chunk_rows * row_bytes, 1), 1))


class _Names:
    """IDs as Arrow arrays. Those that are few beside the `n_uses` of them are converted once and held."""

    def __init__(self, ids: Ids | None, n_uses: int) -> None:
        import pyarrow

        self._ids: Any = ids
        self._whole: Any = None
        self._is_text = ids is not None and ids.dtype == object
        self._type = pyarrow.string() if self._is_text else pyarrow.int64()
        if ids is None or len(ids) > n_uses:
            return
        if (ids.nbytes if isinstance(ids, TextArray) else loaded_bytes(ids) // 2) <= _WHOLE_BYTES:
            self._whole = pyarrow.concat_arrays([self.read(rows) for rows in id_slices(ids)])
            self._whole_lengths = self.lengths_in(slice(0, len(ids)))

    def read(self, rows: slice) -> Any:
        if isinstance(self._ids, TextArray):
            return self._ids.arrow(rows).cast(self._type)
        return self._as_arrow(np.arange(rows.start, rows.stop) if self._ids is None else self._ids[rows])

    def take(self, rows: np.ndarray) -> Any:
        import pyarrow

        if self._whole is not None:
            return self._whole.take(rows)
        if isinstance(self._ids, TextArray):
            parts, places = pick_rows(self._ids, self.read, rows)
            return pyarrow.concat_arrays([self._as_arrow([]), *parts]).take(places)
        return self._as_arrow(rows if self._ids is None else take_ids(self._ids, rows))

    def lengths_in(self, rows: slice) -> np.ndarray:
        if isinstance(self._ids, TextArray):
            return self._ids.lengths(rows)
        return text_lengths(self._ids[rows]) if self._is_text else np.full(rows.stop - rows.start, 8)

    def lengths(self, rows: np.ndarray) -> np.ndarray:
        if self._whole is not None:
            return self._whole_lengths[rows]
        if isinstance(self._ids, TextArray):
            parts, places = pick_rows(self._ids, self._ids.lengths, rows)
            return np.concatenate([np.zeros(0, np.int64), *parts])[places]
        return text_lengths(self._ids[rows]) if self._is_text else np.full(len(rows), 8)

    def _as_arrow(self, values: Any) -> Any:
        import pyarrow

        return pyarrow.array(values, self._type)
