"""A pass as a Dask graph: `map_blocks` over arrays of row blocks, then sums in a fixed order.

Each input is a Dask array with a chunk for each task, which holds that task's blocks. No pass's graph refers to
another's, so the scheduler keeps no lineage.
"""

import copy
import functools
import pickle
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import cloudpickle
import numpy as np
from dask.task_spec import DataNode, Task, TaskRef
from dask.utils import funcname

from dmvf.engine.allocator import reuse_freed_blocks
from dmvf.engine.blas import touch_blas_buffer
from dmvf.engine.layout import Layout, read_blocks, slices_of
from dmvf.engine.packing import pack
from dmvf.engine.passes import Pass, add_totals, allocate
from dmvf.errors import DmvfError

# Bounds the rounding error of float32 sums: a longer task adds up several totals.
MAX_SUMMED_ROWS = 1 << 18
PAYLOAD_KEY = "dmvf-payload"


@dataclass
class Work:
    """One run of a pass, but for its inputs by row."""

    declared: Pass
    layout: Layout
    shared: tuple[Any, ...]
    outputs: tuple[Any, ...]
    mail: Any = None  # the shuffle that the step sends rows through

    @property
    def name(self) -> str:
        return funcname(self.declared.step).strip("_")

    def run(self, task: int, inputs: Sequence[Iterator[Any]], is_stopped: Callable[[], bool]) -> Any:
        """Return the task's total."""
        reuse_freed_blocks()
        touch_blas_buffer()
        span, sums = self.layout.spans[task], self.declared.sums
        if self.mail is not None:
            self._step_through(span, inputs, is_stopped, outbox := self.mail.outbox(span))
            return outbox.close()
        if sums is None:
            results = self._step_through(span, inputs, is_stopped)
            return None if self.outputs else results
        total, blocks_at_once = None, max(MAX_SUMMED_ROWS // self.layout.block_rows, 1)
        # A thread's task is short enough as it is, and has room for one total only.
        for part in slices_of(span, blocks_at_once * self.layout.block_rows) if self.layout.homes else [span]:
            self._step_through(part, inputs, is_stopped, share := allocate(sums))
            total = share if total is None else add_totals(total, share)
        return total

    def _step_through(
        self, span: slice, inputs: Sequence[Iterator[Any]], is_stopped: Callable[[], bool], *total: Any
    ) -> list[Any]:
        """Write each block's results to the outputs. If there are none, return them."""
        results = []
        for rows in self.layout.blocks(span):
            if is_stopped():
                break
            empty = [self._empty_block(rows)] if self.declared.fills else []
            result = self.declared.step(*map(next, inputs), *self.shared, *total, *empty)
            if self.outputs:
                for output, block in zip(self.outputs, result if len(self.outputs) > 1 else [result], strict=True):
                    output[rows] = block  # NumPy skips a block that is already in place.
            elif result is not None and not total:
                results.append(result)
            empty.clear()
            result = block = None  # The next block needs their room.
        return results

    def _empty_block(self, rows: slice) -> np.ndarray:
        (output,) = self.outputs
        if isinstance(output, np.ndarray):
            return output[rows]
        return np.empty((rows.stop - rows.start, *output.shape[1:]), output.dtype)


class Payload:
    """What all tasks of a pass depend on. Threads share this very object."""

    def __init__(self, work: Work, sources: Sequence[Any]) -> None:
        self._parts: list[Any] = [work, *sources]

    def part(self, index: int) -> Any:
        """Return the work for 0, and after it each source."""
        return self._parts[index]

    def run(self, chunks: Sequence["Chunk"]) -> "Partial":
        if self.is_stopped():
            return Partial(None)
        work: Work = self.part(0)
        return Partial(work.run(chunks[0].task, [chunk.blocks(work.layout) for chunk in chunks], self.is_stopped))

    def is_stopped(self) -> bool:
        return not self._parts

    def stop(self) -> None:
        """Stop threads that are still running, and let go of the arrays without waiting for the collector."""
        self._parts = []


@dataclass(frozen=True)
class Chunk:
    """One task's rows of one input. They may exceed memory, so they come a block at a time."""

    payload: Payload
    source: int
    task: int

    def blocks(self, layout: Layout) -> Iterator[Any]:
        return read_blocks(self.payload.part(1 + self.source), layout, layout.spans[self.task])


@dataclass
class Partial:
    """A task's total. It tells Dask its true size, from which Dask places the sums."""

    total: Any
    # For the driver to raise. Raised on a worker, Dask would bury the message under its own report.
    error: DmvfError | None = None

    def __sizeof__(self) -> int:
        return pack(self.total, any_code=True).nbytes

    def get(self) -> Any:
        if self.error is not None:
            raise self.error
        return self.total


def map_step(n_sources: int, heights: tuple[int, ...]) -> Any:
    """Return the Dask array of the tasks' totals. Its graph takes the payload from the key `PAYLOAD_KEY`."""
    import dask.array

    payload, meta = dask.delayed(None, name=PAYLOAD_KEY), np.empty(0, object)
    inputs = [
        dask.array.map_blocks(_chunk, payload, index, chunks=(heights,), meta=meta, name=f"dmvf-input{index}")
        for index in range(n_sources)
    ]
    return dask.array.map_blocks(_apply_step, *inputs, meta=meta, name="dmvf-step")


def pass_graph(
    work: Work, n_sources: int, payload: Any, add: Callable[..., Partial], n_results: int = 1
) -> tuple[dict[Any, Any], list[Any]]:
    """Return the graph of a pass, and the keys of the at most `n_results` totals that it leaves.

    `payload` is a `Payload`, or a future of one. The second part of each key is the first task that it depends on.
    """
    token, given = uuid.uuid4().hex, TaskRef(payload.key) if hasattr(payload, "key") else DataNode(None, payload)
    steps = _fused_steps(n_sources, tuple(span.stop - span.start for span in work.layout.spans))
    level = [(f"dmvf-{work.name}-{token}", task) for task in range(len(steps))]
    graph: dict[Any, Any] = {key: Task(key, _run_fused, step, given) for key, step in zip(level, steps, strict=True)}

    def add_task(left: Any, right: Any) -> Any:
        key = f"dmvf-sum-{token}", left[1], len(graph)
        graph[key] = Task(key, add, TaskRef(left), TaskRef(right))
        return key

    while len(level) > n_results:
        level = _add_pairs(level, add_task)
    return graph, level


def sum_in_order(totals: list[Any], add: Callable[[Any, Any], Any] = add_totals) -> Any:
    """Add pairs, as the graph does."""
    while len(totals) > 1:
        totals = _add_pairs(totals, add)
    return totals[0]


def add_in_place(left: Partial, right: Partial) -> Partial:
    if error := left.error or right.error:
        return Partial(None, error)
    return Partial(add_totals(left.total, right.total))


def add_to_copy(left: Partial, right: Partial) -> Partial:
    """A cluster may run a task twice, so there a sum must leave its inputs as they are."""
    return add_in_place(copy.deepcopy(left), right)


@functools.lru_cache(32)
def _fused_steps(n_sources: int, heights: tuple[int, ...]) -> list[bytes]:
    """Fused, a task reads and computes in one place, so its blocks never travel.

    Building and pickling the tasks takes longer than a small pass, so all passes of one shape share them.
    """
    from dask.blockwise import optimize_blockwise

    totals = map_step(n_sources, heights)
    graph = optimize_blockwise(totals.dask, keys := totals.__dask_keys__())
    return [cloudpickle.dumps(graph[key]) for key in keys]


def _run_fused(step: bytes, payload: Payload) -> Partial:
    return _unpickled(step)({PAYLOAD_KEY: payload})


_unpickled = functools.lru_cache(1024)(pickle.loads)


def _add_pairs(level: list[Any], add: Callable[[Any, Any], Any]) -> list[Any]:
    sums = [add(*pair) for pair in zip(level[::2], level[1::2], strict=False)]
    return sums + level[2 * len(sums) :]


def _chunk(payload: Payload, source: int, block_id: Any = None) -> Chunk:
    return Chunk(payload, source, block_id[0])


def _apply_step(*chunks: Chunk) -> Partial:
    return chunks[0].payload.run(chunks)
