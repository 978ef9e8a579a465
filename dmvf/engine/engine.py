"""One job's access to threads or a cluster, its plan and its scratch storage."""

import uuid
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from dmvf.engine.arguments import require_same_rows
from dmvf.engine.blas import one_blas_thread
from dmvf.engine.passes import Pass, ShippedPass, Step, Total, run_here, run_on_cluster, run_on_threads
from dmvf.engine.plan import Needs, Plan, make_plan
from dmvf.engine.resources import active_client, find_resources
from dmvf.engine.signals import raise_if_stopped
from dmvf.engine.views import KeptViews, Views
from dmvf.engine.workers import check_workers, list_workers
from dmvf.kernels.blocks import slices
from dmvf.storage import files
from dmvf.storage.chunks import ChunkedArray, rows_per_chunk
from dmvf.storage.collections import as_dask_array, is_dask
from dmvf.storage.frames import index_frames, is_dask_frame
from dmvf.storage.ids import TextArray, id_slices
from dmvf.storage.matrices import STREAM_BYTES, Matrix, SparseMatrix
from dmvf.storage.opening import as_matrix
from dmvf.storage.pairing import require_same_ids
from dmvf.storage.scratch import Scratch
from dmvf.storage.writing import blocks_of, store_blocks, store_frame

# One row for each sample, in memory or on scratch storage. Each is written once, by one pass.
Rows = np.ndarray | ChunkedArray


