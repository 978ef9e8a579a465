"""Products of a graph's rows with an embedding, and the search for nearest rows."""

import numpy as np

from dmvf.kernels.jit import kernel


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
def add_sparse_similarities(
    out: np.ndarray, left: tuple[np.ndarray, ...], right_transposed: tuple[np.ndarray, ...]
) -> None:
    """out += left · rightᵀ, each given as (data, indices, indptr)."""
    data, indices, indptr = left
    other_data, other_rows, other_indptr = right_transposed
    for row in range(len(out)):
        for entry in range(indptr[row], indptr[row + 1]):
            value, column = data[entry], indices[entry]
            for other in range(np.uint64(other_indptr[column]), np.uint64(other_indptr[column + 1])):
                out[row, np.uint32(other_rows[other])] += value * other_data[other]


@kernel
def keep_nearest(
    products: np.ndarray,
    scales: np.ndarray,
    first_row: int,
    first_column: int,
    best: np.ndarray,
    nearest: np.ndarray,
) -> None:
    """Merge products·scales into each row's descending `best`, leaving out the row itself.

    Ties go to the column that was offered first.
    """
    last = best.shape[1] - 1
    for row in range(len(products)):
        bar = best[row, last]
        for column in range(len(scales)):
            score = products[row, column] * scales[column]
            if score > bar and first_row + row != first_column + column:
                place = last
                while place > 0 and best[row, place - 1] < score:
                    best[row, place], nearest[row, place] = best[row, place - 1], nearest[row, place - 1]
                    place -= 1
                best[row, place], nearest[row, place] = score, first_column + column
                bar = best[row, last]
