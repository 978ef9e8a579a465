"""Score rows against candidates a tile at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import cast

import numpy as np

from dmvf.kernels.algebra.products import product
from dmvf.kernels.algebra.sparse import transpose
from dmvf.kernels.blocks import Block, Csr, arrays_of, padded_copy, padded_empty, slices, take
from dmvf.kernels.search.sparse_scores import add_sparse_scores
from dmvf.kernels.values.weighting import to_sparse
from dmvf.storage.matrices import from_scipy, to_scipy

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
        add_sparse_scores(out, arrays_of(queries.sparse), arrays_of(candidates.postings), cursors, first)
