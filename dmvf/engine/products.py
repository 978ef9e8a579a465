"""A sparse matrix times a dense one that is split by rows, moving only the rows that its entries need.

The rows are split into a few large groups. Each group sums its own rows along its entries and sends one piece to
each target group; then each group adds up its pieces. At most one row moves for each entry.
"""

import itertools
import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse

from dmvf.engine.block_store import Priority
from dmvf.engine.engine import Engine, Rows
from dmvf.engine.layout import Layout, slices_of
from dmvf.engine.passes import Pass, Spec
from dmvf.engine.placed import Kept
from dmvf.engine.plan import Plan
from dmvf.engine.shuffle import Inbox, Outbox, Shuffle
from dmvf.kernels.algebra.graphs import sum_by_target, sum_neighbours
from dmvf.kernels.algebra.sparse import transpose
from dmvf.kernels.blocks import Csr, cast, slices, stack
from dmvf.storage.matrices import Matrix, from_scipy

# Sorting a group's entries by target takes several arrays of their size.
_SORTING_COPIES = 5
_MAX_GROUP_BYTES = 1 << 30
# The allocator reuses the memory of arrays this small. Fresh pages take longer than the sums do.
_PIECE_BYTES = 8 << 20


def read_sparse(matrix: Matrix, dtype: np.dtype, rows: slice) -> Csr:
    block = cast(matrix.read(rows), dtype)
    return block if isinstance(block, Csr) else from_scipy(scipy.sparse.csr_array(block))


@dataclass(frozen=True)
class _Routes:
    """A group's entries by target: which rows of the product it adds to, and from which of its own."""

    targets: np.ndarray
    sources: Csr  # a row for each target


