"""Dask arrays and frames on a cluster. They are computed once, and each chunk stays on the worker that made it."""

import bisect
import itertools
import json
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import dask
import numpy as np

from dmvf.engine import on_worker
from dmvf.engine.block_store import Priority
from dmvf.engine.packing import Packed, pack
from dmvf.engine.workers import Workers
from dmvf.errors import ClusterError, DmvfError, InputError
from dmvf.kernels.blocks import Block, Csr, cast, stack
from dmvf.kernels.values.hashing import fingerprint
from dmvf.storage.collections import join_columns
from dmvf.storage.frames import frame_values, is_dask_frame
from dmvf.storage.matrices import STREAM_BYTES, Matrix, to_scipy
from dmvf.storage.opening import as_matrix
from dmvf.storage.spelling import as_ids

# The planner learns the number of a sparse chunk's values at this many of its rows, or at all.
_COUNTED_ROWS = 256


@dataclass(frozen=True)
class _Chunk:
    """What the driver knows of a chunk."""

    home: str
    cuts: list[int]  # the first row of each piece, and after them the height
    width: int
    dtype: np.dtype
    is_sparse: bool
    digest: int
    counts: np.ndarray | None  # some rows, above the number of values before each


class DaskMatrix(Matrix):
    """A Dask collection's values, in bands of chunks. A lost worker's chunks are computed again."""

    arrays = ()

    def __init__(self, collection: Any, name: str, workers: Workers) -> None:
        self.name, self._workers, self._shelf = name, workers, workers.new_shelf()
        self._is_frame = is_dask_frame(collection)
        self._delayed = (
            [[part] for part in collection.to_delayed()] if self._is_frame else collection.to_delayed().tolist()
        )
        places = list(itertools.product(range(len(self._delayed)), range(len(self._delayed[0]))))
        workers.attempt(workers.join)
        self._chunks = workers.attempt(lambda: self._compute(places))
        self._n_across = len(self._delayed[0])
        self._tops = [0, *itertools.accumulate(self._chunks[band, 0].cuts[-1] for band in range(len(self._delayed)))]
        filled = [chunk for chunk in self._chunks.values() if chunk.cuts[-1] and chunk.width]
        if not filled:
            raise InputError(f"{name} is empty: it has no rows.")
        self.shape = self._tops[-1], sum(self._chunks[0, across].width for across in range(self._n_across))
        self.dtype, self.is_sparse = np.result_type(*{chunk.dtype for chunk in filled}), filled[0].is_sparse
        self._require_alike()
        workers.repairable.add(self)

    def __getstate__(self) -> dict[str, Any]:
        wanted = "name", "shape", "dtype", "is_sparse", "_shelf", "_tops", "_n_across"
        chunks = {place: replace(chunk, counts=None) for place, chunk in self._chunks.items()}
        return {**{name: getattr(self, name) for name in wanted}, "_chunks": chunks, "_workers": None}

    def __copy__(self) -> "DaskMatrix":
        copy = object.__new__(DaskMatrix)
        vars(copy).update(vars(self), _original=self)  # They share the chunks, which the original repairs.
        return copy

    @property
    def in_memory(self) -> bool:
        return False

    @property
    def n_values(self) -> int:
        return int(self._values_before(np.array([len(self)]), "right")[0])

    @property
    def nbytes(self) -> int:
        return self.n_values * (self.dtype.itemsize + 4 * self.is_sparse) + 8 * len(self) * self.is_sparse

    def read(self, rows: slice) -> Block:
        return self._read(rows) if self._workers is None else self._workers.attempt(lambda: self._read(rows))

    def block_bytes(self, block_rows: int, itemsize: int) -> np.ndarray:
        edges = np.append(np.arange(0, len(self), block_rows), len(self))
        counts = self._values_before(edges[1:], "right") - self._values_before(edges[:-1], "left")
        return counts * (itemsize + 4) + 8 * block_rows if self.is_sparse else counts * itemsize

    def loaded(self) -> Matrix:
        return as_matrix(to_scipy(stack(list(self.stream()))), self.name)

    def ids(self) -> Iterator[np.ndarray]:
        """Yield a frame's index, in parts."""

        def fetch(band: int) -> np.ndarray:
            ids = json.loads(self._shelf.fetch(self._chunks[band, 0].home, ("ids", band)).tobytes())
            return np.array(ids, object if isinstance(ids[0], str) else np.int64)

        for band in range(len(self._tops) - 1):
            if self._chunks[band, 0].cuts[-1]:
                yield self._workers.attempt(partial(fetch, band))

    def repair(self, lost: Collection[str]) -> None:
        places = [place for place, chunk in self._chunks.items() if chunk.home in lost]
        try:
            chunks = self._compute(places)
        except ClusterError:
            raise
        except Exception as error:  # It was scattered, or what it was made of is gone.
            raise ClusterError(
                f"Part of {self.name} was lost with a worker, and Dask cannot compute it again ({error!r}). "
                "Store it first, with dmvf.write_matrix, and pass the store."
            ) from error
        if any(chunk.digest != self._chunks[place].digest for place, chunk in chunks.items()):
            raise ClusterError(
                f"Part of {self.name} was lost with a worker, and has other values when it is computed again. "
                "Store it first, with dmvf.write_matrix, and pass the store."
            )
        self._chunks.update(chunks)

    def _compute(self, places: Sequence[tuple[int, int]]) -> dict[tuple[int, int], _Chunk]:
        if not places:
            return {}
        link = self._workers.link
        keep = dask.delayed(_Keeper(pack(self._shelf), self.name, self._is_frame, len(self._delayed[0])))
        with dask.annotate(workers=self._workers.addresses):
            tasks = [keep(self._delayed[band][across], band, across) for band, across in places]
        chunks = link.gather(link.client.compute(tasks, optimize_graph=False), self._workers.addresses)
        for chunk in chunks:
            if isinstance(chunk, DmvfError):
                raise chunk
        return dict(zip(places, chunks, strict=True))

    def _read(self, rows: slice) -> Block:
        bands = []
        for band in range(bisect.bisect(self._tops, rows.start) - 1, bisect.bisect_left(self._tops, rows.stop)):
            start, stop = max(rows.start, self._tops[band]), min(rows.stop, self._tops[band + 1])
            if start < stop:
                wanted = slice(start - self._tops[band], stop - self._tops[band])
                places = [(band, across) for across in range(self._n_across) if self._chunks[band, across].width]
                joined = join_columns([to_scipy(self._read_chunk(place, wanted)) for place in places])
                bands.append(cast(as_matrix(joined, self.name).read(slice(0, stop - start)), self.dtype))
        return stack(bands)

    def _read_chunk(self, place: tuple[int, int], rows: slice) -> Block:
        home, cuts = self._chunks[place].home, self._chunks[place].cuts
        tops = cuts[bisect.bisect(cuts, rows.start) - 1 : bisect.bisect_left(cuts, rows.stop)]
        return stack([self._shelf.fetch(home, place, top)[max(rows.start - top, 0) : rows.stop - top] for top in tops])

    def _values_before(self, rows: np.ndarray, side: str) -> np.ndarray:
        """Return a count that is too low on the "left" side, and too high on the "right"."""
        if not self.is_sparse:
            return rows * self.shape[1]
        total = np.zeros(len(rows), np.int64)
        for across in range(self._n_across):
            marks, n_before = [], 0
            for band, top in enumerate(self._tops[:-1]):
                if (counts := self._chunks[band, across].counts) is not None:
                    marks.append(counts + np.array([[top], [n_before]]))
                    n_before = marks[-1][1, -1]
            if marks:
                at, before = np.hstack(marks)
                total += before[
                    np.searchsorted(at, rows) if side == "right" else np.searchsorted(at, rows, "right") - 1
                ]
        return total

    def _require_alike(self) -> None:
        for (band, across), chunk in self._chunks.items():
            expected = self._chunks[band, 0].cuts[-1], self._chunks[0, across].width
            problem = None
            if (chunk.cuts[-1], chunk.width) != expected:
                problem = f"a chunk has the shape {(chunk.cuts[-1], chunk.width)}, where {expected} would fit"
            elif all(expected) and chunk.is_sparse != self.is_sparse:
                problem = "dense and sparse chunks are mixed"
            if problem:
                raise InputError(f"At row {self._tops[band]} of {self.name}, {problem}. Make all chunks alike.")


