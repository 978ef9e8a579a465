"""Arithmetic on dense rows that NumPy would do in several passes."""

import numpy as np

from dmvf.kernels.jit import kernel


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
def centre_and_scale(
    points: np.ndarray, rows: np.ndarray, middle: np.ndarray, factors: np.ndarray, out: np.ndarray
) -> None:
    """Write (points − middle)·factors, for the chosen rows, to the first columns of `out`."""
    for i in range(len(rows)):
        row = np.uint64(rows[i])
        factor = factors[row]
        for j in range(len(middle)):
            out[i, j] = (points[row, j] - middle[j]) * factor


@kernel
def negate_and_add(out: np.ndarray, scale: float, addend: np.ndarray) -> None:
    """out = scale·addend − out"""
    for row in range(out.shape[0]):
        for j in range(out.shape[1]):
            out[row, j] = scale * addend[row, j] - out[row, j]
