"""One pass over the rows as a Dask graph: `map_blocks` over spans of rows, then a sum in a fixed order.

A pass is declared by a block step and a running total. `step(rows, total)` adds one block's share to `total`,
which `zero()` makes. Totals are dataclasses, tuples, arrays and numbers, which are added, or lists, which are
joined. No pass's graph refers to another's, so the scheduler keeps no lineage.
"""

import copy
import dataclasses
import functools
import pickle
import uuid
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import cloudpickle
import dask.threaded
import numpy as np
from dask.sizeof import sizeof

from dmvf.engine.blas import one_blas_thread, touch_blas_buffer
from dmvf.engine.resources import reuse_freed_blocks
from dmvf.errors import DmvfError
from dmvf.kernels.blocks import aligned_empty
from dmvf.storage import files
from dmvf.storage.scratch import Scratch

Total = TypeVar("Total")
Step = Callable[[slice, Total], object]
# Larger arrays go through the store, not the scheduler.
_INLINE_BYTES = 32 << 10
_WORK_KEY = "dmvf-work"


class Pass:
    """The work of one pass, for threads that share this process's memory."""

    def __init__(self, step: Step[Any], zero: Callable[[], Any], block_rows: int) -> None:
        self._work: tuple[Step[Any], Callable[[], Any]] | None = (step, zero)
        self._block_rows = block_rows

    def run(self, span: slice) -> Any:
        if self._work is None:
            return None
        reuse_freed_blocks()
        touch_blas_buffer()
        step, zero = self._work
        total = zero()
        for start in range(span.start, span.stop, self._block_rows):
            if self._work is None:
                break
            step(slice(start, min(start + self._block_rows, span.stop)), total)
        return total

    def close(self) -> None:
        """Stop threads that are still running, and let go of the arrays without waiting for the collector."""
        self._work = None


class ShippedPass:
    """A pass for a cluster's workers. They read its large arrays from scratch storage, which outlives them."""

    def __init__(self, work: Pass, scratch: Scratch) -> None:
        large: list[pickle.PickleBuffer] = []

        def is_inline(buffer: pickle.PickleBuffer) -> bool:
            if buffer.raw().nbytes > _INLINE_BYTES:
                large.append(buffer)
            return buffer.raw().nbytes <= _INLINE_BYTES

        # The pickle travels in the task graph. Only raw numbers go to files.
        self._pickle = cloudpickle.dumps(work, protocol=5, buffer_callback=is_inline)
        self._sizes = [buffer.raw().nbytes for buffer in large]
        self._folder = scratch.new_folder() if large else None
        for index, buffer in enumerate(large):
            files.write_checked(f"{self._folder}/{index}", np.frombuffer(buffer.raw(), np.uint8))

    def run(self, span: slice) -> Any:
        try:
            buffers = [files.read_checked(f"{self._folder}/{i}", aligned_empty(n)) for i, n in enumerate(self._sizes)]
            with one_blas_thread():
                return pickle.loads(self._pickle, buffers=buffers).run(span)
        except DmvfError as error:
            # The driver raises it. Raised here, Dask would bury the message under its own report.
            return error.with_traceback(None)

    def close(self) -> None:
        if self._folder:
            files.remove(self._folder)


def run_on_threads(work: Pass, spans: Sequence[slice], n_threads: int) -> Any:
    graph, key = _graph_for_threads(_heights(spans))
    return dask.threaded.get({**graph, _WORK_KEY: work}, key, num_workers=n_threads).total


def run_on_cluster(work: ShippedPass, spans: Sequence[slice], client: Any) -> Any:
    # A cluster may run a task twice, so there a sum must leave its inputs as they are.
    graph = _build_graph(_heights(spans), _add_copies, functools.partial(_run_span, work))
    total = graph.compute(optimize_graph=False, scheduler=client).total
    if isinstance(total, DmvfError):
        raise total
    return total


def run_here(jobs: Sequence[Callable[[], Total]], n_threads: int) -> list[Total]:
    """Run small independent jobs on the driver's threads."""
    if n_threads == 1 or len(jobs) == 1:
        return [job() for job in jobs]
    graph = {("dmvf-job", index): (job,) for index, job in enumerate(jobs)}
    return list(dask.threaded.get(graph, list(graph), num_workers=n_threads))


def add_totals(left: Any, right: Any) -> Any:
    """Add `right` to `left`, in place where possible."""
    if isinstance(left, DmvfError) or isinstance(right, DmvfError):
        return left if isinstance(left, DmvfError) else right
    if left is None or right is None:
        return None
    if dataclasses.is_dataclass(left):
        for name, value in vars(right).items():
            setattr(left, name, add_totals(getattr(left, name), value))
    elif isinstance(left, tuple):
        left = tuple(map(add_totals, left, right))
    else:
        left += right
    return left


@dataclasses.dataclass
class _Partial:
    """A task's result. It tells Dask its true size, from which Dask places tasks and decides what to spill."""

    total: Any

    def __sizeof__(self) -> int:
        return _size_of(self.total)


def _size_of(total: Any) -> int:
    if dataclasses.is_dataclass(total):
        total = tuple(vars(total).values())
    return sum(map(_size_of, total)) if isinstance(total, tuple) else sizeof(total)


def _heights(spans: Sequence[slice]) -> tuple[int, ...]:
    return tuple(span.stop - span.start for span in spans)


@functools.lru_cache(8)
def _graph_for_threads(heights: tuple[int, ...]) -> tuple[dict[Any, Any], Any]:
    """Building a graph takes longer than a small pass, so passes share one, and differ in the value of one key."""
    total = _build_graph(heights, add_totals, _run_span, dask.delayed(None, name=_WORK_KEY))
    return dict(total.dask), total.key


def _build_graph(heights: tuple[int, ...], add: Callable[..., Any], run: Callable[..., Any], *arguments: Any) -> Any:
    import dask.array

    token = uuid.uuid4().hex
    partial_totals = dask.array.map_blocks(
        run, *arguments, chunks=(heights,), meta=np.empty(0, object), name=f"dmvf-blocks-{token}"
    )
    level, numbers = list(partial_totals.to_delayed(optimize_graph=False)), iter(range(len(heights)))
    while len(level) > 1:
        pairs = zip(level[::2], level[1::2], strict=False)
        sums = [dask.delayed(add)(*pair, dask_key_name=(f"dmvf-sum-{token}", next(numbers))) for pair in pairs]
        level = sums + level[2 * len(sums) :]
    return level[0]


def _add_copies(left: Any, right: Any) -> Any:
    return add_totals(copy.deepcopy(left), right)


def _run_span(work: Pass | ShippedPass, block_info: Any = None) -> _Partial:
    return _Partial(work.run(slice(*block_info[None]["array-location"][0])))