class _Keeper:
    """The task that puts a chunk into its worker's store, in pieces."""

    __name__ = "dmvf-keep"

    def __init__(self, shelf: Packed, name: str, is_frame: bool, n_across: int) -> None:
        self._shelf, self._name, self._is_frame, self._n_across = shelf, name, is_frame, n_across

    def __call__(self, chunk: Any, band: int, across: int) -> _Chunk | DmvfError:
        try:
            return self._keep(chunk, band, across)
        except DmvfError as error:
            return error.with_traceback(None)

    def _keep(self, chunk: Any, band: int, across: int) -> _Chunk:
        shelf, home = self._shelf.unpack(), on_worker.this_worker().address
        if 0 in chunk.shape:
            return _Chunk(home, [chunk.shape[0]], chunk.shape[1], np.dtype(bool), False, 0, None)
        if self._is_frame:
            # As bytes, they can go to disk like any numbers.
            shelf.put(
                ("ids", band),
                np.frombuffer(json.dumps(as_ids(chunk.index).tolist()).encode(), np.uint8),
                Priority.SOURCE,
            )
        matrix = as_matrix(
            frame_values(chunk, self._name) if self._is_frame else chunk, f"block {band} of {self._name}"
        )
        cuts, digest, offsets = [0], 0, [np.zeros(1, np.int64)]
        for block in matrix.stream(STREAM_BYTES // self._n_across):
            # A copy, since a view would keep the whole chunk in memory.
            shelf.put((band, across), block := cast(stack([block]), block.dtype), Priority.SOURCE, part=cuts[-1])
            digest += fingerprint(cast(block, float), cuts[-1])
            cuts.append(cuts[-1] + len(block))
            if isinstance(block, Csr):
                offsets.append(offsets[-1][-1] + block.indptr[1:])
        counted = np.unique(np.linspace(0, len(matrix), _COUNTED_ROWS, dtype=np.int64))
        counts = np.stack([counted, np.concatenate(offsets)[counted]]) if matrix.is_sparse else None
        return _Chunk(home, cuts, matrix.shape[1], matrix.dtype, matrix.is_sparse, digest, counts)
