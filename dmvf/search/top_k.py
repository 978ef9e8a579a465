"""Score rows against candidates a tile at a time, and keep only the best."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self, TypeVar, cast

import numpy as np
import scipy.sparse
from numpy.typing import DTypeLike

from dmvf.kernels.algebra.products import product
from dmvf.kernels.algebra.sparse import transpose
from dmvf.kernels.blocks import Block, Csr, offsets_of, padded_copy, padded_empty, slices, take, to_dense
from dmvf.kernels.search import ranking
from dmvf.kernels.search.largest import arrays_of
from dmvf.kernels.values.weighting import to_sparse
from dmvf.preprocess.weighting import Weighting
from dmvf.storage.matrices import from_scipy, to_scipy

AnyBlock = TypeVar("AnyBlock", bound=Block)
# A tile of scores stays in cache between the product and the scan.
_TILE_ROWS, _TILE_VALUES = 256, 1 << 19
TILE_BYTES = 2 * 8 * _TILE_VALUES
# Non-negative factors are mostly zeros. Below this share of other values, skipping the zeros beats BLAS.
_FULLEST_TO_SKIP, _NARROWEST_TO_SKIP = 1 / 3, 24


@dataclass(frozen=True)
class Queries:
    """Vectors in rows. The dense part may have no columns."""

    dense: np.ndarray
    sparse: Csr | None = None

    @classmethod
    def of(cls, block: Block) -> "Queries":
        return cls(np.empty((len(block), 0), block.dtype), block) if isinstance(block, Csr) else cls(block)

    def take(self, wanted: np.ndarray) -> "Queries":
        return Queries(self.dense[wanted], None if self.sparse is None else cast(Csr, take(self.sparse, wanted)))

    def lengths(self) -> np.ndarray:
        """Return those of the dense parts, above those of the sparse parts."""
        sparse = self.sparse
        return _lengths(self.dense, None if sparse is None else (sparse.entry_rows(), sparse.data))

    def as_candidates(self) -> "Candidates":
        return Candidates(self.dense, None if self.sparse is None else transpose(self.sparse))


@dataclass(frozen=True)
class Candidates:
    """Vectors like `Queries`, whose sparse part is stored by feature: features × candidates."""

    dense: np.ndarray
    postings: Csr | None = None

    def take(self, wanted: np.ndarray) -> "Candidates":
        if self.postings is None:
            return Candidates(self.dense[wanted])
        return Candidates(self.dense[wanted], from_scipy(to_scipy(self.postings)[:, wanted].sorted_indices()))

    def lengths(self) -> np.ndarray:
        return _lengths(self.dense, None if self.postings is None else (self.postings.indices, self.postings.data))


class TopK:
    """Each row's `n` highest scores and their candidates' indices. An empty place has score −∞ and number −1."""

    def __init__(self, n_rows: int, n: int, dtype: DTypeLike) -> None:
        self.scores, self.indices = np.full((n_rows, n), -np.inf, dtype), np.full((n_rows, n), -1, np.int64)

    def offer(self, scores: np.ndarray, rows: np.ndarray, indices: np.ndarray) -> None:
        """Offer each row of scores to one of `rows`. `indices` names the columns, in rising order."""
        assert (scores.shape, scores.dtype) == ((len(rows), len(indices)), self.scores.dtype)
        ranking.keep_best(np.ascontiguousarray(scores), rows, indices, self.scores, self.indices)

    def offer_columns(self, scores: np.ndarray, rows: np.ndarray, indices: np.ndarray) -> None:
        """Do as `offer` would with the transposed scores."""
        assert (scores.shape, scores.dtype) == ((len(indices), len(rows)), self.scores.dtype)
        ranking.keep_best_of_columns(np.ascontiguousarray(scores), rows, indices, self.scores, self.indices)

    def search(
        self,
        queries: Queries,
        candidates: Candidates,
        indices: np.ndarray | None = None,
        rows: np.ndarray | None = None,
    ) -> Self:
        """Offer all products. By default, the candidates' `indices` and the queries' `rows` count from 0."""
        indices = np.arange(len(candidates.dense)) if indices is None else indices
        rows = np.arange(len(queries.dense)) if rows is None else rows
        for tile, columns, scores in score_tiles(queries, candidates):
            self.offer(scores, rows[tile], indices[columns])
        return self

    def merge(self, rows: np.ndarray, scores: np.ndarray, indices: np.ndarray) -> None:
        ranking.merge_best(rows, scores, indices, self.scores, self.indices)

    def without(self, own: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return scores and indices one place shorter: less each row's own number or, failing that, its last."""
        kept = self.indices != own[:, None]
        kept[kept.all(axis=1), -1] = False
        shape = len(own), kept.shape[1] - 1
        return self.scores[kept].reshape(shape), self.indices[kept].reshape(shape)

    def __iadd__(self, other: "TopK") -> Self:
        self.merge(np.arange(len(other.scores)), other.scores, other.indices)
        return self


