"""Exact nearest rows by cosine. Each pair of rows is compared once, for the lists of both."""

from collections.abc import Iterator, Sequence

import numpy as np

from dmvf.engine.engine import Engine
from dmvf.engine.passes import Pass
from dmvf.engine.views import Views
from dmvf.kernels.algebra.lengths import squared_lengths, unit_rows
from dmvf.kernels.blocks import Csr, indices_in, slices
from dmvf.preprocess.joining import join_dense, join_sparse
from dmvf.search.scores import Queries, score_tiles
from dmvf.search.top_k import TopK

# Rows are paired in pieces. Within a piece each pair is compared twice, so there should be several.
_PIECES, _LEAST_PIECE_ROWS = 12, 1024
# Places in the lists that a task holds. More take several passes.
_PLACES_PER_PASS = 1 << 21


def find_neighbours(engine: Engine, views: Views, n_neighbors: int) -> Iterator[tuple[np.ndarray, ...]]:
    """Yield some rows' indices, and the cosines and indices of their neighbours."""
    block_rows = engine.plan.block_rows
    piece_rows = -(-block_rows // -(-block_rows // max(views.n_rows // _PIECES, _LEAST_PIECE_ROWS)))
    pieces = [
        slice(start, min(start + piece_rows, block.stop))
        for block in slices(views.n_rows, block_rows)
        for start in range(block.start, block.stop, piece_rows)
    ]
    for band in slices(len(pieces), max(_PLACES_PER_PASS // (piece_rows * (n_neighbors + 1)), 1)):
        indices = np.arange(pieces[band.start].start, pieces[band.stop - 1].stop)
        comparing = Pass(_compare_block, sums=TopK.spec(len(indices), n_neighbors + 1, views.dtype))
        # Each block meets half of all others, so its step reads those as it goes.
        best = engine.run(comparing, [range(views.n_rows)], [views, pieces, range(band.start, band.stop)])
        yield indices, *best.without(indices)


def _compare_block(rows: range, views: Views, pieces: Sequence[slice], band: range, best: TopK) -> None:
    """Compare the block's pieces with their share of the others. `best` has the lists of the pieces in `band`."""
    own = {i: _unit_vectors(views, piece) for i, piece in enumerate(pieces) if rows.start <= piece.start < rows.stop}
    first = pieces[band.start].start
    for j, other in enumerate(pieces):
        # Like the squares of a chessboard, which gives each piece half of its pairs.
        partners = [i for i in own if (i + j) % 2 == (i < j) and (i in band or j in band)]
        if not partners:
            continue
        candidates = (own.get(j) or _unit_vectors(views, other)).as_candidates()
        for i in partners:
            for tile, columns, scores in score_tiles(own[i], candidates):
                ours, theirs = pieces[i].start + indices_in(tile), other.start + indices_in(columns)
                if i in band:
                    best.offer(scores, ours - first, theirs)
                if j in band and i != j:
                    best.offer_columns(scores, theirs - first, ours)


def _unit_vectors(views: Views, rows: slice) -> Queries:
    """Join the dense views and the sparse ones, and give each whole row length 1."""
    blocks, n_rows = views.read(rows), rows.stop - rows.start
    dense = join_dense([np.zeros((n_rows, 0), views.dtype), *(b for b in blocks if not isinstance(b, Csr))])
    if not (parts := [block for block in blocks if isinstance(block, Csr)]):
        return Queries(unit_rows(dense))
    sparse = join_sparse(parts)
    return Queries(unit_rows(dense, squared_lengths(sparse)), unit_rows(sparse, squared_lengths(dense)))
