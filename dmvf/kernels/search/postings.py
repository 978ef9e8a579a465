"""Find sparse rows' nearest rows through their features' postings, of which only the largest are read.

Rows are float32 and of unit length. A posting is one int32: a feature's value in a row, rounded to a few bits,
and that row's index.
"""

import numpy as np

from dmvf.kernels.blocks import Arrays, Csr, arrays_of
from dmvf.kernels.jit import kernel
from dmvf.kernels.search.ranking import offer
from dmvf.kernels.search.selection import find_largest
from dmvf.kernels.simd import vectors

_ROW_BITS, _VALUE_SCALE = 20, 2046
# Postings are sorted by the top 8 of their value's 11 bits.
_N_LEVELS, _LEVEL_SHIFT = 256, 3


def search_postings(
    rows: Csr, first: int, budget: int, n_candidates: int, top_scores: np.ndarray, top_indices: np.ndarray
) -> None:
    """Fill the lists of the rows from `first` on with other rows, reading at most `budget` postings for each.

    The `n_candidates` rows with the largest partial products are compared in full.
    """
    assert len(rows) <= 1 << _ROW_BITS
    postings, offsets = np.empty(len(rows.data), np.int32), np.zeros(rows.n_columns + 2, np.uint32)
    _list_postings(
        arrays_of(rows), np.zeros(_N_LEVELS + 1, np.uint32), np.empty(len(postings), np.int64), postings, offsets
    )
    by_feature = tuple(np.zeros((3, rows.n_columns), np.float32))
    touched, partial = np.empty(budget, np.uint32), np.empty(budget, np.int32)
    by_row = np.zeros(len(rows), np.int32), touched, partial, np.empty(n_candidates, np.int64)
    to_prefetch = postings[None], rows.data[None], rows.indices[None]
    _search(arrays_of(rows), (postings, offsets), to_prefetch, by_feature, by_row, first, top_scores, top_indices)


@kernel
def _quantize(value: float) -> np.int64:
    """Round away from zero, so that the smallest values still count."""
    return np.int64(value * np.float32(_VALUE_SCALE)) + (value > 0) - (value < 0)


@kernel
def _level(value: float) -> np.int64:
    return _N_LEVELS - 1 - (np.int64(abs(value) * np.float32(_VALUE_SCALE)) >> _LEVEL_SHIFT)


@kernel
def _list_postings(
    rows: Arrays, by_level: np.ndarray, ordered: np.ndarray, postings: np.ndarray, by_feature: np.ndarray
) -> None:
    """Sort by falling magnitude and then by feature, each time by counting. `by_feature` ends up as the offsets."""
    data, indices, indptr = rows
    for entry in range(len(data)):
        by_level[np.uint32(_level(data[entry]) + 1)] += 1
        by_feature[np.uint32(indices[entry] + 2)] += 1
    for counts in by_level, by_feature:
        for j in range(1, len(counts)):
            counts[j] += counts[j - 1]
    for row in range(len(indptr) - 1):
        for entry in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            level = np.uint32(_level(data[entry]))
            ordered[by_level[level]] = (_quantize(data[entry]) << _ROW_BITS | row) << 32 | indices[entry] + 1
            by_level[level] += 1
    for pair in ordered:
        postings[by_feature[np.uint32(pair)]] = pair >> 32
        by_feature[np.uint32(pair)] += 1


@kernel
def _share_out(budget: int, claims: np.ndarray, lengths: np.ndarray, n: int) -> np.float32:
    """Return postings per unit of claim. Rare features pass on what they do not need."""
    rate = np.float32(0)
    for _ in range(3):
        left, hungry = np.float32(budget), np.float32(1e-30)
        for j in range(n):
            left -= min(lengths[j], rate * claims[j])
            hungry += claims[j] * np.float32(lengths[j] > rate * claims[j])
        rate += max(left, np.float32(0)) / hungry
    return rate


@kernel
def _search(
    rows: Arrays,
    index: Arrays,
    to_prefetch: Arrays,
    by_feature: Arrays,
    by_row: Arrays,
    first: int,
    top_scores: np.ndarray,
    top_indices: np.ndarray,
) -> None:
    (data, indices, indptr), (postings, offsets) = rows, index
    (query, claims, lengths), (sums, touched, partial, places) = by_feature, by_row
    for row in range(first, first + len(top_scores)):
        begin, n_features = np.uint64(indptr[row]), np.uint64(indptr[row + 1] - indptr[row])
        for j in range(n_features):
            feature, weight = np.uint32(indices[begin + j]), data[begin + j]
            vectors.prefetch(to_prefetch[0], 0, offsets[feature], 1)
            # The heaviest features claim most of the budget.
            query[feature], claims[j] = weight, weight * weight * weight * weight
            lengths[j] = np.int32(offsets[feature + np.uint32(1)] - offsets[feature])
        rate, n_touched = _share_out(len(touched), claims, lengths, n_features), 0
        for j in range(n_features):
            start, scale = np.uint64(offsets[np.uint32(indices[begin + j])]), _quantize(data[begin + j])
            count = min(int(min(lengths[j], rate * claims[j])), len(touched) - n_touched)
            for place in range(start, start + np.uint64(count)):
                other = np.uint32(postings[place] & ((1 << _ROW_BITS) - 1))
                sums[other] += scale * (postings[place] >> _ROW_BITS)
                touched[np.uint64(n_touched)] = other
                n_touched += 1
        # A row that was touched twice counts only the first time.
        sums[row] = 0
        for j in range(n_touched):
            partial[j], sums[touched[j]] = sums[touched[j]], 0

        n_found = find_largest(partial[:n_touched], places)
        for j in range(n_found):
            vectors.prefetch(to_prefetch[1], 0, indptr[touched[places[j]]], 3)
            vectors.prefetch(to_prefetch[2], 0, indptr[touched[places[j]]], 3)
        for j in range(n_found):
            if partial[places[j]] > 0:
                other, product = touched[places[j]], np.float32(0)
                for entry in range(np.uint64(indptr[other]), np.uint64(indptr[other + 1])):
                    product += data[entry] * query[np.uint32(indices[entry])]
                offer(top_scores, top_indices, np.uint64(row - first), product, np.int64(other))
        for j in range(n_features):
            query[np.uint32(indices[begin + j])] = 0
