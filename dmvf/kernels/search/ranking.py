"""Keep the highest scores in lists. A list is a row of `best`, falling, and of `chosen`, the candidates' numbers.

Ties go to the lower number, in whatever order candidates come.
"""

import numba
import numpy as np

from dmvf.kernels.blocks import CACHE_LINE
from dmvf.kernels.jit import kernel
from dmvf.kernels.simd import vectors
from dmvf.kernels.simd.lanes import first_lane, lanes_above

# Cache lines of scores that are compared with their bars at once. Few pass once the lists have settled.
_LINES = 2
# Counting references to the arrays would take several times as long as an offer does.
_uncounted = numba.njit(_nrt=False, forceinline=True)  # type: ignore[call-overload]


@_uncounted
def offer(best: np.ndarray, chosen: np.ndarray, row: np.uint64, score: float, number: int) -> None:
    """Put a candidate in its place in a list, if it has one."""
    place, one = np.uint64(best.shape[1] - 1), np.uint64(1)
    if (best[row, place] < score) | ((best[row, place] == score) & (chosen[row, place] > number)):
        while place > 0:
            above, its_number = best[row, place - one], chosen[row, place - one]
            if (above > score) | ((above == score) & (its_number < number)):
                break
            best[row, place], chosen[row, place] = above, its_number
            place -= one
        best[row, place], chosen[row, place] = score, number


@_uncounted
def _bar(best: np.ndarray, chosen: np.ndarray, row: np.uint64, number: int) -> float:
    """Return a score that candidates from `number` on must exceed to get on a list."""
    last = best[row, best.shape[1] - 1]
    a_little_less = last - (abs(last) * np.float32(1e-6) + np.float32(1e-37))
    return a_little_less if number < chosen[row, best.shape[1] - 1] else last


@kernel
def keep_best(scores: np.ndarray, lists: np.ndarray, numbers: np.ndarray, best: np.ndarray, chosen: np.ndarray) -> None:
    """Offer each row of scores to its list. `numbers` names the columns, in rising order."""
    lanes, width = _LINES * CACHE_LINE // scores.itemsize, scores.shape[1]
    for index in range(len(scores)):
        row, start = np.uint64(lists[index]), np.int64(0)
        while start + lanes <= width:
            bar, mask = _bar(best, chosen, row, numbers[start]), 0
            while mask == 0 and start + lanes <= width:
                mask = lanes_above(vectors.load(scores, index, start, _LINES), bar)
                start += lanes
            while mask:
                passed = np.uint64(start - lanes + first_lane(mask))
                offer(best, chosen, row, scores[index, passed], numbers[passed])
                mask &= mask - 1
        for j in range(np.uint64(start), np.uint64(width)):
            offer(best, chosen, row, scores[index, j], numbers[j])


@kernel
def keep_best_of_columns(
    scores: np.ndarray, lists: np.ndarray, numbers: np.ndarray, best: np.ndarray, chosen: np.ndarray
) -> None:
    """Offer each column of scores to its list. `numbers` names the rows, in rising order."""
    lanes, width = _LINES * CACHE_LINE // scores.itemsize, scores.shape[1]
    bars = np.empty((1, lanes), scores.dtype)
    # A few lists at a time stay in cache while they fill.
    for start in range(0, width - lanes + 1, lanes):
        for lane in range(lanes):
            bars[0, lane] = _bar(best, chosen, np.uint64(lists[start + lane]), numbers[0])
        for index in range(len(scores)):
            mask = lanes_above(vectors.load(scores, index, start, _LINES), vectors.load(bars, 0, 0, _LINES))
            while mask:
                lane = first_lane(mask)
                row = np.uint64(lists[start + lane])
                offer(best, chosen, row, scores[index, start + lane], numbers[index])
                bars[0, lane] = _bar(best, chosen, row, numbers[index])
                mask &= mask - 1
    for j in range(width - width % lanes, width):
        for index in range(len(scores)):
            offer(best, chosen, np.uint64(lists[j]), scores[index, j], numbers[index])


@kernel
def merge_best(rows: np.ndarray, scores: np.ndarray, numbers: np.ndarray, best: np.ndarray, chosen: np.ndarray) -> None:
    """Offer further lists, each to the row that `rows` names. A number that a row holds already is passed over."""
    for index, row in enumerate(rows):
        for j in range(scores.shape[1]):
            if scores[index, j] < best[row, -1]:
                break
            is_new = True
            for place in range(best.shape[1]):
                is_new &= chosen[row, place] != numbers[index, j]
            if is_new:
                offer(best, chosen, np.uint64(row), scores[index, j], numbers[index, j])


@kernel
def add_sparse_scores(
    out: np.ndarray, queries: tuple[np.ndarray, ...], postings: tuple[np.ndarray, ...], cursors: np.ndarray, first: int
) -> None:
    """out += queries · postings[:, first : first + width], each given as (data, indices, indptr).

    `cursors` holds, for each entry of `queries`, how far its row of `postings` has been read.
    """
    data, indices, indptr = queries
    values, columns, offsets = postings
    stop = first + out.shape[1]
    for row in range(len(out)):
        for entry in range(indptr[row], indptr[row + 1]):
            weight, cursor, end = data[entry], np.uint64(cursors[entry]), np.uint64(offsets[indices[entry] + 1])
            while cursor + np.uint64(4) <= end and columns[cursor + np.uint64(3)] < stop:
                for _ in range(4):
                    out[row, np.uint64(columns[cursor] - first)] += weight * values[cursor]
                    cursor += np.uint64(1)
            while cursor < end and columns[cursor] < stop:
                out[row, np.uint64(columns[cursor] - first)] += weight * values[cursor]
                cursor += np.uint64(1)
            cursors[entry] = cursor


@kernel
def count_ahead(scores: np.ndarray, rows: np.ndarray, columns: np.ndarray, counts: np.ndarray) -> None:
    """Count, for some scores, those in the same row that rank higher."""
    for index in range(len(rows)):
        earlier, later = scores[rows[index], : columns[index]], scores[rows[index], columns[index] :]
        score, count = later[0], np.int32(0)
        for j in range(len(earlier)):
            count = np.int32(count + np.int32(earlier[j] >= score))
        for j in range(len(later)):
            count = np.int32(count + np.int32(later[j] > score))
        counts[index] = count
