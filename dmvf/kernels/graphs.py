"""Products of a graph's rows with an embedding, and the search for nearest rows."""

import numpy as np

from dmvf.kernels.jit import kernel
from dmvf.kernels.ranking import offer


@kernel
def add_neighbours(
    out: np.ndarray, weights: np.ndarray, indices: np.ndarray, indptr: np.ndarray, values: np.ndarray
) -> None:
    """out += graph rows · values, for values of any width."""
    for row in range(len(out)):
        for edge in range(indptr[row], indptr[row + 1]):
            weight, neighbour = weights[edge], np.uint32(indices[edge])
            for j in range(out.shape[1]):
                out[row, j] += weight * values[neighbour, j]


@kernel
def sum_by_target(
    sources: np.ndarray, targets: np.ndarray, weights: np.ndarray, values: np.ndarray, out: np.ndarray
) -> None:
    """out[targets[e]] += weights[e] · values[sources[e]] for each edge e."""
    for edge in range(len(sources)):
        source, target, weight = np.uint32(sources[edge]), np.uint32(targets[edge]), weights[edge]
        for j in range(out.shape[1]):
            out[target, j] += weight * values[source, j]


@kernel
def laplacian_trace(values: np.ndarray, degrees: np.ndarray, neighbour_sums: np.ndarray) -> float:
    """These rows' share of tr(WᵀLW), in float64."""
    total = 0.0
    for row in range(len(values)):
        degree = np.float64(degrees[row])
        for j in range(values.shape[1]):
            total += values[row, j] * (degree * values[row, j] - neighbour_sums[row, j])
    return total


@kernel
def search_postings(
    rows: tuple[np.ndarray, ...],
    postings: tuple[np.ndarray, ...],
    budget: int,
    n_candidates: int,
    best: np.ndarray,
    chosen: np.ndarray,
) -> None:
    """Find each sparse row's largest products with the rows, itself included, reading `budget` postings a row.

    `postings` is the rows' transpose, with each feature's largest values first. Both are (data, indices, indptr).
    The `n_candidates` rows with the largest partial products are then compared in full.
    """
    data, indices, indptr = rows
    values, holders, offsets = postings
    sums, query = np.zeros(len(best), data.dtype), np.zeros(len(offsets) - 1, data.dtype)
    touched = np.empty(budget + 1, np.uint32)
    partial, candidates = np.empty(n_candidates, data.dtype), np.empty(n_candidates, np.int64)
    for row in range(len(best)):
        weights, features = data[indptr[row] : indptr[row + 1]], indices[indptr[row] : indptr[row + 1]]
        lengths = offsets[features + 1] - offsets[features]
        left, weight_left, n_touched = budget, np.sum(weights.astype(np.float64) ** 2), 0
        # Features share the budget by their weight. Rare ones go first, and pass on what they do not need.
        for entry in np.argsort(lengths / (weights**2 + 1e-30)):
            weight, start = weights[entry], offsets[features[entry]]
            count = min(lengths[entry], left, int(left * weight**2 / max(weight_left, weight**2, 1e-30)) + 1)
            left, weight_left = left - count, weight_left - weight**2
            for posting in range(np.uint64(start), np.uint64(start + count)):
                other = np.uint32(holders[posting])
                touched[np.uint64(n_touched)] = other
                n_touched += sums[other] == 0
                sums[other] += weight * values[posting]

        partial[:], candidates[:] = 0, -1
        for other in touched[:n_touched]:
            if sums[other] > partial[-1]:
                offer(partial, candidates, sums[other], np.int64(other))
            sums[other] = 0

        for entry in range(len(features)):
            query[features[entry]] = weights[entry]
        for candidate in candidates:
            if candidate >= 0:
                product = data.dtype.type(0)
                for place in range(np.uint64(indptr[candidate]), np.uint64(indptr[candidate + 1])):
                    product += data[place] * query[np.uint32(indices[place])]
                offer(best[row], chosen[row], product, candidate)
        for feature in features:
            query[feature] = 0
