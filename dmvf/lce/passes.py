"""LCE's formulas for one block of items, or of features, and the passes that they make.

All views' components are kept as one padded array, Hᵀ, with a row for each feature or user.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from dmvf.engine.passes import Pass, Spec, spec
from dmvf.engine.views import Views
from dmvf.kernels.algebra.nonnegative import multiplicative_step
from dmvf.kernels.algebra.products import add_product, add_transposed_product, inner_product
from dmvf.kernels.algebra.sparse import in_bands_if_faster
from dmvf.kernels.blocks import Block, padded_copy, padded_empty, padded_width, padded_zeros, slices
from dmvf.kernels.values.hashing import uniform_rows

# Takes a factor's rows, their targets, a Gram matrix and their ridges, and writes the new rows.
UpdateRule = Callable[[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray], None]
_TILE_VALUES = 1 << 16


class BandedViews(Views):
    """Views in the form that multiplies fastest. A sparse block is a copy: plan with `Needs(weighted=True)`."""

    def __init__(self, views: Views, rank: int) -> None:
        super().__init__(views.matrices, views.dtype)
        self._views, self._row_bytes = views, padded_width(rank, views.dtype) * views.dtype.itemsize

    def read(self, rows: slice) -> list[Any]:
        return [in_bands_if_faster(block, self._row_bytes) for block in self._views.read(rows)]


@dataclass(frozen=True)
class Problem:
    widths: Sequence[int]  # of each content view, then of the interactions
    weights: Sequence[float]  # α for each content view, then γ
    rank: int
    dtype: np.dtype
    graph_weight: float  # β
    regularization: float  # λ

    @cached_property
    def columns(self) -> list[slice]:
        return column_ranges(self.widths)

    @property
    def embedding_row(self) -> Spec:
        return spec(self.rank, dtype=self.dtype)

    def factor(self, n_rows: int) -> Any:
        """Describe padded rows of a factor."""
        return spec(n_rows, self.rank, dtype=self.dtype, padded=True)


@dataclass
class Moments:
    """Sums over the items, from which the components and the objective follow."""

    gram: np.ndarray  # WᵀW
    projections: np.ndarray  # weight·XᵀW, for all views
    agreement: float = 0.0  # Σ weight·⟨X, W·H⟩

    @classmethod
    def spec(cls, problem: Problem) -> "Moments":
        return cls(spec(problem.rank, problem.rank), problem.factor(sum(problem.widths)))


@dataclass(frozen=True)
class Components:
    values: np.ndarray  # Hᵀ
    gram: np.ndarray  # Σ weight·H·Hᵀ
    squared_norm: float


def column_ranges(widths: Sequence[int]) -> list[slice]:
    return list(itertools.starmap(slice, itertools.pairwise([0, *itertools.accumulate(widths)])))


def tiles_of(array: np.ndarray) -> list[slice]:
    """Split rows so that a tile's temporaries stay in cache, and its float32 sums stay accurate."""
    return slices(len(array), max(_TILE_VALUES // array.shape[1], 512))


def gram_of(factor: np.ndarray, rank: int) -> np.ndarray:
    gram = np.zeros((rank, rank))
    for tile in tiles_of(factor):
        part = factor[tile, :rank]
        gram += part.T @ part
    return gram


def drawing(problem: Problem) -> Pass:
    return Pass(draw_items, writes=(problem.embedding_row,))


def draw_items(rows: range, problem: Problem, seed: int, scale: float) -> np.ndarray:
    return uniform_rows(seed, rows, problem.rank, problem.dtype) * float(scale)


def measuring(problem: Problem) -> Pass:
    return Pass(measure_items, reads=(problem.embedding_row,), sums=Moments.spec(problem))


def measure_items(X: Sequence[Block], W: np.ndarray, problem: Problem, moments: Moments) -> None:
    _add_moments(X, padded_copy(W, W.dtype), problem, moments)


def updating(problem: Problem, widest_dense: int = 0) -> Pass:
    """`widest_dense` is the most columns of a dense view, whose product with W is as large as its components."""
    row, has_graph = problem.embedding_row, problem.graph_weight > 0
    gram = spec(problem.rank, problem.rank)
    return Pass(
        update_items,
        reads=(row, row, spec(dtype=problem.dtype)) if has_graph else (row,),
        shares=(problem.factor(sum(problem.widths)), gram),
        writes=(row,),
        sums=Moments.spec(problem),
        row_temporaries=problem.factor(4 if has_graph else 2),
        task_temporaries=(problem.factor(widest_dense), gram, gram),
        rank=problem.rank,
        row_work=2 * problem.rank**2 + 20 * problem.rank,
    )


def update_items(
    X: Sequence[Block],
    W: np.ndarray,
    AW: np.ndarray | None,
    degrees: np.ndarray | None,
    problem: Problem,
    H: Components,
    rule: UpdateRule,
    moments: Moments,
) -> np.ndarray:
    """Return these items' next rows of W, and add them to the next moments while the data is at hand.

    Each row lowers w·(Σ weight·H·Hᵀ + (λ + β·degree)·I)·wᵀ − 2·w·(Σ weight·X·Hᵀ + β·A·W)ᵀ.
    """
    XH = padded_zeros(len(W), problem.rank, W.dtype)
    for view, weight, columns in zip(X, problem.weights, problem.columns, strict=True):
        add_product(XH, view, H.values[columns], weight)

    target, ridge = XH, np.full(len(W), problem.regularization, W.dtype)
    if AW is not None and degrees is not None:
        target, pull = problem.graph_weight * AW, problem.graph_weight * degrees
        target += XH[:, : problem.rank]
        ridge += pull
        if rule is not multiplicative_step:
            # All rows move at once, so minimise a bound on the graph penalty that separates by row: L ⪯ 2D.
            target += pull[:, None] * W
            ridge += pull

    new = padded_empty(len(W), problem.rank, W.dtype)
    _apply(rule, W, target, H.gram.astype(W.dtype), ridge, new)
    moments.agreement += inner_product(new, XH)
    _add_moments(X, new, problem, moments)
    return new[:, : problem.rank]


def update_components(
    H: np.ndarray, XW: np.ndarray, gram: np.ndarray, problem: Problem, rule: UpdateRule, new: np.ndarray
) -> np.ndarray:
    """Write some features' next rows of Hᵀ to `new`, and return their Gram matrix. `gram` is weight·WᵀW."""
    _apply(rule, H, XW, gram.astype(H.dtype), np.full(len(H), problem.regularization, H.dtype), new)
    return gram_of(new, problem.rank)


def _apply(
    rule: UpdateRule, old: np.ndarray, target: np.ndarray, gram: np.ndarray, ridge: np.ndarray, new: np.ndarray
) -> None:
    for tile in tiles_of(new):
        rule(old[tile], target[tile], gram, ridge[tile], new[tile])


def _add_moments(X: Sequence[Block], W: np.ndarray, problem: Problem, moments: Moments) -> None:
    moments.gram += gram_of(W, problem.rank)
    for view, weight, columns in zip(X, problem.weights, problem.columns, strict=True):
        add_transposed_product(moments.projections[columns], view, W, weight)
