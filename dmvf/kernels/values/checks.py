"""Quick scans that tell whether a block is fit for the other kernels."""

import numpy as np

from dmvf.kernels.jit import kernel


@kernel
def summarize(values: np.ndarray) -> tuple[float, float, int, int]:
    """Return the sum, the sum of squares (not finite if a value isn't) and the counts of values < 0 and > 0."""
    total, squares, negative, positive = 0.0, 0.0, 0, 0
    for i in range(len(values)):
        value = np.float64(values[i])
        total += value
        squares += value * value
        negative += int(value < 0)
        positive += int(value > 0)
    return total, squares, negative, positive


@kernel
def is_canonical(indices: np.ndarray, indptr: np.ndarray, n_columns: int) -> bool:
    """Tell whether each row's column indices rise strictly, and lie within the matrix."""
    falls = outside = 0
    later = indices[1:]
    for i in range(len(later)):
        falls += later[i] <= indices[i]
    for row in range(len(indptr) - 1):
        start, stop = indptr[row], indptr[row + 1]
        if start < stop:
            falls -= start > 0 and indices[start] <= indices[start - 1]
            outside += indices[start] < 0 or indices[stop - 1] >= n_columns
    return falls == 0 and outside == 0
