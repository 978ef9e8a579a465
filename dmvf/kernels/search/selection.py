"""Select the k largest of values that are all at hand, in the order of their indices. Ties go to the lower index.

The time does not grow with k. Short lists that are ranked, or filled a tile at a time, are the job of `ranking`.
"""

import numpy as np

from dmvf.kernels.blocks import Csr, offsets_of
from dmvf.kernels.jit import kernel


def select_largest(values: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the `k` largest floats along the last axis, and their indices."""
    flat, width = values.ravel(), values.shape[-1]
    starts, k = np.arange(values.size // width + 1), min(k, width)
    entries = _select_entries(flat, starts * width, starts * k).reshape(-1, k)
    largest = flat.take(entries)
    entries -= starts[:-1, None] * width
    return largest.reshape(*values.shape[:-1], k), entries.reshape(*values.shape[:-1], k)


def keep_largest(rows: Csr, k: int) -> Csr:
    """Cut each row down to its `k` entries of largest magnitude."""
    indptr = offsets_of(np.minimum(np.diff(rows.indptr), k))
    if indptr[-1] == len(rows.data):
        return rows
    entries = _select_entries(np.abs(rows.data), rows.indptr, indptr)
    return Csr(rows.data.take(entries), rows.indices.take(entries), indptr, rows.n_columns)


def _select_entries(values: np.ndarray, indptr: np.ndarray, new_indptr: np.ndarray) -> np.ndarray:
    bits, entries = values.view(f"i{values.itemsize}"), np.empty(new_indptr[-1], np.int64)
    keys = np.empty(np.diff(indptr).max(initial=0), bits.dtype)
    _select_in_rows(bits, indptr, new_indptr, keys, entries)
    return entries


@kernel
def _select_in_rows(
    bits: np.ndarray, indptr: np.ndarray, new_indptr: np.ndarray, keys: np.ndarray, entries: np.ndarray
) -> None:
    """Floats of one sign are ordered as their bits are. A negative float is its magnitude's bits and a sign bit."""
    integer, sign_bit = bits.dtype.type, np.iinfo(bits.dtype).min
    for row in range(len(indptr) - 1):
        values = bits[indptr[row] : indptr[row + 1]]
        for j in range(len(values)):
            keys[j] = integer(sign_bit - values[j]) if values[j] < 0 else values[j]
        places = entries[new_indptr[row] : new_indptr[row + 1]]
        for j in range(find_largest(keys[: len(values)], places)):
            places[j] += indptr[row]


@kernel
def find_largest(keys: np.ndarray, places: np.ndarray) -> int:
    """Fill `places` with those of the largest integer keys, rising, and return their count.

    Counting vectorises, so bisection beats a heap or a partition.
    """
    k, integer = len(places), keys.dtype.type
    if len(keys) <= k:
        for j in range(len(keys)):
            places[j] = j
        return len(keys)
    least = most = keys[0]
    for j in range(len(keys)):
        least, most = min(least, keys[j]), max(most, keys[j])
    # More than k keys are above `low`, and k − n_ties above `high`.
    low, high, n_ties = least - 1, np.int64(most), k
    while n_ties and low + 1 < high:
        # The sum of two 64-bit keys could overflow.
        middle, n_above = integer((low & high) + ((low ^ high) >> 1)), integer(0)
        for j in range(len(keys)):
            n_above = integer(n_above + integer(keys[j] > middle))
        low, high, n_ties = (
            (np.int64(middle), high, n_ties) if n_above > k else (low, np.int64(middle), k - int(n_above))
        )
    count = place = 0
    while count < k:
        places[np.uint64(count)] = place
        key = keys[np.uint64(place)]
        is_tie = (key == high) & (n_ties > 0)
        count, n_ties, place = count + ((key > high) | is_tie), n_ties - is_tie, place + 1
    return k