class SplitProduct:
    """Multiplies per-sample arrays with this `row` by the transpose of a square matrix, as often as needed."""

    def __init__(self, engine: Engine, matrix: Matrix, row: Spec, is_symmetric: bool) -> None:
        self._engine, self._matrix, self._row, self._is_symmetric = engine, matrix, row, is_symmetric
        self._entries: Callable[[slice], Csr] = partial(read_sparse, matrix, row.dtype)
        if not engine.plan.results_in_memory:
            self._groups = _choose_groups(engine.plan, matrix, row)
            find = partial(_find_routes, self._entries, engine.plan.block_rows)
            self._routes = Kept(find, engine.new_shelf(0), Priority.INPUT)
        elif len(matrix) <= engine.plan.block_rows:  # Checking so few entries takes as long as using them.
            self._entries = Kept(self._entries, engine.new_shelf(math.inf), Priority.DERIVED).read

    def run(self, values: Rows, declared: Pass, rows: Sequence[Any]) -> Any:
        """Run a pass whose first input is the product, and whose further ones are `rows`."""
        engine = self._engine
        if isinstance(values, np.ndarray):
            return engine.run(declared, [self._multiply_in_memory(values), *rows])
        groups = engine.layout(self._groups)
        starts = [group.start for group in groups.spans] + [len(values)]
        # A group's number is its place among the tasks.
        numbered = Layout(tuple(slices(len(groups.spans), 1)), 1, groups.homes)
        pieces = Shuffle(engine, numbered, math.inf, min(_PIECE_BYTES, engine.plan.thread_bytes // 4))
        whole_groups = engine.layout(self._groups, len(values))
        pieces.send(Pass(send_along_edges), [self._routes, values], [np.array(starts)], whole_groups)
        inboxes = {start: pieces.inbox(group) for group, start in enumerate(starts[:-1])}
        return engine.run_over(groups, declared, [_Sums(inboxes, self._row), *rows])

    def _multiply_in_memory(self, values: np.ndarray) -> Any:
        """Return a source of the product's rows."""
        if self._is_symmetric:
            return partial(_gather_rows, self._entries, values)
        sums = np.zeros_like(values)
        for rows in slices(len(values), self._engine.plan.block_rows):
            entries = self._entries(rows)
            sum_by_target(entries.entry_rows().astype(np.int32), entries.indices, entries.data, values[rows], sums)
        return sums


def send_along_edges(routes: _Routes, values: np.ndarray, starts: np.ndarray, outbox: Outbox) -> None:
    """Send each group its rows of entriesᵀ·values. `starts` has each group's first row, and the end."""
    cuts, piece_rows = np.searchsorted(routes.targets, starts).tolist(), max(_PIECE_BYTES // values[0].nbytes, 1)
    for group, run in enumerate(map(slice, cuts, cuts[1:])):
        for rows in slices_of(run, piece_rows):
            outbox.send(group, routes.targets[rows] - np.int32(starts[group]), _multiply(routes.sources[rows], values))


@dataclass(frozen=True)
class _Sums:
    """The product's rows, as a source."""

    inboxes: dict[int, Inbox]  # by each group's first row
    row: Spec

    def read_blocks(self, blocks: list[slice]) -> Iterator[np.ndarray]:
        """Add each piece to all of a group's blocks, so that only one piece is held at a time."""
        starts = [rows.start - blocks[0].start for rows in blocks]
        sums = deque(np.zeros((rows.stop - rows.start, *self.row.shape), self.row.dtype) for rows in blocks)
        for targets, piece in self.inboxes[blocks[0].start].parcels():
            places, ones = np.arange(len(piece), dtype=np.int32), np.ones(len(piece), piece.dtype)
            cuts = [*np.searchsorted(targets, starts).tolist(), len(piece)]
            for block, start, run in zip(sums, starts, map(slice, cuts, cuts[1:]), strict=True):
                sum_by_target(places[run], targets[run] - np.int32(start), ones[run], piece, block)
        return (sums.popleft() for _ in blocks)


def _gather_rows(read: Any, values: np.ndarray, rows: slice) -> np.ndarray:
    return _multiply(read(rows), values)


def _multiply(entries: Csr, values: np.ndarray) -> np.ndarray:
    sums = np.empty((len(entries), values.shape[1]), values.dtype)
    sum_neighbours(sums, entries.data, entries.indices, entries.indptr, values)
    return sums


def _find_routes(read: Any, block_rows: int, group: slice) -> _Routes:
    entries = stack([read(rows) for rows in slices_of(group, block_rows)])
    assert isinstance(entries, Csr)
    targets, places = np.unique(entries.indices, return_inverse=True)
    return _Routes(targets, transpose(Csr(entries.data, places.astype(np.int32), entries.indptr, len(targets))))


def _choose_groups(plan: Plan, matrix: Matrix, row: Spec) -> list[slice]:
    """Return the largest groups that fit, since more rows move between small ones. None straddles two workers."""
    entry_bytes = matrix.block_bytes(plan.block_rows, row.dtype.itemsize) * (_SORTING_COPIES * matrix.is_sparse or 1)
    costs = entry_bytes + plan.block_rows * (2 * row.nbytes + 16)
    # The block of a hub may be over the limit by itself. Smaller groups would not help it, and send far more pieces.
    limit = max(min(plan.thread_bytes, _MAX_GROUP_BYTES), costs.max() + min(plan.thread_bytes // 2, _MAX_GROUP_BYTES))
    shares = [*range(len(plan.spans))] if plan.n_workers else np.arange(plan.n_slots) * len(plan.spans) // plan.n_slots
    edges = [plan.spans[task].start // plan.block_rows for task in shares] + [len(costs)]
    groups = []
    for first, last in itertools.pairwise(edges):
        for n_groups in range(1, last - first + 1):
            starts = range(first, last, -(-(last - first) // n_groups))
            if np.add.reduceat(costs[:last], starts).max() <= limit:
                break
        groups += [start * plan.block_rows for start in starts]
    return list(itertools.starmap(slice, itertools.pairwise([*groups, plan.n_rows])))
