"""The bounds that spare a sample the search for its cluster, once the centres move little.

A sample's weight in a view is 0.5/sqrt(e² + eps), or 0 if it lacks the view. Its distance to a centre is
sqrt(Σ_v a_v·weight_v·‖x_v − μ_v‖²). Its bound is a distance within which there is no centre but its own, as in
Hamerly's k-means. Here the weights change too, which shrinks a bound by their least ratio.

Arrays of two dimensions are (views, samples), so that the loops vectorise.
"""

import numpy as np

from dmvf.kernels.jit import kernel


@kernel
def transpose_into(out: np.ndarray, values: np.ndarray) -> None:
    """Run along the long side, as NumPy does not."""
    if len(values) > len(out):
        for column in range(len(out)):
            for row in range(len(values)):
                out[column, row] = values[row, column]
    else:
        for row in range(len(values)):
            for column in range(len(out)):
                out[column, row] = values[row, column]


@kernel
def find_unsure(
    weights: np.ndarray, sample_weights: np.ndarray, eps: float, drifts: np.ndarray, shrink: float, bounds: np.ndarray
) -> np.ndarray:
    """Lower the bounds, and return the rows that another centre may now be nearer to.

    `weights` is a_v·sample_weights. In view v, no centre has moved by more than sqrt(drifts[v]).
    """
    kind, n_rows = bounds.dtype.type, len(bounds)
    # e² comes back out of the sample weight, so allow for that one's rounding.
    half = kind(0.5 + 4 * np.finfo(bounds.dtype).eps)
    own, moved = np.empty(n_rows, bounds.dtype), np.empty(n_rows, bounds.dtype)
    own[:] = moved[:] = 0  # np.zeros is slow to compile.
    for view in range(len(weights)):
        drift = kind(drifts[view])
        for row in range(n_rows):
            length = half / sample_weights[view, row] if sample_weights[view, row] > 0 else kind(0)
            own[row] += weights[view, row] * (length * length - kind(eps))
            moved[row] += weights[view, row] * drift
    for row in range(n_rows):
        step = np.sqrt(moved[row])
        bounds[row] = kind(shrink) * bounds[row] - step
        own[row] = np.sqrt(own[row]) + step
    unsure, count = np.empty(n_rows, np.int64), 0
    for row in range(n_rows):
        unsure[np.uint64(count)] = row
        count += not bounds[row] > own[row]
    return unsure[:count]


@kernel
def renew_bounds(
    weights: np.ndarray, old: np.ndarray, new: np.ndarray, residuals: np.ndarray, gaps: np.ndarray, bounds: np.ndarray
) -> None:
    """Take new bounds where a search has left a gap that is not NaN, and carry all over to the new sample weights."""
    kind, n_rows = bounds.dtype.type, len(bounds)
    own, ratios = np.empty(n_rows, bounds.dtype), np.empty(n_rows, bounds.dtype)
    own[:], ratios[:] = 0, 1
    for view in range(len(weights)):
        for row in range(n_rows):
            own[row] += weights[view, row] * residuals[view, row]
            ratio = new[view, row] / old[view, row]  # NaN for a missing view, which so does not count
            least = ratios[row]
            ratios[row] = ratio if ratio < least else least
    for row in range(n_rows):
        kept, found = bounds[row] * bounds[row], own[row] + gaps[row]
        square = ratios[row] * (kept if np.isnan(found) else found)
        bounds[row] = np.sqrt(square if square > 0 else kind(0))
