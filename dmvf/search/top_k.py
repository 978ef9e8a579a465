"""Keep each row's highest scores."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import DTypeLike

from dmvf.engine.passes import allocate, spec
from dmvf.kernels.algebra.lengths import squared_lengths, unit_rows
from dmvf.kernels.search import ranking
from dmvf.search.scores import Candidates, Queries, score_tiles


@dataclass(init=False, eq=False)
class TopK:
    """Each row's `n` highest scores and their candidates' indices. An empty place has score −∞ and index −1."""

    scores: np.ndarray
    indices: np.ndarray

    def __init__(self, n_rows: int, n: int, dtype: DTypeLike) -> None:
        vars(self).update(vars(allocate(self.spec(n_rows, n, dtype))))

    @classmethod
    def spec(cls, n_rows: int, n: int, dtype: DTypeLike) -> Self:
        """Describe empty lists, as the sums of a pass."""
        lists = object.__new__(cls)
        lists.scores = spec(n_rows, n, dtype=dtype, fill=-np.inf)
        lists.indices = spec(n_rows, n, dtype=np.int64, fill=-1)
        return lists

    def offer(self, scores: np.ndarray, rows: np.ndarray, indices: np.ndarray) -> None:
        """Offer each row of scores to one of `rows`. `indices` names the columns, in rising order."""
        assert (scores.shape, scores.dtype) == ((len(rows), len(indices)), self.scores.dtype)
        ranking.offer_rows(np.ascontiguousarray(scores), rows, indices, self.scores, self.indices)

    def offer_columns(self, scores: np.ndarray, rows: np.ndarray, indices: np.ndarray) -> None:
        """Do as `offer` would with the transposed scores."""
        assert (scores.shape, scores.dtype) == ((len(indices), len(rows)), self.scores.dtype)
        ranking.offer_columns(np.ascontiguousarray(scores), rows, indices, self.scores, self.indices)

    def search(
        self,
        queries: Queries,
        candidates: Candidates,
        indices: np.ndarray | None = None,
        rows: np.ndarray | None = None,
        divisors: np.ndarray | None = None,
    ) -> Self:
        """Offer all products, each over its candidate's divisor if there are any.

        By default, the candidates' `indices` and the queries' `rows` count from 0.
        """
        indices = np.arange(len(candidates.dense)) if indices is None else indices
        rows = np.arange(len(queries.dense)) if rows is None else rows
        for tile, columns, scores in score_tiles(queries, candidates):
            if divisors is not None:
                scores /= divisors[columns]
            self.offer(scores, rows[tile], indices[columns])
        return self

    def search_by_cosine(self, unit_queries: Queries, candidates: np.ndarray, indices: np.ndarray) -> Self:
        """Scale the candidates or their scores, whichever has fewer values."""
        if len(unit_queries.dense) > candidates.shape[1]:
            return self.search(unit_queries, Candidates(unit_rows(candidates)), indices)
        lengths = np.sqrt(squared_lengths(candidates)).astype(candidates.dtype)
        return self.search(unit_queries, Candidates(candidates), indices, divisors=np.where(lengths > 0, lengths, 1))

    def merge(self, rows: np.ndarray, scores: np.ndarray, indices: np.ndarray) -> None:
        ranking.merge_lists(rows, scores, indices, self.scores, self.indices)

    def without(self, own: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return scores and indices one place shorter: less each row's own index or, failing that, its last."""
        kept = self.indices != own[:, None]
        kept[kept.all(axis=1), -1] = False
        shape = len(own), kept.shape[1] - 1
        return self.scores[kept].reshape(shape), self.indices[kept].reshape(shape)

    def __iadd__(self, other: "TopK") -> Self:
        self.merge(np.arange(len(other.scores)), other.scores, other.indices)
        return self
