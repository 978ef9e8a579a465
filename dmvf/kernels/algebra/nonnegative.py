"""Steps that lower  w·(gram + ridge·I)·wᵀ − 2·w·targetᵀ  over w ≥ 0, for each row w of a factor.

`gram` is k × k and `ridge` has a value per row. The other arrays have k columns or more, and
`out`'s further columns are set to zero.
"""

import numpy as np

from dmvf.kernels.blocks import CACHE_LINE, padded_zeros
from dmvf.kernels.jit import kernel
from dmvf.kernels.simd import vectors

_DENOMINATOR_FLOOR = 1e-10
# A step, as a multiple of the distance to the minimum. Along one entry, any value below 2 lowers the objective.

_STRIDE = 1.6
# Cache lines of rows that move at once.
_LINES = 4


def multiplicative_step(
    factor: np.ndarray, target: np.ndarray, gram: np.ndarray, ridge: np.ndarray, out: np.ndarray
) -> None:
    """w ← w ⊙ target / (w·gram + ridge·w)"""
    number = factor.dtype.type
    # Smaller entries become zero: their products would be subnormal, which is many times slower.
    negligible = np.sqrt(np.finfo(number).tiny)
    _rescale(factor, target, factor[:, : len(gram)] @ gram, ridge, number(_DENOMINATOR_FLOOR), negligible, out)


def coordinate_step(
    factor: np.ndarray, target: np.ndarray, gram: np.ndarray, ridge: np.ndarray, out: np.ndarray, n_sweeps: int
) -> None:
    """Minimise over each of w's entries in turn, and overshoot, since the other factor will follow.

    One sweep overshoots each entry's minimum. Further sweeps would undo that, so then the whole row overshoots.
    """
    number, rank, curvature = factor.dtype.type, len(gram), gram.diagonal().copy()
    # One line more than the lanes, so that a column's values fall in different sets of the cache.
    tiles = padded_zeros(2 * rank + 2, (_LINES + 1) * CACHE_LINE // factor.itemsize, number)
    stride = number(_STRIDE if n_sweeps == 1 else 1)
    _descend(factor, target, np.diag(curvature) - gram, curvature, ridge, n_sweeps, stride, tiles, out)
    if n_sweeps > 1:
        moves, middles = np.empty((2, len(factor), rank), number)
        _overshoot(factor, out, number(_STRIDE), moves, middles)
        _accept_descents(factor, target, moves, middles, middles @ gram, ridge, out)


@kernel
def _rescale(
    factor: np.ndarray,
    target: np.ndarray,
    mixed: np.ndarray,
    ridge: np.ndarray,
    floor: float,
    negligible: float,
    out: np.ndarray,
) -> None:
    rank = mixed.shape[1]
    for row in range(len(factor)):
        row_ridge = ridge[row]
        for j in range(rank):
            old = factor[row, j]
            new = old * (target[row, j] / max(mixed[row, j] + row_ridge * old, floor))
            out[row, j] = new * (new >= negligible)
        for j in range(rank, out.shape[1]):
            out[row, j] = 0


@kernel
def _descend(
    factor: np.ndarray,
    target: np.ndarray,
    coupling: np.ndarray,
    curvature: np.ndarray,
    ridge: np.ndarray,
    n_sweeps: int,
    stride: float,
    tiles: np.ndarray,
    out: np.ndarray,
) -> None:
    """A row's entries depend on each other, so vectorise across rows, in transposed tiles."""
    rank, lanes, zero = len(coupling), _LINES * CACHE_LINE // out.itemsize, tiles[0, 0]
    values, targets, ridges, pulls = tiles[:rank], tiles[rank:], tiles[-2], tiles[-1]
    for first in range(0, len(factor), lanes):
        count = min(lanes, len(factor) - first)
        for lane in range(count):
            row = np.uint64(first + lane)
            ridges[lane] = ridge[row]
            for j in range(rank):
                values[j, lane], targets[j, lane] = factor[row, j], target[row, j]
        for _ in range(n_sweeps):
            for j in range(rank):
                pull = vectors.load(targets, j, 0, _LINES)
                for other in range(rank):
                    pull = vectors.add_scaled(pull, coupling[j, other], vectors.load(values, other, 0, _LINES))
                vectors.store(tiles, len(tiles) - 1, 0, pull)
                own = curvature[j]
                for lane in range(lanes):
                    old, bend = values[j, lane], own + ridges[lane]
                    new = old + stride * (pulls[lane] / bend - old)
                    # An entry that the objective does not depend on keeps its value, so it can come back.
                    values[j, lane] = (new if new > zero else zero) if bend > zero else old
        for lane in range(count):
            row = np.uint64(first + lane)
            for j in range(rank):
                out[row, j] = values[j, lane]
            for j in range(np.uint64(rank), np.uint64(out.shape[1])):
                out[row, j] = 0


@kernel
def _overshoot(old: np.ndarray, new: np.ndarray, stride: float, moves: np.ndarray, middles: np.ndarray) -> None:
    """Lengthen each row's move, as far as its entries stay non-negative, and note the middle of the move."""
    half = old.dtype.type(0.5)
    for row in range(len(moves)):
        for j in range(moves.shape[1]):
            move = max(stride * (new[row, j] - old[row, j]), -old[row, j])
            moves[row, j], middles[row, j] = move, old[row, j] + half * move


@kernel
def _accept_descents(
    old: np.ndarray,
    target: np.ndarray,
    moves: np.ndarray,
    middles: np.ndarray,
    mixed: np.ndarray,
    ridge: np.ndarray,
    out: np.ndarray,
) -> None:
    """Make the moves that lower the objective. A quadratic changes by its slope at the middle of a move."""
    for row in range(len(moves)):
        slope = old.dtype.type(0)
        for j in range(moves.shape[1]):
            slope += moves[row, j] * (mixed[row, j] + ridge[row] * middles[row, j] - target[row, j])
        if slope < 0:
            for j in range(moves.shape[1]):
                out[row, j] = old[row, j] + moves[row, j]
