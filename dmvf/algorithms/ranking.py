"""Score rows against candidates a tile at a time, and keep only the best."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self, TypeVar, cast

import numpy as np
import scipy.sparse
from numpy.typing import DTypeLike

from dmvf.algorithms.weighting import Weighting
from dmvf.kernels import ranking
from dmvf.kernels.blocks import Block, Csr, slices, to_dense
from dmvf.kernels.products import transpose
from dmvf.storage.matrices import from_scipy, to_scipy

AnyBlock = TypeVar("AnyBlock", bound=Block)
# A tile of scores stays in cache between the product and the scan.
_TILE_ROWS, _TILE_VALUES = 256, 1 << 18
TILE_BYTES = 3 * 8 * _TILE_VALUES


@dataclass(frozen=True)
class Queries:
    """Vectors in rows. The dense part may have no columns."""

    dense: np.ndarray
    sparse: Csr | None = None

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


class Best:
    """Each row's `n` highest scores and their candidates' numbers. An empty place has score −∞ and number −1."""

    def __init__(self, n_rows: int, n: int, dtype: DTypeLike) -> None:
        self.scores, self.numbers = np.full((n_rows, n), -np.inf, dtype), np.full((n_rows, n), -1, np.int64)

    def offer(self, rows: slice, scores: np.ndarray, first: int) -> None:
        """Offer these rows the candidates from number `first` on. Candidates must come in rising order."""
        ranking.keep_best(np.ascontiguousarray(scores), first, self.scores[rows], self.numbers[rows])

    def search(self, queries: Queries, candidates: Candidates, first: int = 0) -> Self:
        for rows, columns, scores in score_tiles(queries, candidates):
            self.offer(rows, scores, first + columns.start)
        return self

    def merge(self, rows: np.ndarray, scores: np.ndarray, numbers: np.ndarray) -> None:
        ranking.merge_best(rows, scores, numbers, self.scores, self.numbers)

    def without(self, own: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return scores and numbers one place shorter: less each row's own number or, failing that, its last."""
        kept = self.numbers != own[:, None]
        kept[kept.all(axis=1), -1] = False
        shape = len(own), kept.shape[1] - 1
        return self.scores[kept].reshape(shape), self.numbers[kept].reshape(shape)

    def __iadd__(self, other: "Best") -> Self:
        self.merge(np.arange(len(other.scores)), other.scores, other.numbers)
        return self


def score_tiles(queries: Queries, candidates: Candidates) -> Iterator[tuple[slice, slice, np.ndarray]]:
    """Yield the rows, columns and values of tiles of all products. Each tile is overwritten by the next."""
    n_rows, n_columns = len(queries.dense), len(candidates.dense)
    height = min(max(_TILE_ROWS, _TILE_VALUES // n_columns), n_rows)
    width = min(_TILE_VALUES // height, n_columns)
    buffer, postings = np.empty(height * width, candidates.dense.dtype), candidates.postings
    for rows in slices(n_rows, height):
        dense = queries.dense[rows]
        if queries.sparse is not None and postings is not None:
            sparse = queries.sparse[rows]
            arguments = arrays_of(sparse), arrays_of(postings), postings.indptr[sparse.indices]
        for columns in slices(n_columns, width):
            scores = buffer[: len(dense) * (columns.stop - columns.start)].reshape(len(dense), -1)
            if dense.shape[1]:
                np.matmul(dense, candidates.dense[columns].T, out=scores)
            else:
                scores.fill(0)
            if queries.sparse is not None and postings is not None:
                ranking.add_sparse_scores(scores, *arguments, columns.start)
            yield rows, columns, scores


def all_scores(queries: Queries, candidates: Candidates) -> np.ndarray:
    scores = np.empty((len(queries.dense), len(candidates.dense)), candidates.dense.dtype)
    for rows, columns, tile in score_tiles(queries, candidates):
        scores[rows, columns] = tile
    return scores


def arrays_of(block: Csr) -> tuple[np.ndarray, ...]:
    return block.data, block.indices, block.indptr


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
        return np.diff(np.append(0, np.cumsum(block.data != 0))[block.indptr])
    return np.count_nonzero(block, axis=1)
