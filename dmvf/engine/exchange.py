"""Multiply a per-sample array by a graph's transpose, moving only the rows that edges need.

The rows are split into a few large groups. Each group sums its own rows along its edges and writes one piece
for each target group; then each group adds up the pieces addressed to it. At most one row moves per edge.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse

from dmvf.engine.engine import Engine, Rows
from dmvf.kernels.algebra.graphs import add_neighbours, sum_by_target
from dmvf.kernels.blocks import Csr, cast, slices, stack
from dmvf.kernels.values.grouping import by_group
from dmvf.storage import files
from dmvf.storage.matrices import Matrix, from_scipy

# Called with each block's rows and their sums; may return something for the driver.
Consumer = Callable[[slice, np.ndarray], Any]
# Sorting a group's edges by target takes several arrays of their size.
_SORTING_COPIES = 5
_MAX_GROUP_BYTES = 1 << 30


def read_edges(graph: Matrix, rows: slice, dtype: np.dtype) -> Csr:
    block = cast(graph.read(rows), dtype)
    return block if isinstance(block, Csr) else from_scipy(scipy.sparse.csr_array(block))


def multiply_symmetric(engine: Engine, graph: Matrix, values: Rows, consume: Consumer) -> list[Any]:
    """Hand each block of `graph · values` to `consume`."""
    if isinstance(values, np.ndarray):
        return engine.collect(partial(_multiply_in_memory, graph, values, consume))
    return multiply_transposed(engine, graph, values, consume)


def multiply_transposed(engine: Engine, graph: Matrix, values: Rows, consume: Consumer) -> list[Any]:
    """Hand each block of `graphᵀ · values` to `consume`."""
    block_rows = engine.plan.block_rows
    if isinstance(values, np.ndarray):
        sums = np.zeros_like(values)
        for rows in slices(len(graph), block_rows):
            edges = read_edges(graph, rows, values.dtype)
            sum_by_target(_sources(edges), edges.indices, edges.data, values[rows], sums)
        return engine.collect(lambda rows: consume(rows, sums[rows]))
    group_rows = _choose_group_rows(engine, graph, values)
    folder = engine.scratch.new_folder()
    try:
        engine.collect(partial(_send, graph, values, folder, group_rows, block_rows), group_rows)
        receive = partial(_receive, values, folder, group_rows, block_rows, consume)
        return engine.map_reduce(receive, list, group_rows)
    finally:
        files.remove(folder)


def _choose_group_rows(engine: Engine, graph: Matrix, values: Rows) -> int:
    """Return the most rows that fit: the number of pieces is the square of the number of groups."""
    plan = engine.plan
    edge_bytes = graph.block_bytes(plan.block_rows, values.dtype.itemsize) * (_SORTING_COPIES * graph.is_sparse or 1)
    costs = edge_bytes + plan.block_rows * (2 * values.nbytes // len(values) + 16)
    slots = min(plan.n_threads * max(plan.n_workers, 1), len(plan.spans))
    # The block of a hub may be over the limit by itself. Smaller groups would not help it, and take far more files.
    limit = max(min(plan.thread_bytes, _MAX_GROUP_BYTES), costs.max() + min(plan.thread_bytes // 2, _MAX_GROUP_BYTES))
    for n_groups in range(slots, len(costs) + slots, slots):
        n_blocks = -(-len(costs) // n_groups)
        largest = np.add.reduceat(costs, np.arange(0, len(costs), n_blocks)).max()
        if largest <= limit:
            break
    return n_blocks * plan.block_rows


def _multiply_in_memory(graph: Matrix, values: np.ndarray, consume: Consumer, rows: slice) -> Any:
    edges = read_edges(graph, rows, values.dtype)
    sums = np.zeros((len(edges), values.shape[1]), values.dtype)
    add_neighbours(sums, edges.data, edges.indices, edges.indptr, values)
    return consume(rows, sums)


def _sources(edges: Csr) -> np.ndarray:
    return edges.entry_rows().astype(np.int32)


def _blocks_in(group: slice, block_rows: int) -> list[slice]:
    return [slice(group.start + s.start, group.start + s.stop) for s in slices(group.stop - group.start, block_rows)]


def _send(graph: Matrix, values: Rows, folder: str, group_rows: int, block_rows: int, group: slice) -> None:
    edges = stack([read_edges(graph, rows, values.dtype) for rows in _blocks_in(group, block_rows)])
    assert isinstance(edges, Csr)
    own, sources = values[group], _sources(edges)
    by_target = dict(by_group(edges.indices // group_rows))
    for start in range(0, len(values), group_rows):
        chosen = by_target.get(start // group_rows, slice(0))
        targets, places = np.unique(edges.indices[chosen] - np.int32(start), return_inverse=True)
        piece = np.zeros((len(targets), own.shape[1]), own.dtype)
        sum_by_target(sources[chosen], places.astype(np.int32), edges.data[chosen], own, piece)
        files.write_checked(f"{folder}/{group.start}-{start}", piece, targets)


def _receive(
    values: Rows,
    folder: str,
    group_rows: int,
    block_rows: int,
    consume: Consumer,
    group: slice,
    results: list[Any],
) -> None:
    width, dtype = values.shape[1], values.dtype
    sums = np.zeros((group.stop - group.start, width), dtype)
    for source in range(0, len(values), group_rows):
        content = files.read_checked(f"{folder}/{source}-{group.start}")
        count = len(content) // (width * dtype.itemsize + 4)
        piece, targets = np.split(content, [count * width * dtype.itemsize])
        everything = np.arange(count, dtype=np.int32)
        sum_by_target(
            everything,
            targets.view(np.int32),
            np.ones(count, dtype),
            piece.view(dtype).reshape(count, width),
            sums,
        )
    for rows in _blocks_in(group, block_rows):
        if (result := consume(rows, sums[rows.start - group.start : rows.stop - group.start])) is not None:
            results.append(result)
