"""Choose block sizes, tasks and what stays in memory, or refuse a job that cannot fit its budget.

A plan depends only on shapes, settings and the cluster's size, so a repeated job adds its numbers in the same
order. (`keeps_blocks` also looks at the memory in use; it changes no result.)
"""

import itertools
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import dask
import numpy as np

from dmvf.engine import lending
from dmvf.engine.allocator import release_freed_memory
from dmvf.engine.graphs import MAX_SUMMED_ROWS
from dmvf.engine.passes import Needs
from dmvf.engine.resources import Resources, is_command, resident_bytes
from dmvf.errors import BudgetError
from dmvf.storage.chunks import CHUNK_BYTES, ChunkedArray
from dmvf.storage.foreign import ForeignArray
from dmvf.storage.matrices import MappedMatrix, Matrix

# Python with NumPy, Dask, Numba and scikit-learn, at the peak of compiling the kernels.
RUNTIME_BYTES = 440 * 10**6
# The same without scikit-learn, which commands and workers do not import.
LEAN_RUNTIME_BYTES = 380 * 10**6
# DuckDB's code, if files were converted first. Any job that can spare it leaves this free too.
_HEADROOM_BYTES = 45 * 10**6
# Larger blocks leave the cache, so they are faster only where the running total is larger still.
_BLOCK_BYTES = 16 << 20
# Fewer rows than this make products with wide matrices inefficient.
_EFFICIENT_ROWS = 512
# Multiply-adds that take about as long as scheduling a pass.
_MIN_TASK_WORK = 10**8
_SPARSE_COST = 4
# A cluster's task costs more to schedule, and its total must travel, so it is longer than a thread's.
_MAX_WORKER_TASK_ROWS = 8 * MAX_SUMMED_ROWS
# Multiply-adds that take about as long as a pass's round trip to a cluster, and as sending it one byte.
_ROUND_TRIP_WORK, _BYTE_WORK = 4 * 10**9, 200
# The driver adds up the last few totals if they are small, which saves a round of tasks.
DRIVER_TOTALS, DRIVER_TOTAL_BYTES = 4, 8 << 20
# The planner holds a few numbers for each.
_MAX_BLOCKS = 1 << 20
# Freed blocks are not all returned to the system at once.
_ALLOCATOR_SLACK = 2
# Blocks that come and go leave gaps between those that stay.
_FRAGMENTATION = 1.15
# Below these sizes, the fixed cost of each block, or of each file that carries rows along a graph, sets the speed.
_SANE_ROWS, _SANE_BLOCK_BYTES, _SANE_PIECE_BYTES = 1024, 4 << 20, 256 << 10


