"""The exact cosine neighbour graph, block against block."""

from functools import partial

import numpy as np
import scipy.sparse

from dmvf.engine.engine import Engine
from dmvf.engine.views import Views
from dmvf.errors import InputError
from dmvf.kernels.blocks import Block, Csr, slices
from dmvf.kernels.graphs import add_sparse_similarities, keep_nearest
from dmvf.kernels.products import transpose

# The search compares every pair of rows.
MAX_EXACT_ROWS = 250_000
_TILE_VALUES = 1 << 19


def require_searchable(n_rows: int) -> None:
    if n_rows > MAX_EXACT_ROWS:
        raise InputError(
            f"The exact neighbour graph compares all pairs of items, so it is limited to {MAX_EXACT_ROWS:,}; "
            f"there are {n_rows:,}. Pass a graph, or set graph_weight=0."
        )


def search_bytes(n_rows: int, n_neighbors: int) -> int:
    """Return the driver's memory for making the graph symmetric."""
    return 100 * n_rows * n_neighbors


def neighbor_graph(engine: Engine, views: Views, n_neighbors: int) -> scipy.sparse.csr_array:
    """Join each row to its nearest rows by cosine, with weight 1, in both directions.

    Ties go to the lower row. Rows that share no feature are never joined, so an empty row has no edges.
    """
    plan = engine.plan
    slots = plan.n_threads * max(plan.n_workers, 1)
    search = partial(_search, views, min(n_neighbors, max(views.n_rows - 1, 1)), plan.block_rows)
    nearest = np.concatenate(engine.collect(search, group_rows=max(-(-views.n_rows // slots), 1024)))
    rows, ranks = np.nonzero(nearest >= 0)
    edges = (np.ones(len(rows), views.dtype), (rows, nearest[rows, ranks]))
    graph = scipy.sparse.csr_array(edges, shape=(views.n_rows, views.n_rows))
    return graph.maximum(graph.T).tocsr()


def _search(views: Views, n_neighbors: int, block_rows: int, group: slice) -> np.ndarray:
    best = np.zeros((group.stop - group.start, n_neighbors), views.dtype)
    nearest = np.full(best.shape, -1, np.int32)
    for candidates in slices(views.n_rows, block_rows):
        blocks = views.read(candidates)
        # A row's own length does not change the order of its neighbours.
        lengths = np.sqrt(sum(map(_squared_lengths, blocks)))
        scales = np.divide(1, lengths, out=np.zeros_like(lengths), where=lengths > 0).astype(views.dtype)
        turned = [transpose(block) if isinstance(block, Csr) else block.T for block in blocks]
        for part in slices(len(best), block_rows):
            queries = views.read(slice(group.start + part.start, group.start + part.stop))
            for tile in slices(len(queries[0]), max(_TILE_VALUES // len(scales), 1)):
                products = np.zeros((tile.stop - tile.start, len(scales)), views.dtype)
                for query, other in zip(queries, turned, strict=True):
                    _add_similarities(products, query[tile], other)
                first_row = group.start + part.start + tile.start
                keep_nearest(products, scales, first_row, candidates.start, best[part][tile], nearest[part][tile])
    return nearest


def _squared_lengths(block: Block) -> np.ndarray:
    if isinstance(block, Csr):
        return np.bincount(np.repeat(np.arange(len(block)), np.diff(block.indptr)), block.data**2, len(block))
    return np.einsum("ij,ij->i", block, block, dtype=np.float64)


def _add_similarities(out: np.ndarray, left: Block, right: Block) -> None:
    if isinstance(left, Csr) and isinstance(right, Csr):
        add_sparse_similarities(out, (left.data, left.indices, left.indptr), (right.data, right.indices, right.indptr))
    else:
        assert isinstance(left, np.ndarray)
        out += left @ right