def score_tiles(queries: Queries, candidates: Candidates) -> Iterator[tuple[slice, slice, np.ndarray]]:
    """Yield the rows, columns and values of tiles of all products. Each tile is overwritten by the next."""
    n_rows, n_columns = len(queries.dense), len(candidates.dense)
    if candidates.postings is None and min(n_rows, n_columns) >= _TILE_ROWS and _is_mostly_zeros(queries.dense):
        yield from _tiles_without_zeros(queries.dense, candidates.dense)
        return
    # Dense products want tall tiles. Sparse ones want wide tiles, in which each feature has a long run of postings.
    height = min(max(min(_TILE_ROWS, 8 + 8 * queries.dense.shape[1]), _TILE_VALUES // n_columns), n_rows)
    width = min(_TILE_VALUES // height, n_columns)
    buffer = np.empty(height * width, candidates.dense.dtype)
    for rows in slices(n_rows, height):
        some = Queries(queries.dense[rows], None if queries.sparse is None else queries.sparse[rows])
        cursors = _cursors(some, candidates)
        for columns in slices(n_columns, width):
            scores = buffer[: len(some.dense) * (columns.stop - columns.start)].reshape(len(some.dense), -1)
            _write_scores(some, candidates, cursors, columns.start, scores)
            yield rows, columns, scores


def all_scores(queries: Queries, candidates: Candidates, out: np.ndarray | None = None) -> np.ndarray:
    """Return queries × candidates, in `out` if it is given."""
    out = np.empty((len(queries.dense), len(candidates.dense)), candidates.dense.dtype) if out is None else out
    _write_scores(queries, candidates, _cursors(queries, candidates), 0, out)
    return out


def _is_mostly_zeros(vectors: np.ndarray) -> bool:
    sample = vectors[:: max(len(vectors) // 32, 1)]
    return vectors.shape[1] >= _NARROWEST_TO_SKIP and int(np.count_nonzero(sample)) < _FULLEST_TO_SKIP * sample.size


def _tiles_without_zeros(queries: np.ndarray, candidates: np.ndarray) -> Iterator[tuple[slice, slice, np.ndarray]]:
    height = min(_TILE_VALUES // _TILE_ROWS // 2, len(queries))
    buffer = padded_empty(height, _TILE_ROWS, candidates.dtype).reshape(-1)
    bands = [(rows, to_sparse(queries[rows])) for rows in slices(len(queries), height)]
    for columns in slices(len(candidates), _TILE_ROWS):
        turned = padded_copy(candidates[columns].T, candidates.dtype)
        for rows, band in bands:
            scores = buffer[: len(band) * turned.shape[1]].reshape(len(band), -1)
            product(band, turned, scores)
            yield rows, columns, scores[:, : columns.stop - columns.start]


def _cursors(queries: Queries, candidates: Candidates) -> np.ndarray | None:
    """Return where each sparse entry's postings begin."""
    if queries.sparse is None or candidates.postings is None:
        return None
    return candidates.postings.indptr.take(queries.sparse.indices)


def _write_scores(
    queries: Queries, candidates: Candidates, cursors: np.ndarray | None, first: int, out: np.ndarray
) -> None:
    if queries.dense.shape[1]:
        np.matmul(queries.dense, candidates.dense[first : first + out.shape[1]].T, out=out)
    else:
        out.fill(0)
    if queries.sparse is not None and candidates.postings is not None:
        ranking.add_sparse_scores(out, arrays_of(queries.sparse), arrays_of(candidates.postings), cursors, first)


def _lengths(dense: np.ndarray, sparse: tuple[np.ndarray, np.ndarray] | None) -> np.ndarray:
    """`sparse` holds the vector that each value belongs to, and the values."""
    squares = np.zeros((2, len(dense)))
    squares[0] = np.einsum("ij,ij->i", dense, dense, dtype=float)
    if sparse is not None:
        owners, values = sparse
        for part in slices(len(values), max(_TILE_VALUES, len(dense))):
            squares[1] += np.bincount(owners[part], np.square(values[part], dtype=float), len(dense))
    return np.sqrt(squares)


def indices_in(rows: slice) -> np.ndarray:
    return np.arange(rows.start, rows.stop)


def join_dense(blocks: Sequence[Block]) -> np.ndarray:
    """Put views side by side."""
    return to_dense(blocks[0]) if len(blocks) == 1 else np.hstack([to_dense(block) for block in blocks])


def join_sparse(blocks: Sequence[Block]) -> Csr:
    """Put views side by side."""
    if len(blocks) == 1 and isinstance(blocks[0], Csr):
        return blocks[0]
    return from_scipy(scipy.sparse.hstack([scipy.sparse.csr_array(to_scipy(block)) for block in blocks], "csr"))


def unit_rows(block: AnyBlock) -> AnyBlock:
    """Return a copy with rows of length 1. Empty rows stay empty."""
    return cast(AnyBlock, Weighting(np.ones(block.shape[1], block.dtype), unit_rows=True).apply(block))


def count_in_rows(block: Block) -> np.ndarray:
    """Count each row's non-zeros."""
    if isinstance(block, Csr):
        return np.diff(block.indptr if block.data.all() else offsets_of(block.data != 0)[block.indptr])
    return np.count_nonzero(block, axis=1)
