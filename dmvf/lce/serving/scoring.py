"""Score users for items that have only content. A score is the product of an item's vector and a user's."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from dmvf.engine.views import Views
from dmvf.kernels.algebra.lengths import unit_rows
from dmvf.kernels.algebra.products import add_product
from dmvf.kernels.blocks import Block, Csr, arrays_of, padded_zeros
from dmvf.lce.passes import column_ranges, tiles_of
from dmvf.preprocess.joining import join_dense, join_sparse
from dmvf.preprocess.survey import read_valid
from dmvf.preprocess.tfidf import weightings_of
from dmvf.search.scores import Candidates, Queries
from dmvf.storage.opening import CSR_PARTS

# No item is expected to be more than e⁵ times as popular as usual, or as unpopular.
_MAX_APPEAL = 5


@dataclass(frozen=True)
class FoldIn:
    """w = max(0, x·Hsᵀ(Hs·Hsᵀ + ridge·I)⁺), for weighted content x."""

    projector: np.ndarray  # padded
    rank: int
    idf: Sequence[np.ndarray] | None

    @classmethod
    def of(cls, components: Sequence[np.ndarray], ridge: float, idf: Sequence[np.ndarray] | None) -> "FoldIn":
        """Work the projector out in float64, a tile at a time."""
        dtype, rank = components[0].dtype, len(components[0])
        tiles = [view.T[tile] for view in components for tile in tiles_of(view.T)]
        gram = ridge * np.eye(rank)
        for tile in tiles:
            gram += (wide := np.ascontiguousarray(tile, float)).T @ wide
        # Dead and repeated components make it singular, up to the rounding of the components.
        inverse = np.linalg.pinv(gram, rtol=max(np.finfo(dtype).eps ** 2 * 100, 1e-13), hermitian=True)
        projector = padded_zeros(sum(map(len, tiles)), rank, dtype)
        for tile, rows in zip(tiles, column_ranges([len(tile) for tile in tiles]), strict=True):
            projector[rows, :rank] = np.ascontiguousarray(tile, float) @ inverse
        return cls(projector, rank, idf)

    @property
    def nbytes(self) -> int:
        return self.projector.nbytes + sum(view.nbytes for view in self.idf or ())

    def source(self, content: Views) -> Callable[[slice], list[Block]]:
        """Return a reader of new items' content, which checks and weighs it."""
        return partial(_read_weighted, content, self.idf)

    def embed(self, content: Sequence[Block]) -> np.ndarray:
        """Return the embeddings, padded."""
        folded = padded_zeros(len(content[0]), self.rank, self.projector.dtype)
        for block, columns in zip(content, column_ranges([block.shape[1] for block in content]), strict=True):
            add_product(folded, block, self.projector[columns])
        return np.maximum(folded, 0, out=folded)


@dataclass(frozen=True)
class Scorer:
    """The authors' rule: w·Hu."""

    fold_in: FoldIn
    users: Candidates

    def items(self, content: Sequence[Block]) -> Queries:
        return Queries(self.fold_in.embed(content)[:, : self.fold_in.rank])

    @property
    def nbytes(self) -> int:
        postings = 0 if self.users.postings is None else self.users.postings.nbytes
        return self.fold_in.nbytes + self.users.dense.nbytes + postings


@dataclass(frozen=True)
class BlendedScorer(Scorer):
    """exp(f·appeal)·(f·P + N(x)·S), with f = N(w). An item with w = 0 gets the users' popularity in place of f·P.

    A user's dense vector is their column of P, their popularity, and their profile if the profiles S are dense.
    """

    appeal: np.ndarray

    @classmethod
    def from_arrays(cls, fold_in: FoldIn, arrays: Mapping[str, np.ndarray]) -> "BlendedScorer":
        users, postings = arrays["users"], None
        if "data" in arrays:
            postings = Csr(arrays["data"], arrays["indices"], arrays["indptr"], len(users))
        return cls(fold_in, Candidates(users, postings), arrays["appeal"])

    def to_arrays(self) -> dict[str, np.ndarray]:
        profiles = () if self.users.postings is None else arrays_of(self.users.postings)
        return {"users": self.users.dense, "appeal": self.appeal, **dict(zip(CSR_PARTS, profiles, strict=False))}

    def items(self, content: Sequence[Block]) -> Queries:
        factors = unit_rows(super().items(content).dense.copy()).astype(np.float32, copy=False)
        scales = np.exp(np.clip(factors @ self.appeal, -_MAX_APPEAL, _MAX_APPEAL))
        parts, sparse = [factors, ~factors.any(axis=1, keepdims=True)], None
        if self.users.postings is not None:
            sparse = unit_rows(join_sparse(content))
            sparse.data[:] *= np.repeat(scales, np.diff(sparse.indptr))
            sparse = replace(sparse, data=sparse.data.astype(np.float32, copy=False))
        elif self.users.dense.shape[1] > self.fold_in.rank + 1:
            parts.append(unit_rows(join_dense(content)))
        return Queries(np.hstack(parts, dtype=np.float32) * scales[:, None], sparse)


def _read_weighted(content: Views, idf: Sequence[np.ndarray] | None, rows: slice) -> list[Block]:
    blocks = read_valid(content, rows, True)
    if idf is None:
        return blocks
    return [rule.apply(block) for rule, block in zip(weightings_of(idf, content.widths), blocks, strict=True)]
