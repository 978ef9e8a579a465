"""Steps that lower  w·(gram + ridge·I)·wᵀ − 2·w·targetᵀ  over w ≥ 0, for each row w of a factor.

`gram` is k × k and `ridge` has a value per row. The other arrays have k columns or more, and
`out`'s further columns are set to zero.
"""

import numpy as np

from dmvf.kernels import vectors
from dmvf.kernels.blocks import CACHE_LINE, padded_zeros
from dmvf.kernels.jit import kernel

_DENOMINATOR_FLOOR = 1e-10


def multiplicative_step(
    factor: np.ndarray, target: np.ndarray, gram: np.ndarray, ridge: np.ndarray, out: np.ndarray
) -> None:
    """w ← w ⊙ target / (w·gram + ridge·w)"""
    number = factor.dtype.type
    # Smaller entries become zero: their products would be subnormal, which is many times slower.
    negligible = np.sqrt(np.finfo(number).tiny)
    _rescale(factor, target, factor[:, : len(gram)] @ gram, ridge, number(_DENOMINATOR_FLOOR), negligible, out)


def coordinate_step(
    factor: np.ndarray, target: np.ndarray, gram: np.ndarray, ridge: np.ndarray, out: np.ndarray
) -> None:
    """Minimise exactly over each of w's entries in turn."""
    rank, lanes = len(gram), 4 * CACHE_LINE // factor.itemsize
    curvature = gram.diagonal().copy()
    tiles = padded_zeros(2 * rank, lanes, factor.dtype)
    _descend(factor, target, np.diag(curvature) - gram, curvature, ridge, tiles[:rank], tiles[rank:], out)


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
    values: np.ndarray,
    pulls: np.ndarray,
    out: np.ndarray,
) -> None:
    """A row's entries depend on each other, so vectorise across rows, in transposed tiles."""
    rank, lanes = values.shape
    zero = values[0, 0]
    for first in range(0, len(factor), lanes):
        count = min(lanes, len(factor) - first)
        tile_ridge = ridge[first : first + count]
        for lane in range(count):
            for j in range(rank):
                values[j, lane] = factor[first + lane, j]
                pulls[j, lane] = target[first + lane, j]
        for j in range(rank):
            pull = vectors.load(pulls, j, 0, 4)
            for other in range(rank):
                pull = vectors.add_scaled(pull, coupling[j, other], vectors.load(values, other, 0, 4))
            vectors.store(pulls, j, 0, pull)
            own = curvature[j]
            for lane in range(count):
                # An entry that the objective does not depend on keeps its value, so it can come back.
                bend = own + tile_ridge[lane]
                values[j, lane] = max(pulls[j, lane], zero) / bend if bend > zero else values[j, lane]
        for lane in range(count):
            for j in range(rank):
                out[first + lane, j] = values[j, lane]
            for j in range(rank, out.shape[1]):
                out[first + lane, j] = 0
