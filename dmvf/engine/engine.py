"""One job's passes: the engine reads their inputs, runs them on threads or a cluster, and places their results."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from dmvf.engine.arguments import require_same_rows
from dmvf.engine.blas import one_blas_thread
from dmvf.engine.collections import DaskMatrix
from dmvf.engine.graphs import Work
from dmvf.engine.layout import Layout
from dmvf.engine.lending import Lent
from dmvf.engine.link import list_workers, require_among
from dmvf.engine.on_worker import WorkerLost
from dmvf.engine.passes import Needs, Pass, Spec, spec
from dmvf.engine.placed import PlacedMatrix, WorkerRows
from dmvf.engine.plan import Plan, make_plan, store_bytes_before_plan
from dmvf.engine.resources import active_client, find_resources
from dmvf.engine.shelves import LocalShelf, Shelf
from dmvf.engine.shipping import run_on_cluster
from dmvf.engine.signals import raise_if_stopped
from dmvf.engine.threads import run_here, run_on_threads
from dmvf.engine.views import KeptViews, Views
from dmvf.engine.workers import Workers
from dmvf.errors import InputError
from dmvf.kernels.blocks import slices
from dmvf.storage import files
from dmvf.storage.chunks import ChunkedArray
from dmvf.storage.collections import as_dask_array, is_dask, verify_own_sources
from dmvf.storage.frames import index_frames, is_dask_frame
from dmvf.storage.ids import id_blocks
from dmvf.storage.matrices import STREAM_BYTES, Matrix, SparseMatrix
from dmvf.storage.opening import as_matrix
from dmvf.storage.pairing import require_same_ids
from dmvf.storage.scratch import Scratch
from dmvf.storage.writing import blocks_of, named_as_frame, store_blocks, store_frame

Result = TypeVar("Result")
# One row for each sample. These outlive the engine: they are in memory or on scratch storage.
StoredRows = np.ndarray | ChunkedArray
# Each is written once, by one pass.
Rows = StoredRows | WorkerRows


class Engine:
    """Use as a context manager: `open` the inputs, `make_plan`, `prepare` them, then `run` passes."""

    plan: Plan
    takes_missing_rows = False

    def __init__(self, max_memory: str | int | None, n_jobs: int | None, work_dir: files.Location | None) -> None:
        self._client = active_client()
        self.resources = find_resources(max_memory, n_jobs, list_workers(self._client) if self._client else [])
        self.scratch, self._work_dir = Scratch(work_dir), work_dir
        # Hears of lost workers, and of what makes a cluster slower than it might be.
        self.report: Callable[[str], object] = lambda _: None
        self._cleanup = ExitStack()

    def __enter__(self) -> "Engine":
        self._cleanup.enter_context(one_blas_thread())
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        self._cleanup.close()
        if error_type is not None:
            self.scratch.remove()

    def open(self, sources: Mapping[str, Any], fitted: Sequence[tuple[Any, Any]] = ()) -> list[Matrix]:
        """Open matrices about the same samples. Dask collections are computed once: on the workers, or to scratch.

        For new samples, `fitted` has each view's feature names and reading options.
        """
        opened = {name: self._open(name, x) for name, x in index_frames(sources, fitted).items()}
        require_same_rows({name if is_dask(x) else x.name: x.shape for name, x in opened.items()})
        require_same_ids([x for x in opened.values() if not is_dask(x)])
        matrices = [self._compute(name, x) if is_dask(x) else x for name, x in opened.items()]
        for (name, declared), matrix in zip(opened.items(), matrices, strict=True):
            if matrix.shape != declared.shape:
                raise InputError(
                    f"{name} claims the shape {declared.shape}, but its chunks make {matrix.shape}. "
                    "Give the Dask array its true chunks."
                )
        return matrices

    def make_plan(self, matrices: Sequence[Matrix], dtype: np.dtype, needs: Needs) -> Plan:
        self.plan = make_plan(matrices, dtype, needs, self.resources)
        return self.plan

    def prepare(self, matrices: Sequence[Matrix], repeated: bool = False) -> list[Matrix]:
        """Put the planned matrices where the tasks will read them. Workers keep those that are read `repeated`ly."""
        if self.plan.n_workers:
            self._workers.place(len(self.plan.spans), self.plan.store_bytes)
        return [self.share(self._prepare(matrix), repeated) for matrix in matrices]

    def share(self, matrix: Matrix, repeated: bool) -> Matrix:
        """Return a matrix of the driver's in a form that tasks can read."""
        if not self.plan.n_workers:
            return matrix
        source = matrix if isinstance(matrix, DaskMatrix) else Lent(matrix, self.report)
        return PlacedMatrix(matrix, source, self._workers.new_shelf() if repeated else None, self.plan.block_rows)

    def keep(self, views: Views) -> Views:
        """Return views for repeated passes, which hold on to their prepared blocks if the plan has room."""
        return KeptViews(views, self.new_shelf(math.inf)) if self.plan.keeps_blocks else views

    def run(self, declared: Pass, rows: Sequence[Any], shared: Sequence[Any] = (), *, lasting: bool = False) -> Any:
        """Run a pass over all rows. Returns the arrays that it writes and then its total, or the only one of them.

        Each of `rows` is a source, as `read_rows` describes; a `range` gives the step its rows' indices. On a
        cluster, the arrays stay on the workers unless they are to be `lasting`.

        If a worker is lost, the pass runs again, unless it reads arrays that stayed on the workers. Then it raises
        `WorkerLost`, as `run_over` and `map` always do, for the `attempt` or the fit that made those to catch.
        """

        def run() -> Any:
            if self.plan.n_workers:
                self._workers.rebalance()
            return self.run_over(self.layout(), declared, rows, shared, lasting=lasting)

        return run() if any(isinstance(source, WorkerRows) for source in rows) else self.attempt(run)

    def run_over(
        self,
        layout: Layout,
        declared: Pass,
        rows: Sequence[Any],
        shared: Sequence[Any] = (),
        *,
        lasting: bool = False,
        mail: Any = None,
    ) -> Any:
        """Do as `run` does, with other tasks and blocks than the plan's, and only once."""
        raise_if_stopped()
        outputs = tuple(self._new_output(row, layout, lasting) for row in declared.writes)
        work = Work(declared, layout, tuple(shared), outputs, mail)
        if self.plan.n_workers:
            total = run_on_cluster(work, [self._for_workers(source) for source in rows], self._workers)
        else:
            total = run_on_threads(work, rows, self.plan.n_threads)
        results = [*(map(self.lasting, outputs) if lasting else outputs), *([] if total is None else [total])]
        return results[0] if len(results) == 1 else tuple(results)

    def collect(self, source: Any) -> list[Any]:
        """Bring each block of a source to the driver, leaving out None."""
        return self.run(Pass(_as_it_is), [source])

    def map(self, function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        """Return `function(item)` for every item, in order, leaving out None."""
        return self.run_over(self.layout_of(len(items)), Pass(partial(_on_item, function)), [items]) if items else []

    def run_here(self, jobs: Sequence[Callable[[], Result]]) -> list[Result]:
        """Run independent jobs on the driver, in threads unless the whole job is too small for them."""
        n_threads = self.resources.driver_threads if self.plan.n_workers else self.plan.n_threads
        return run_here(jobs, 1 if len(self.plan.spans) == 1 else n_threads)

    def attempt(self, function: Callable[[], Result]) -> Result:
        """Call a function, and again whenever a worker is lost. It must use no rows that workers held before."""
        return self._workers.attempt(function) if self.plan.n_workers else function()

    def recover(self, loss: WorkerLost, n_losses: int) -> None:
        """Go on without a lost worker, after a `WorkerLost` that no attempt caught."""
        self._workers.recover(loss, n_losses)

    def layout(self, spans: Sequence[slice] | None = None, block_rows: int | None = None) -> Layout:
        """Return the plan's tasks and blocks. Other `spans` of the same rows run where their first rows are."""
        homes = tuple(self._workers.homes) if self.plan.n_workers else ()
        planned = Layout(self.plan.spans, block_rows or self.plan.block_rows, homes)
        if spans is None:
            return planned
        return Layout(tuple(spans), planned.block_rows, homes and tuple(planned.home_of(s.start) for s in spans))

    def layout_of(self, n_items: int) -> Layout:
        """Split items, such as a shuffle's groups, into enough tasks to even out unequal ones."""
        n_tasks = 1 if self.plan.n_slots == 1 else 4 * self.plan.n_slots
        spans, homes = slices(n_items, -(-n_items // n_tasks)), self.layout().homes
        return Layout(tuple(spans), 1, homes and tuple(homes[s.start * len(homes) // n_items] for s in spans))

    def new_shelf(self, memory_bytes: float) -> Shelf:
        """Return a place for values that tasks make. On threads, `memory_bytes` of them stay in memory."""
        return self._workers.new_shelf() if self.plan.n_workers else LocalShelf(memory_bytes, self.scratch)

    def new_rows(self, row_shape: tuple[int, ...], dtype: DTypeLike) -> StoredRows:
        """Return a per-sample array to be filled block by block."""
        shape = (self.plan.n_rows, *row_shape)
        if self.plan.results_in_memory:
            return np.empty(shape, dtype)
        rows = ChunkedArray(self.scratch.new_folder(), shape, dtype, self.plan.block_rows)
        self.scratch.tie(rows.url, rows)
        return rows

    def copy_rows(self, source: Any, dtype: DTypeLike) -> Rows:
        """Return a per-sample array with the values of a stored array or a dense matrix."""
        copying = Pass(_as_it_is, writes=(spec(*source.shape[1:], dtype=dtype),))
        return self.run(copying, [self.share(source, False) if isinstance(source, Matrix) else source])

    def lasting(self, rows: Rows) -> StoredRows:
        """Return rows that outlive the workers."""
        if not isinstance(rows, WorkerRows):
            return rows
        stored = self._store_rows(rows, url := self.scratch.new_folder())
        self.scratch.tie(url, stored)
        return stored

    @cached_property
    def _workers(self) -> Workers:
        self._cleanup.callback(files.remove, overflow := self.scratch.new_folder())
        workers = Workers(self._client, store_bytes_before_plan(self.resources), overflow, self.report)
        return self._cleanup.enter_context(workers)

    def _new_output(self, row: Spec, layout: Layout, lasting: bool) -> Rows:
        if not self.plan.n_workers:
            return self.new_rows(row.shape, row.dtype)
        if lasting:
            stored = self.new_rows(row.shape, row.dtype)
            if self._workers.can_write(stored.url, self.scratch.url):  # type: ignore[union-attr]
                return stored
        return WorkerRows(self._workers.new_shelf(), layout, row, self._store_rows)

    def _store_rows(self, rows: WorkerRows, url: str) -> ChunkedArray:
        """Write a chunk for each block: from the workers if they can, and otherwise through the driver."""
        stored = ChunkedArray(url, rows.shape, rows.dtype, rows.layout.block_rows)
        files.make_folder(url)
        is_scratch = files.contains(self.scratch.url, url)
        if self._workers.can_write(url, self.scratch.url if is_scratch else url.rsplit("/", 2)[0]):
            checksums = self.run_over(rows.layout, Pass(_write_chunk), [rows, range(len(rows))], [stored])
        else:
            checksums = [stored.write_chunk(block, rows[block]) for block in slices(len(rows), stored.chunk_rows)]
        stored.write_metadata(checksums)
        return stored

    def _for_workers(self, source: Any) -> Any:
        if isinstance(source, WorkerRows):
            require_among(source.layout.homes, self._workers.addresses)
        return Lent(source) if isinstance(source, StoredRows) else source

    def _open(self, name: str, source: Any) -> Any:
        if not is_dask_frame(source):
            opened = (as_dask_array if is_dask(source) else as_matrix)(source, name)
            if isinstance(opened, SparseMatrix):
                opened.hides_missing = not self.takes_missing_rows
            return opened
        ids = Scratch(self._work_dir)
        if self._client:
            values = DaskMatrix(source, name, self._workers)
            matrix = named_as_frame(values, source, id_blocks(values.ids()), ids)
        else:
            self._cleanup.callback(files.remove, url := self.scratch.new_folder())
            matrix = store_frame(url, source, name, ids)
        if matrix.row_ids is not None:  # The results are named after this engine has closed.
            ids.tie(ids.url, matrix.row_ids)
        return matrix

    def _compute(self, name: str, array: Any) -> Matrix:
        if not self._client:
            return self._copy(name, blocks_of(array, name, self._work_dir))
        verify_own_sources(array)
        return DaskMatrix(array, name, self._workers)

    def _prepare(self, matrix: Matrix) -> Matrix:
        if matrix.name in self.plan.loaded:
            return matrix.loaded()
        if matrix.name in self.plan.copied:
            # The taller the bands, the fewer times a tall chunk is decoded.
            band_bytes = STREAM_BYTES if self.plan.n_workers else self.plan.thread_bytes // 2
            return self._copy(matrix.name, matrix.stream(band_bytes))
        return matrix

    def _copy(self, name: str, blocks: Any) -> Matrix:
        url = self.scratch.new_folder()
        self._cleanup.callback(files.remove, url)
        return store_blocks(url, blocks, name)


def _as_it_is(block: Any) -> Any:
    return block


def _on_item(function: Callable[[Any], Any], items: Sequence[Any]) -> Any:
    return function(items[0])


def _write_chunk(block: np.ndarray, rows: range, stored: ChunkedArray) -> int:
    return stored.write_chunk(slice(rows.start, rows.stop), block)
