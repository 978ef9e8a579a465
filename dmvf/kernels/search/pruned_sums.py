"""Weighted sums of sparse rows, each cut down to its values of largest magnitude as it is made."""

import numpy as np

from dmvf.kernels.blocks import Arrays, Csr, arrays_of, offsets_of
from dmvf.kernels.jit import kernel
from dmvf.kernels.search.selection import find_largest


def largest_of_sums(weights: Csr, rows: Csr, n: int) -> Csr:
    """Return the `n` largest entries in each row of weights · rows, at unit length before the cut.

    All are float32. A row's entries are in no order, so the result is good only for `transpose`.
    """
    n_terms = np.diff(offsets_of(np.diff(rows.indptr)[weights.indices])[weights.indptr])
    size = np.minimum(n_terms, min(n, rows.n_columns)).sum()
    out = np.empty(size, np.float32), np.empty(size, np.int32), np.zeros(len(weights) + 1, np.int64)
    sums, sizes = np.zeros((2, rows.n_columns), np.float32)
    touched, is_new = np.empty(rows.n_columns + 1, np.uint32), np.ones(rows.n_columns, np.uint8)
    space = sums, is_new, touched, sizes, sizes.view(np.int32), np.empty(min(n, rows.n_columns), np.int64)
    _sum_rows(arrays_of(weights), arrays_of(rows), space, out)
    return Csr(out[0][: out[2][-1]], out[1][: out[2][-1]], out[2], rows.n_columns)


@kernel
def _sum_rows(weights: Arrays, rows: Arrays, space: Arrays, out: Arrays) -> None:
    (scales, terms, bounds), (data, indices, indptr), (new_data, new_indices, new_indptr) = weights, rows, out
    sums, is_new, touched, sizes, keys, places = space
    for row in range(len(bounds) - 1):
        n_touched = 0
        for term in range(bounds[row], bounds[row + 1]):
            scale, other = scales[term], terms[term]
            for entry in range(np.uint64(indptr[other]), np.uint64(indptr[other + 1])):
                column = np.uint32(indices[entry])
                touched[np.uint64(n_touched)] = column
                n_touched += is_new[column]
                is_new[column] = 0
                sums[column] += scale * data[entry]
        squares = 0.0
        for j in range(n_touched):
            sizes[j] = abs(sums[touched[j]])
            squares += np.float64(sizes[j]) * sizes[j]
        count, start = find_largest(keys[:n_touched], places) if squares else 0, new_indptr[row]
        scale = 1 / np.sqrt(squares)
        for j in range(count):
            new_data[start + j], new_indices[start + j] = sums[touched[places[j]]] * scale, touched[places[j]]
        new_indptr[row + 1] = start + count
        for j in range(n_touched):
            sums[touched[j]], is_new[touched[j]] = 0, 1
