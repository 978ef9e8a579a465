"""Cut sparse rows down to their values of largest magnitude."""

import numpy as np

from dmvf.kernels.blocks import Csr, offsets_of
from dmvf.kernels.jit import kernel

Arrays = tuple[np.ndarray, ...]


def keep_largest(rows: Csr, n: int) -> Csr:
    """Return each row's `n` largest entries."""
    indptr = offsets_of(np.minimum(np.diff(rows.indptr), n))
    if indptr[-1] == len(rows.data):
        return rows
    entries = np.empty(indptr[-1], np.int64)
    words = rows.dtype.itemsize // 4
    leading_bits = np.ascontiguousarray(np.abs(rows.data).view(np.int32)[words - 1 :: words])
    _find_in_rows(leading_bits, rows.indptr, indptr, entries)
    return Csr(rows.data.take(entries), rows.indices.take(entries), indptr, rows.n_columns)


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


def arrays_of(block: Csr) -> Arrays:
    """Return a block in the form that kernels take."""
    return block.data, block.indices, block.indptr


@kernel
def find_largest(keys: np.ndarray, places: np.ndarray) -> int:
    """Fill `places` with those of the largest int32 keys, rising, and return their count. Ties go to the first.

    Positive floats are ordered as their bits are. Counting vectorises, so bisection beats a heap or a partition.
    """
    n = len(places)
    if len(keys) <= n:
        for j in range(len(keys)):
            places[j] = j
        return len(keys)
    least = most = keys[0]
    for j in range(len(keys)):
        least, most = min(least, keys[j]), max(most, keys[j])
    # More than n keys are above `low`, and n − n_ties above `high`.
    low, high, n_ties = least - 1, np.int64(most), n
    while n_ties and high - low > 1:
        middle, n_above = np.int32((low + high) >> 1), np.int32(0)
        for j in range(len(keys)):
            n_above = np.int32(n_above + np.int32(keys[j] > middle))
        low, high, n_ties = (
            (np.int64(middle), high, n_ties) if n_above > n else (low, np.int64(middle), n - int(n_above))
        )
    count = place = 0
    while count < n:
        places[np.uint64(count)] = place
        key = keys[np.uint64(place)]
        is_tie = (key == high) & (n_ties > 0)
        count, n_ties, place = count + ((key > high) | is_tie), n_ties - is_tie, place + 1
    return n


@kernel
def _find_in_rows(keys: np.ndarray, indptr: np.ndarray, new_indptr: np.ndarray, entries: np.ndarray) -> None:
    for row in range(len(indptr) - 1):
        places = entries[new_indptr[row] : new_indptr[row + 1]]
        for j in range(find_largest(keys[indptr[row] : indptr[row + 1]], places)):
            places[j] += indptr[row]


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
