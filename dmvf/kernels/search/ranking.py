"""Rank the highest scores in lists, which take candidates in any order. Ties go to the lower index.

A list is a row of `top_scores`, falling, and the same row of `top_indices`, the candidates' indices.
"""

import numpy as np

from dmvf.kernels.blocks import CACHE_LINE
from dmvf.kernels.jit import kernel, uncounted
from dmvf.kernels.simd import vectors
from dmvf.kernels.simd.lanes import first_lane, lanes_above

# Cache lines of scores that are compared with their bars at once. Few pass once the lists have settled.
_LINES = 2


@uncounted
def offer(top_scores: np.ndarray, top_indices: np.ndarray, row: np.uint64, score: float, index: int) -> None:
    """Put a candidate in its place in a list, if it has one."""
    place, one = np.uint64(top_scores.shape[1] - 1), np.uint64(1)
    if (top_scores[row, place] < score) | ((top_scores[row, place] == score) & (top_indices[row, place] > index)):
        while place > 0:
            above, its_index = top_scores[row, place - one], top_indices[row, place - one]
            if (above > score) | ((above == score) & (its_index < index)):
                break
            top_scores[row, place], top_indices[row, place] = above, its_index
            place -= one
        top_scores[row, place], top_indices[row, place] = score, index


@uncounted
def _bar(top_scores: np.ndarray, top_indices: np.ndarray, row: np.uint64, index: int) -> float:
    """Return a score that candidates from `index` on must exceed to get on a list."""
    last = top_scores[row, top_scores.shape[1] - 1]
    a_little_less = last - (abs(last) * np.float32(1e-6) + np.float32(1e-37))
    return a_little_less if index < top_indices[row, top_scores.shape[1] - 1] else last


@kernel
def offer_rows(
    scores: np.ndarray, lists: np.ndarray, indices: np.ndarray, top_scores: np.ndarray, top_indices: np.ndarray
) -> None:
    """Offer each row of scores to its list. `indices` names the columns, in rising order."""
    lanes, width = _LINES * CACHE_LINE // scores.itemsize, scores.shape[1]
    for i in range(len(scores)):
        row, start = np.uint64(lists[i]), np.int64(0)
        while start + lanes <= width:
            bar, mask = _bar(top_scores, top_indices, row, indices[start]), 0
            while mask == 0 and start + lanes <= width:
                mask = lanes_above(vectors.load(scores, i, start, _LINES), bar)
                start += lanes
            while mask:
                passed = np.uint64(start - lanes + first_lane(mask))
                offer(top_scores, top_indices, row, scores[i, passed], indices[passed])
                mask &= mask - 1
        for j in range(np.uint64(start), np.uint64(width)):
            offer(top_scores, top_indices, row, scores[i, j], indices[j])


@kernel
def offer_columns(
    scores: np.ndarray, lists: np.ndarray, indices: np.ndarray, top_scores: np.ndarray, top_indices: np.ndarray
) -> None:
    """Offer each column of scores to its list. `indices` names the rows, in rising order."""
    lanes, width = _LINES * CACHE_LINE // scores.itemsize, scores.shape[1]
    bars = np.empty((1, lanes), scores.dtype)
    # A few lists at a time stay in cache while they fill.
    for start in range(0, width - lanes + 1, lanes):
        for lane in range(lanes):
            bars[0, lane] = _bar(top_scores, top_indices, np.uint64(lists[start + lane]), indices[0])
        for i in range(len(scores)):
            mask = lanes_above(vectors.load(scores, i, start, _LINES), vectors.load(bars, 0, 0, _LINES))
            while mask:
                lane = first_lane(mask)
                row = np.uint64(lists[start + lane])
                offer(top_scores, top_indices, row, scores[i, start + lane], indices[i])
                bars[0, lane] = _bar(top_scores, top_indices, row, indices[i])
                mask &= mask - 1
    for j in range(width - width % lanes, width):
        for i in range(len(scores)):
            offer(top_scores, top_indices, np.uint64(lists[j]), scores[i, j], indices[i])


@kernel
def merge_lists(
    rows: np.ndarray, scores: np.ndarray, indices: np.ndarray, top_scores: np.ndarray, top_indices: np.ndarray
) -> None:
    """Offer further lists, each to the row that `rows` names. An index that a row holds already is passed over."""
    for i, row in enumerate(rows):
        for j in range(scores.shape[1]):
            if scores[i, j] < top_scores[row, -1]:
                break
            is_new = True
            for place in range(top_scores.shape[1]):
                is_new &= top_indices[row, place] != indices[i, j]
            if is_new:
                offer(top_scores, top_indices, np.uint64(row), scores[i, j], indices[i, j])


@kernel
def count_ahead(scores: np.ndarray, rows: np.ndarray, columns: np.ndarray, counts: np.ndarray) -> None:
    """Count, for some scores, those in the same row that rank higher."""
    for i in range(len(rows)):
        earlier, later = scores[rows[i], : columns[i]], scores[rows[i], columns[i] :]
        score, count = later[0], np.int32(0)
        for j in range(len(earlier)):
            count = np.int32(count + np.int32(earlier[j] >= score))
        for j in range(len(later)):
            count = np.int32(count + np.int32(later[j] > score))
        counts[i] = count
