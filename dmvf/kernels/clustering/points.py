"""Points that fit in memory: centring them, and seeds for k-means."""

import numpy as np

from dmvf.kernels.blocks import CACHE_LINE
from dmvf.kernels.jit import kernel
from dmvf.kernels.simd.lanes import multiply, shift
from dmvf.kernels.simd.vectors import add_scaled, load, store, zeros

_LINES = 4
_LANES = _LINES * CACHE_LINE // 4


@kernel
def distances_from(points: np.ndarray, middle: np.ndarray) -> np.ndarray:
    lengths = np.empty(len(points))
    for row in range(len(points)):
        total = 0.0
        for j in range(len(middle)):
            total += (np.float64(points[row, j]) - middle[j]) ** 2
        lengths[row] = np.sqrt(total)
    return lengths


@kernel
def centre_and_scale(points: np.ndarray, middle: np.ndarray, factors: np.ndarray, out: np.ndarray) -> None:
    """out[i] = (points[i] − middle)·factors[i]"""
    for row in range(len(points)):
        factor = factors[row]
        for j in range(len(middle)):
            out[row, j] = (np.float64(points[row, j]) - middle[j]) * factor


def to_panels(points: np.ndarray) -> np.ndarray:
    """Return the points as the columns of panels, in shape (panels, dimensions, lanes)."""
    padded = np.zeros((-(-len(points) // _LANES) * _LANES, points.shape[1]), np.float32)
    padded[: len(points)] = points
    return np.ascontiguousarray(padded.reshape(-1, _LANES, points.shape[1]).transpose(0, 2, 1))


@kernel
def spread_seeds(panels: np.ndarray, weights: np.ndarray, draws: np.ndarray, tie: float) -> np.ndarray:
    """Greedy k-means++: of a few rows drawn by squared distance, keep the one that lowers the inertia most.

    `draws` holds uniform numbers of shape (clusters, trials).
    """
    (n_seeds, n_trials), n_rows, width = draws.shape, len(weights), panels.shape[1]
    seeds, drawn = np.empty(n_seeds, np.int64), np.empty(n_trials, np.int64)
    squares, tried = np.empty((n_trials, len(panels) * _LANES), np.float32), np.empty((n_trials, width), np.float32)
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
                tried[trial, j] = panels[row // _LANES, j, row % _LANES]
        for number in range(len(panels)):
            panel = panels[number]
            for trial in range(n_trials):
                sums = zeros(panel, _LINES)
                for j in range(width):
                    step = shift(load(panel, j, 0, _LINES), -tried[trial, j])
                    sums = add_scaled(sums, 1, multiply(step, step))
                store(squares, trial, number * _LANES, sums)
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


@kernel
def negate_and_add(out: np.ndarray, scale: float, addend: np.ndarray) -> None:
    """out = scale·addend − out"""
    for row in range(out.shape[0]):
        for j in range(out.shape[1]):
            out[row, j] = scale * addend[row, j] - out[row, j]
