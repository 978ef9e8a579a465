"""Seeds for k-means.

Distances here come from differences. `scores` would lose them to rounding, in a tight group far from the middle.
"""

import numpy as np

from dmvf.kernels.blocks import CACHE_LINE, padded_zeros
from dmvf.kernels.jit import kernel
from dmvf.kernels.simd.lanes import multiply, shift
from dmvf.kernels.simd.vectors import add_scaled, load, store, zeros

_LINES = 4
_LANES = _LINES * CACHE_LINE // 4


def to_columns(points: np.ndarray) -> np.ndarray:
    """Return the points as padded float32 columns."""
    # One line more, because rows that lie a power of two apart push each other out of the cache.
    columns = padded_zeros(points.shape[1], -(-len(points) // _LANES) * _LANES + 1, np.float32)
    columns[:, : len(points)] = points.T
    return columns


@kernel
def spread_seeds(columns: np.ndarray, weights: np.ndarray, draws: np.ndarray, tie: float) -> np.ndarray:
    """Greedy k-means++: of a few rows drawn by squared distance, keep the one that lowers the inertia most.

    `columns` is from `to_columns`. `draws` holds uniform numbers of shape (clusters, trials).
    """
    (n_seeds, n_trials), n_rows, width = draws.shape, len(weights), len(columns)
    seeds, drawn = np.empty(n_seeds, np.int64), np.empty(n_trials, np.int64)
    squares, tried = np.empty((n_trials, columns.shape[1]), np.float32), np.empty((n_trials, width), np.float32)
    closest, cumulative = np.empty(n_rows, np.float32), np.empty(n_rows)
    lowest = 0.0
    for seed in range(n_seeds):
        total = 0.0
        for row in range(n_rows):
            total += weights[row] * closest[row] if lowest > 0 else weights[row]
            cumulative[row] = total
        for trial in range(n_trials):
            draw, row = draws[seed, trial if seed else 0] * total, 0
            for earlier in range(n_rows - 1):
                row += cumulative[earlier] <= draw
            drawn[trial] = row
            for j in range(width):
                tried[trial, j] = columns[j, row]
        for start in range(0, n_rows, _LANES):
            for trial in range(n_trials):
                sums = zeros(columns, _LINES)
                for j in range(width):
                    step = shift(load(columns, j, start, _LINES), -tried[trial, j])
                    sums = add_scaled(sums, 1, multiply(step, step))
                store(squares, trial, start, sums)
        lowest, best = np.inf, 0
        for trial in range(n_trials):
            inertia = 0.0
            for row in range(n_rows):
                square, before = squares[trial, row], closest[row]
                squares[trial, row] = square = before if seed > 0 and before < square else square
                inertia += weights[row] * square
            if inertia < lowest * (1 - tie):
                lowest, best = inertia, trial
        seeds[seed] = drawn[best]
        for row in range(n_rows):
            closest[row] = squares[best, row]
    return seeds
