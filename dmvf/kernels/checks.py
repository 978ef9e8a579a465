"""Quick scans that tell whether a block is fit for the other kernels."""

import numpy as np

from dmvf.kernels.jit import kernel


@kernel
def summarize(values: np.ndarray) -> tuple[float, float, int]:
    """Return the sum, the sum of squares (not finite if a value isn't) and the count of negative values."""
    total, squares, negative = 0.0, 0.0, 0
    for i in range(len(values)):
        value = np.float64(values[i])
        total += value
        squares += value * value
        negative += int(value < 0)
    return total, squares, negative


@kernel
def is_canonical(indices: np.ndarray, indptr: np.ndarray) -> bool:
    """Tell whether each row's column indices rise strictly."""
    falls = 0
    later = indices[1:]
    for i in range(len(later)):
        falls += later[i] <= indices[i]
    for row in range(len(indptr) - 1):
        start = indptr[row]
        if 0 < start < indptr[row + 1]:
            falls -= indices[start] <= indices[start - 1]
    return falls == 0
