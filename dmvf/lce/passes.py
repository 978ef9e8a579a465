"""LCE's formulas for one block of items, or of features.

All views' components are kept as one padded array, Hᵀ, with a row for each feature or user.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dmvf.engine.engine import Rows
from dmvf.engine.views import Views
from dmvf.kernels.algebra.nonnegative import multiplicative_step
from dmvf.kernels.algebra.products import add_product, add_transposed_product, inner_product
from dmvf.kernels.algebra.sparse import in_bands_if_faster
from dmvf.kernels.blocks import padded_copy, padded_empty, padded_width, padded_zeros, slices
from dmvf.kernels.values.hashing import uniform_rows

# Takes a factor's rows, their targets, a Gram matrix and their ridges, and writes the new rows.
Step = Callable[[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray], None]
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
    data: Views
    weights: Sequence[float]  # α for each content view, then γ for the interactions
    rank: int
    graph_weight: float
    regularization: float

    @property
    def columns(self) -> list[slice]:
        return column_ranges(self.data.widths)


@dataclass
class Moments:
    """Sums over the items, from which the components and the objective follow."""

    gram: np.ndarray  # WᵀW
    projections: np.ndarray  # weight·XᵀW, for all views
    agreement: float = 0.0  # Σ weight·⟨X, W·H⟩

    @classmethod
    def zeros(cls, problem: Problem) -> "Moments":
        rank = problem.rank
        return cls(np.zeros((rank, rank)), padded_zeros(sum(problem.data.widths), rank, problem.data.dtype))


@dataclass(frozen=True)
class Components:
    values: np.ndarray  # Hᵀ
    gram: np.ndarray  # Σ weight·H·Hᵀ
    squared_norm: float


@dataclass(frozen=True)
class Neighbourhood:
    degrees: Rows  # the diagonal of D
    sums: Rows  # A·W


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


def write_random_block(embedding: Rows, seed: int, scale: float, rows: slice) -> None:
    embedding[rows] = uniform_rows(seed, rows, embedding.shape[1], embedding.dtype) * float(scale)


def measure_block(problem: Problem, embedding: Rows, rows: slice, moments: Moments) -> None:
    _add_moments(problem, problem.data.read(rows), padded_copy(embedding[rows], embedding.dtype), moments)


def update_components(
    problem: Problem,
    step: Step,
    old: np.ndarray,
    moments: Moments,
    weight: float,
    new: np.ndarray,
    features: slice,
) -> np.ndarray:
    """Update some of one view's rows of Hᵀ, and return their Gram matrix."""
    gram = (weight * moments.gram).astype(new.dtype)
    ridge = np.full(features.stop - features.start, problem.regularization, new.dtype)
    _step(step, old[features], moments.projections[features], gram, ridge, new[features])
    return gram_of(new[features], problem.rank)


def update_block(
    problem: Problem,
    step: Step,
    components: Components,
    embedding: Rows,
    neighbourhood: Neighbourhood | None,
    new_embedding: Rows,
    rows: slice,
    moments: Moments,
) -> None:
    """Update these items' rows of W, and add them to the next moments while the data is at hand."""
    blocks, old = problem.data.read(rows), embedding[rows]
    projection = padded_zeros(len(old), problem.rank, old.dtype)
    for block, weight, columns in zip(blocks, problem.weights, problem.columns, strict=True):
        add_product(projection, block, components.values[columns], weight)

    target, ridge = projection, np.full(len(old), problem.regularization, old.dtype)
    if neighbourhood is not None:
        beta = problem.graph_weight
        target, degrees = beta * neighbourhood.sums[rows], beta * neighbourhood.degrees[rows]
        target += projection[:, : problem.rank]
        ridge += degrees
        if step is not multiplicative_step:
            # All rows move at once, so minimise a bound on the graph term that separates by row: L ⪯ 2D.
            target += degrees[:, None] * old
            ridge += degrees

    new = padded_empty(len(old), problem.rank, old.dtype)
    _step(step, old, target, components.gram.astype(old.dtype), ridge, new)
    new_embedding[rows] = new[:, : problem.rank]
    moments.agreement += inner_product(new, projection)
    _add_moments(problem, blocks, new, moments)


def _step(
    step: Step, old: np.ndarray, target: np.ndarray, gram: np.ndarray, ridge: np.ndarray, new: np.ndarray
) -> None:
    for tile in tiles_of(new):
        step(old[tile], target[tile], gram, ridge[tile], new[tile])


def _add_moments(problem: Problem, blocks: Sequence[Any], embedding: np.ndarray, moments: Moments) -> None:
    moments.gram += gram_of(embedding, problem.rank)
    for block, weight, columns in zip(blocks, problem.weights, problem.columns, strict=True):
        add_transposed_product(moments.projections[columns], block, embedding, weight)