class Engine:
    """Use as a context manager: `open` the inputs, `prepare` them, then run passes."""

    plan: Plan
    takes_missing_rows = False

    def __init__(self, max_memory: str | int | None, n_jobs: int | None, work_dir: files.Location | None) -> None:
        self._client = active_client()
        self.resources = find_resources(max_memory, n_jobs, list_workers(self._client) if self._client else [])
        self.scratch, self._work_dir = Scratch(work_dir), work_dir
        self._cleanup = ExitStack()

    def __enter__(self) -> "Engine":
        self._cleanup.enter_context(one_blas_thread())
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        self._cleanup.close()
        if error_type is not None:
            self.scratch.remove()

    def open(self, sources: Mapping[str, Any], fitted: Sequence[tuple[Any, Any]] = ()) -> list[Matrix]:
        """Open matrices about the same samples. Dask collections are computed once, to scratch storage.

        For new samples, `fitted` has each view's feature names and reading options.
        """
        opened = {name: self._open(name, x) for name, x in index_frames(sources, fitted).items()}
        require_same_rows({name if is_dask(x) else x.name: x.shape for name, x in opened.items()})
        require_same_ids([x for x in opened.values() if not is_dask(x)])
        return [self._copy(name, blocks_of(x, name, self._work_dir)) if is_dask(x) else x for name, x in opened.items()]

    def make_plan(self, matrices: Sequence[Matrix], dtype: np.dtype, needs: Needs) -> Plan:
        self.plan = make_plan(matrices, dtype, needs, self.resources)
        return self.plan

    def prepare(self, matrices: Sequence[Matrix]) -> list[Matrix]:
        """Put the planned matrices where the tasks will read them."""
        if self._client:
            folder = self.scratch.new_folder()
            files.write(f"{folder}/probe", b"")
            check_workers(self._client, [matrix.urls[0] for matrix in matrices if matrix.urls], folder)
            files.remove(folder)
        return [self._prepare(matrix) for matrix in matrices]

    def share(self, matrix: Matrix) -> Matrix:
        """Return a matrix that the driver made, in a form that tasks can read."""
        return self._copy(matrix.name, matrix.stream()) if self._client else matrix

    def keep(self, views: Views) -> Views:
        """Return views for repeated passes, which hold on to their blocks if the plan has room."""
        return KeptViews(views) if self.plan.keeps_blocks else views

    def new_rows(self, row_shape: tuple[int, ...], dtype: DTypeLike) -> Rows:
        """Return a per-sample array for a pass to fill, block by block."""
        shape = (self.plan.n_rows, *row_shape)
        if self.plan.results_in_memory:
            return np.empty(shape, dtype)
        rows = ChunkedArray(self.scratch.new_folder(), shape, dtype, self.plan.block_rows)
        self.scratch.tie(rows.url, rows)
        return rows

    def copy_rows(self, source: Any, dtype: DTypeLike) -> Rows:
        """Return a per-sample array with the values of one that perhaps only the driver can read."""
        copy = self.new_rows(source.shape[1:], dtype)
        for rows in slices(len(copy), self.plan.block_rows):
            copy[rows] = np.asarray(source[rows])
        return copy

    def map_reduce(self, step: Step[Total], zero: Callable[[], Total], group_rows: int | None = None) -> Total:
        """Call `step(rows, total)` for every block, and return the sum of the tasks' totals.

        With `group_rows`, each call is a task of its own and covers that many rows.
        """
        spans = slices(self.plan.n_rows, group_rows) if group_rows else self.plan.spans
        return self._run(Pass(step, zero, group_rows or self.plan.block_rows), spans)

    def collect(self, step: Callable[[slice], Any], group_rows: int | None = None) -> list[Any]:
        """Return `step(rows)` for every block, in order, leaving out None."""
        return self.map_reduce(partial(_append_result, step), list, group_rows)

    def map(self, function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        """Return `function(item)` for every item, in order, leaving out None. Each call is a task."""
        step = partial(_append_result, partial(_call_on_item, function, items))
        return self._run(Pass(step, list, 1), slices(len(items), 1)) if items else []

    def run_here(self, jobs: Sequence[Callable[[], Total]]) -> list[Total]:
        """Run independent jobs on the driver, in threads unless the whole job is too small for them."""
        is_small = len(self.plan.spans) == 1
        return run_here(jobs, 1 if is_small else self.resources.driver_threads if self._client else self.plan.n_threads)

    def _open(self, name: str, source: Any) -> Any:
        if not is_dask_frame(source):
            opened = (as_dask_array if is_dask(source) else as_matrix)(source, name)
            if isinstance(opened, SparseMatrix):
                opened.hides_missing = not self.takes_missing_rows
            return opened
        ids = Scratch(self._work_dir)
        self._cleanup.callback(files.remove, url := self.scratch.new_folder())
        matrix = store_frame(url, source, name, ids)
        if matrix.row_ids is not None:  # The results are named after this engine has closed.
            ids.tie(ids.url, matrix.row_ids)
        return matrix

    def _run(self, work: Pass, spans: Sequence[slice]) -> Any:
        raise_if_stopped()
        if self._client:
            with closing(ShippedPass(work, self.scratch)) as shipped:
                return run_on_cluster(shipped, spans, self._client)
        with closing(work):
            return work.run(spans[0]) if len(spans) == 1 else run_on_threads(work, spans, self.plan.n_threads)

    def _prepare(self, matrix: Matrix) -> Matrix:
        if matrix.name in self.plan.loaded:
            return matrix.loaded()
        if matrix.name in self.plan.copied:
            # The taller the bands, the fewer times a tall chunk is decoded.
            return self._copy(
                matrix.name, matrix.stream(STREAM_BYTES if matrix.in_memory else self.plan.thread_bytes // 2)
            )
        return matrix

    def _copy(self, name: str, blocks: Any) -> Matrix:
        url = self.scratch.new_folder()
        self._cleanup.callback(files.remove, url)
        return store_blocks(url, blocks, name)


def as_dask(rows: Rows | TextArray) -> Any:
    """Wrap a per-sample array lazily. Its scratch files last as long as the result does."""
    import dask.array

    stored = rows.chunk_rows if isinstance(rows, ChunkedArray) else 1
    height = stored * max(8 * rows_per_chunk(rows.shape[1:], rows.dtype) // stored, 1)
    heights = tuple(run.stop - run.start for run in id_slices(rows)) if isinstance(rows, TextArray) else height
    return dask.array.map_blocks(
        partial(_read_chunk, rows),
        chunks=dask.array.core.normalize_chunks((heights, *rows.shape[1:]), rows.shape),
        meta=np.empty((0,) * len(rows.shape), rows.dtype),
        dtype=rows.dtype,
        name=f"dmvf-rows-{uuid.uuid4().hex}",
    )


def _read_chunk(rows: Rows | TextArray, block_info: Any = None) -> np.ndarray:
    return rows[slice(*block_info[None]["array-location"][0])]


def _append_result(step: Callable[[slice], Any], rows: slice, results: list[Any]) -> None:
    if (result := step(rows)) is not None:
        results.append(result)


def _call_on_item(function: Callable[[Any], Any], items: Sequence[Any], place: slice) -> Any:
    return function(items[place.start])