@dataclass(frozen=True)
class Plan:
    """How a job will run. Sizes are in bytes; `max_memory` and `peak_memory` are per process."""

    n_rows: int
    dtype: str
    input_bytes: int
    max_memory: int
    peak_memory: int
    scratch_bytes: int
    passes: str
    n_workers: int
    n_threads: int
    thread_bytes: int
    block_rows: int
    spans: tuple[slice, ...]
    results_in_memory: bool
    loaded: tuple[str, ...]
    copied: tuple[str, ...]
    keeps_blocks: bool
    # On a cluster: a worker's memory for the blocks that it keeps, and the most that goes to its own disk.
    store_bytes: int = 0
    worker_disk_bytes: int = 0

    @property
    def n_slots(self) -> int:
        """The number of tasks that run at once."""
        return min(self.n_threads * max(self.n_workers, 1), len(self.spans))

    def to_dict(self) -> dict[str, Any]:
        listed = {
            key: value for key, value in vars(self).items() if key not in ("spans", "thread_bytes", "store_bytes")
        }
        return {**listed, "n_blocks": -(-self.n_rows // self.block_rows), "n_tasks": len(self.spans)}

    def __str__(self) -> str:
        where = f"{self.n_workers} workers of " if self.n_workers else ""
        lines = {
            "input": f"{self.n_rows:,} rows, {format_size(self.input_bytes)}, computed in {self.dtype}",
            "memory": f"up to {format_size(self.peak_memory)} a process, of {format_size(self.max_memory)}",
            "scratch disk": format_size(self.scratch_bytes),
            "passes": self.passes,
            "blocks": f"{self.to_dict()['n_blocks']:,} of {self.block_rows:,} rows",
            "tasks": f"{len(self.spans):,} a pass, on {where}{self.n_threads} threads",
            "per-sample results": "in memory" if self.results_in_memory else "on scratch disk",
            "read into memory": ", ".join(self.loaded) or "nothing",
            "copied to scratch": ", ".join(self.copied) or "nothing",
        }
        if self.n_workers:
            lines["per-sample results"] = "on the workers, and at the end on scratch disk"
            lines["each worker's disk"] = format_size(self.worker_disk_bytes)
        return "\n".join(f"{label:<20}{text}" for label, text in lines.items())


class Shortfall(BudgetError):
    """A refusal that knows the budget with which the job would run."""

    def __init__(self, given: str, needed: int, uses: str) -> None:
        super().__init__(given, needed, uses)
        self.needed = needed

    def __str__(self) -> str:
        given, needed, uses = self.args
        return (
            f"{given}, but this job needs {format_size(needed * 1.01)}: "
            f"{format_size(runtime_bytes())} for Python and its libraries, and the rest for {uses}"
        )


def store_bytes_before_plan(resources: Resources) -> int:
    """Return a worker's memory for a Dask collection's chunks, which leaves room to compute them."""
    return max(resources.worker_memory - LEAN_RUNTIME_BYTES, 0) // 4 * dask.config.get("dmvf.in-memory", True)


def runtime_bytes() -> int:
    return LEAN_RUNTIME_BYTES if is_command.is_set() else RUNTIME_BYTES


def format_size(n_bytes: float) -> str:
    """Decimal units, as in `max_memory="1GB"`."""
    power = min(int(math.log10(max(n_bytes, 1))) // 3, 5)
    return f"{n_bytes / 1000**power:.4g} {('B', 'kB', 'MB', 'GB', 'TB', 'PB')[power]}"


def make_plan(matrices: Sequence[Matrix], dtype: np.dtype, needs: Needs, resources: Resources) -> Plan:
    if 4 * resident_bytes() > resources.driver_memory:
        release_freed_memory()
    planner = _Planner(matrices, dtype, needs, resources, _HEADROOM_BYTES)
    if resources.n_workers and planner.is_small:
        with suppress(Shortfall):
            here = make_plan(matrices, dtype, needs, Resources(resources.driver_memory, resources.driver_threads))
            if here.results_in_memory and all(m.in_memory or m.name in here.loaded for m in matrices):
                return here
    # Fewer threads with sane blocks beat more threads with tiny ones.
    roomy = next((division for division in planner.divisions() if planner.room(division) >= planner.sane_room), None)
    if roomy and (plan := planner.plan_for(roomy)):
        return plan
    tight = _Planner(matrices, dtype, needs, resources, 0)
    if plan := tight.plan_for(tight.divisions()[-1]):
        return plan
    frugal = planner.divisions()[-1]
    least = max(planner.driver_bytes, frugal.fixed_bytes + frugal.n_threads * _ALLOCATOR_SLACK * planner.sane_room)
    budget = min(planner.budget, resources.driver_memory)
    owner = "max_memory, or 70% of a worker's limit," if resources.n_workers else "max_memory"
    raise Shortfall(
        f"{owner} is {format_size(budget)}",
        least,
        f"arrays of {needs.rank:,} × {sum(m.shape[1] for m in matrices):,} features, names, ranked lists and a block "
        "of the input. Raise max_memory, or use dtype float32, fewer components or clusters, or fewer features.",
    )


@dataclass(frozen=True)
class _Division:
    n_threads: int  # in one process
    n_tasks: int
    fixed_bytes: int  # what a computing process holds whatever the block size


class _Planner:
    def __init__(
        self, matrices: Sequence[Matrix], dtype: np.dtype, needs: Needs, resources: Resources, headroom: int
    ) -> None:
        self.runtime_bytes, self._worker_runtime_bytes = runtime_bytes() + headroom, LEAN_RUNTIME_BYTES + headroom
        self.matrices, self.dtype, self.needs, self.resources = matrices, dtype, needs, resources
        self.n_rows = len(matrices[0])
        self.budget = resources.worker_memory or resources.driver_memory
        self.driver_bytes = self.runtime_bytes + needs.driver_bytes
        if resources.n_workers:  # What is sent and received is copied on its way.
            n_totals = DRIVER_TOTALS if needs.total_bytes <= DRIVER_TOTAL_BYTES else 1
            self.driver_bytes += needs.shared_bytes + n_totals * needs.total_bytes
        values = sum(m.n_values * (_SPARSE_COST if m.is_sparse else 1) for m in matrices)
        self._work = values * max(needs.rank, 16) + self.n_rows * needs.row_work
        self.fewest_rows = -(-self.n_rows // _MAX_BLOCKS)
        self._row_bytes = needs.row_bytes + sum(m.nbytes for m in matrices) / self.n_rows
        self.fixed_rows = dask.config.get("dmvf.block-rows", None)

    @property
    def is_small(self) -> bool:
        """Whether the driver's threads would finish a pass before a cluster could."""
        sent = self.needs.shared_bytes + self.needs.total_bytes
        return not self.fixed_rows and self._work <= _ROUND_TRIP_WORK + _BYTE_WORK * sent

    def divisions(self) -> list[_Division]:
        """List the ways to run, from the fastest to the most frugal."""
        needs, n_workers = self.needs, self.resources.n_workers
        useful = self.n_rows if self.fixed_rows else min(max(self._work // _MIN_TASK_WORK, 1), self.n_rows)
        per_thread = self._reading_bytes() + needs.task_bytes
        if n_workers:
            # Each task has its own copy of what is shared, and adding two totals makes a third.
            per_thread += needs.shared_bytes + 2 * needs.total_bytes
            choices, base = [self.resources.worker_threads], self._worker_runtime_bytes + needs.shared_bytes
        else:
            choices, base = [*range(min(self.resources.driver_threads, useful), 0, -1)], self.driver_bytes
        divisions, task_rows = [], _MAX_WORKER_TASK_ROWS if n_workers else MAX_SUMMED_ROWS
        for n_threads in choices:
            slots = min(n_threads * max(n_workers, 1), useful)
            for waves in (-(-self.n_rows // (slots * task_rows)), 1):
                waiting = 0 if waves == 1 else n_threads + waves.bit_length()
                fixed = base + n_threads * per_thread + waiting * needs.total_bytes
                divisions.append(_Division(n_threads, slots * waves, fixed))
        return divisions

    def block_bytes(self, block_rows: int) -> np.ndarray:
        """Return the memory that each block takes while it is worked on."""
        sizes: Any = block_rows * self.needs.row_bytes
        for matrix in self.matrices:
            converted = 0 if matrix.dtype == self.dtype else matrix.dtype.itemsize
            converted += 2 * self.dtype.itemsize * self.needs.weighted
            sizes = sizes + matrix.block_bytes(block_rows, self.dtype.itemsize + converted)
        return sizes

    @cached_property
    def sane_room(self) -> int:
        """The least memory for a thread's block with which the job runs at about its usual speed."""
        sane_rows = int(min(max(_BLOCK_BYTES / self._row_bytes, self.fewest_rows), max(_SANE_ROWS, self.fewest_rows)))
        largest = int(self.block_bytes(min(sane_rows, self.n_rows)).max())
        # Rows that move along a graph take a file for each pair of groups, and a group must fit.
        moved = self.needs.shuffle_bytes and self.needs.shuffle_bytes + self.n_rows * self.needs.sample_bytes
        return max(largest + _SANE_BLOCK_BYTES, math.isqrt(moved * _SANE_PIECE_BYTES))

    def plan_for(self, division: _Division) -> Plan | None:
        fits = self.driver_bytes <= self.resources.driver_memory and (block_rows := self.choose_block_rows(division))
        return self.place(division, block_rows) if fits else None

    def choose_block_rows(self, division: _Division) -> int:
        """Return the best number of rows that fits, or 0."""
        # Each block goes through much of the running total, so it should be the larger of the two.
        best_bytes = min(max(_BLOCK_BYTES, 2 * self.needs.total_bytes), 4 * _BLOCK_BYTES)
        rows = min(max(best_bytes / self._row_bytes, _EFFICIENT_ROWS), max(self.room(division), 1) / self._row_bytes)
        if self.resources.n_workers:
            rows = max(min(rows, self._lending_room() / self._row_bytes), 1)
        # Equal blocks for every task; several, where sparse rows may be uneven.
        uneven = division.n_tasks > 1 and any(m.is_sparse for m in self.matrices)
        per_task = max(math.ceil(self.n_rows / division.n_tasks / rows), 4 if uneven else 1)
        block_rows = self.fixed_rows or -(-self.n_rows // (division.n_tasks * per_task))
        block_rows = max(block_rows, self.fewest_rows)
        while self.room(division) > 0:
            if self._fits(division, block_rows):
                return block_rows
            if block_rows == self.fewest_rows:
                break
            block_rows = max(block_rows // 2, self.fewest_rows)
        return 0

    def place(self, division: _Division, block_rows: int) -> Plan:
        """Decide where the inputs and results live."""
        plan = self._plan(division, block_rows)
        if plan.loaded:
            return plan
        # Whole chunks of our own are read in place, and cut ones are copied.
        own = (a.chunk_rows for m in self.matrices for a in m.arrays if isinstance(a, ChunkedArray) and a.ndim == 2)
        height = max((height for height in own if height <= block_rows), default=1)
        aligned = block_rows // height * height
        if not self.fixed_rows and aligned < block_rows and self._fits(division, aligned):
            plan = self._plan(division, aligned)
        # Blocks that cut through another program's chunks would decode those chunks again and again.
        awkward = [m for m in self.matrices if m.is_sparse and _chunk_bytes(m) > _BLOCK_BYTES]
        heights = {m: m.arrays[0].chunk_rows for m in self.matrices if _chunk_bytes(m) and not m.is_sparse}  # type: ignore[union-attr]
        for height in sorted(set(heights.values()), reverse=True):
            aligned = self.fixed_rows or min(height * max(block_rows // height, 1), self.n_rows)
            if self._fits(division, aligned):
                plan = self._plan(division, aligned)
                break
            awkward += [m for m in heights if heights[m] == height]
        copied = [m for m in self.matrices if m in awkward]
        scratch_bytes = plan.scratch_bytes + sum(m.nbytes for m in copied)
        return replace(plan, copied=tuple(m.name for m in copied), scratch_bytes=scratch_bytes)

    def _plan(self, division: _Division, block_rows: int) -> Plan:
        sizes = self.block_bytes(block_rows)
        peak = division.fixed_bytes + division.n_threads * _ALLOCATOR_SLACK * int(sizes.max())
        may_keep = dask.config.get("dmvf.in-memory", True)
        plan = Plan(
            n_rows=self.n_rows,
            dtype=self.dtype.name,
            input_bytes=sum(m.nbytes for m in self.matrices),
            max_memory=self.budget,
            peak_memory=peak,
            scratch_bytes=self.n_rows * self.needs.sample_bytes + self.needs.shuffle_bytes,
            passes=self.needs.passes,
            n_workers=self.resources.n_workers,
            n_threads=division.n_threads,
            thread_bytes=self.room(division),
            block_rows=block_rows,
            spans=_balanced_spans(sizes, division.n_tasks, block_rows, self.n_rows),
            results_in_memory=False,
            loaded=(),
            copied=(),
            keeps_blocks=False,
        )
        if self.resources.n_workers:
            return self._hold_on_workers(plan, may_keep)
        return self._hold_here(plan) if may_keep else plan

    def _hold_here(self, plan: Plan) -> Plan:
        """Keep in memory the results, the inputs and their prepared blocks, for as long as each fits whole."""
        peak = plan.peak_memory
        spare = self.budget - peak - self.needs.reserved_bytes - sum(m.nbytes for m in self.matrices if m.in_memory)

        result_bytes = self.n_rows * self.needs.sample_bytes
        # Tiny results stay in memory even if the caller's own arrays have used up the budget.
        in_memory = result_bytes <= max(spare, min(CHUNK_BYTES, self.budget - peak))
        stored = [m for m in self.matrices if not m.in_memory]
        loads = in_memory and result_bytes + sum(m.nbytes for m in stored) <= spare
        held = in_memory * result_bytes + loads * sum(m.nbytes for m in stored)
        kept = sum(self._kept_bytes(m) for m in self.matrices)
        keeps = loads and held + kept <= min(spare, self.budget - peak + self.runtime_bytes - resident_bytes())
        return replace(
            plan,
            peak_memory=peak + held + keeps * kept,
            scratch_bytes=0 if in_memory else plan.scratch_bytes,
            results_in_memory=in_memory,
            loaded=tuple(m.name for m in stored if loads),
            keeps_blocks=keeps,
        )

    def _hold_on_workers(self, plan: Plan, may_keep: bool) -> Plan:
        """Each worker fills its memory block by block, and puts the rest of its share on its own disk."""
        n_used = min(plan.n_workers, len(plan.spans))
        share = (plan.input_bytes + plan.scratch_bytes) // n_used
        prepared = sum(self._kept_bytes(m) for m in self.matrices) // n_used
        computed = (
            sum(m.nbytes for m in self.matrices if not m.arrays) // n_used
        )  # A Dask collection's chunks stay too.
        # Moving rows takes memory as they are summed, sent and received.
        moving = plan.n_threads * min(plan.thread_bytes, 2 * self.needs.shuffle_bytes // plan.n_slots)
        spare = max(self.budget - plan.peak_memory - moving, 0)
        store_bytes = int(may_keep * spare / _FRAGMENTATION)
        # Prepared blocks push the input's to disk, which pays unless they are much larger.
        keeps = store_bytes >= share + prepared or 0 < prepared * n_used <= 2 * plan.input_bytes
        return replace(
            plan,
            peak_memory=plan.peak_memory + min(moving + min(share + prepared, spare), self.budget - plan.peak_memory),
            scratch_bytes=self.n_rows * self.needs.sample_bytes,
            keeps_blocks=keeps and store_bytes > 0,
            store_bytes=store_bytes,
            worker_disk_bytes=min(max(share + computed + keeps * prepared - store_bytes, 0), share + computed),
        )

    def room(self, division: _Division) -> int:
        """Return the memory that one thread may spend on its block."""
        return (self.budget - division.fixed_bytes) // (division.n_threads * _ALLOCATOR_SLACK)

    def _lending_room(self) -> float:
        """Return the size of the largest block that the driver could send to a worker."""
        spare = self.resources.driver_memory - self.driver_bytes
        return max(spare / (lending.BLOCKS_AT_ONCE * lending.COPIES), _SANE_BLOCK_BYTES)

    def _fits(self, division: _Division, block_rows: int) -> bool:
        return bool(self.block_bytes(block_rows).max() <= self.room(division))

    def _reading_bytes(self) -> int:
        arrays = [array for matrix in self.matrices for array in matrix.arrays]
        decoding = max((a.working_bytes for a in arrays if isinstance(a, ForeignArray)), default=0)
        return decoding + sum(min(a.nbytes, a.chunk_bytes) for a in arrays if isinstance(a, ChunkedArray))

    def _kept_bytes(self, matrix: Matrix) -> int:
        if matrix.is_sparse:
            return matrix.n_values * (self.dtype.itemsize + 8) + 8 * self.n_rows
        is_ready = matrix.dtype == self.dtype and (not matrix.in_memory or matrix.arrays[0].flags.c_contiguous)  # type: ignore[union-attr]
        is_ready = is_ready and not self.needs.weighted and not isinstance(matrix, MappedMatrix)
        return 0 if is_ready else matrix.n_values * self.dtype.itemsize


def _chunk_bytes(matrix: Matrix) -> int:
    return max((array.chunk_bytes for array in matrix.arrays if isinstance(array, ForeignArray)), default=0)


def _balanced_spans(costs: np.ndarray, n_tasks: int, block_rows: int, n_rows: int) -> tuple[slice, ...]:
    """Split the blocks into runs of about equal cost."""
    middles = np.cumsum(costs) - costs / 2
    cuts = np.searchsorted(middles, np.arange(1, n_tasks) * (costs.sum() / n_tasks))
    edges = sorted({0, n_rows, *np.minimum(cuts * block_rows, n_rows).tolist()})
    return tuple(itertools.starmap(slice, itertools.pairwise(edges)))
