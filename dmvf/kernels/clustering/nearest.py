"""The search for each row's nearest centre: the one with the least score (see `scores`).

Rows are taken in panels, with a row in each lane of a vector, and their scores are ranked lane by lane. So neither
few features nor few centres leave lanes idle. The scores come from a matrix or, if all views are dense, are worked
out panel by panel and never leave the registers.
"""

from collections.abc import Sequence
from typing import Any

import numba
import numpy as np
from llvmlite import binding
from numba import types

from dmvf.kernels.blocks import CACHE_LINE
from dmvf.kernels.jit import inlined, kernel
from dmvf.kernels.simd.lanes import load_columns, multiply, shift, where_less
from dmvf.kernels.simd.vectors import add_scaled, intrinsic, load, prefetch, store, zeros

# Twelve registers of sums keep the processor busy.
_LINES = 2 if binding.get_host_cpu_features().get("avx512f") else 1


@kernel
def find_least(
    scores: np.ndarray, n_clusters: int, tolerance: float, rows: np.ndarray, labels: np.ndarray, gaps: np.ndarray
) -> int:
    """Put the column of the least of the padded `scores[i]` in `labels[rows[i]]`; ties go to the lowest.

    `gaps` gets its lead over the next, less `tolerance` of its size. Returns how many rows have no lead left.
    """
    n_lanes, n_close = CACHE_LINE // scores.itemsize, 0
    chosen, found = np.empty(n_lanes, np.int64), np.empty((3, n_lanes), scores.dtype)
    zero, whole = zeros(found, 1), n_clusters - n_clusters % 4
    for first in range(0, len(rows), n_lanes):
        for lane in range(n_lanes):
            chosen[lane] = min(first + lane, len(rows) - 1)
        leaders = _no_leaders(zero)
        for c in range(0, whole, 4):
            s0, s1, s2, s3 = load_columns(scores, chosen, c, zero)
            leaders = _rank(_rank(_rank(_rank(leaders, s0), s1), s2), s3)
        for k in range(n_clusters - whole):
            leaders = _rank(leaders, load_columns(scores, chosen, whole, zero)[k])
        n_close += _write_leaders(leaders, found, tolerance, rows, first, labels, gaps)
    return n_close


def search_dense(
    blocks: Sequence[np.ndarray],
    weights: np.ndarray,
    middle: np.ndarray,
    directions: np.ndarray,
    tolerance: float,
    rows: np.ndarray,
    labels: np.ndarray,
    gaps: np.ndarray,
) -> int:
    """As `find_least`, for the weighted scores of the blocks' `rows`. `directions` has a row for each centre."""
    assert all(block.flags.c_contiguous and block.dtype == directions.dtype for block in blocks)
    # Blocks go by address and shape, because a tuple of them would be compiled anew for each length.
    places = np.array([(block.__array_interface__["data"][0], *block.shape) for block in blocks], np.int64)
    return _search_dense(places, weights, middle, directions, tolerance, rows, labels, gaps)


@inlined
def _no_leaders(zero: Any) -> Any:
    infinity = shift(zero, np.inf)
    return infinity, infinity, zero, zero


@inlined
def _rank(leaders: Any, scores: Any) -> Any:
    """Update each lane's least score, its second least, the centre of the least, and the count of centres."""
    least, second, places, centre = leaders
    beaten = where_less(least, scores, scores, least)
    return (
        where_less(least, scores, least, scores),
        where_less(beaten, second, beaten, second),
        where_less(scores, least, centre, places),
        shift(centre, 1),
    )


@inlined
def _write_leaders(
    leaders: Any,
    found: np.ndarray,
    tolerance: float,
    rows: np.ndarray,
    first: int,
    labels: np.ndarray,
    gaps: np.ndarray,
) -> int:
    """Write the results of the panel that starts at `rows[first]`. `found` is room for three vectors."""
    n_close = 0
    for k in range(3):
        store(found, k, 0, leaders[k])
    for lane in range(min(found.shape[1], len(rows) - first)):
        row = np.uint64(rows[np.uint64(first + lane)])
        gap = found[1, lane] - found[0, lane] - found.dtype.type(tolerance) * abs(found[0, lane])
        labels[row], gaps[row] = np.int32(found[2, lane]), gap
        n_close += gap <= 0
    return n_close


@intrinsic
def _pointer(_: Any, address: Any, like: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], context.get_value_type(signature.return_type))

    return types.CPointer(like.dtype)(address, like), generate


@kernel
def _pack(
    places: np.ndarray,
    chosen: np.ndarray,
    weights: np.ndarray,
    middle: np.ndarray,
    panel: np.ndarray,
    ahead: np.ndarray,
) -> None:
    """Write [w·(x − m), w] of the rows `chosen[0]`, view after view. List where the rows `chosen[1]` lie."""
    n_lanes, start = _LINES * CACHE_LINE // panel.itemsize, 0
    for view in range(len(places)):
        address, width = places[view, 0], places[view, 2]
        block = numba.carray(_pointer(address, panel), (places[view, 1], width))
        for lane in range(n_lanes):
            panel[np.uint64(start + width), lane] = weights[view, np.uint64(chosen[0, lane])]
        weight = load(panel, start + width, 0, _LINES)
        for j in range(0, width - 3, 4):
            columns = load_columns(block, chosen, j, weight)
            for k in range(4):
                centred = shift(columns[k], -middle[np.uint64(start + j + k)])
                store(panel, start + j + k, 0, multiply(weight, centred))
        for j in range(width - width % 4, width):
            for lane in range(n_lanes):
                panel[np.uint64(start + j), lane] = block[np.uint64(chosen[0, lane]), np.uint64(j)]
            centred = shift(load(panel, start + j, 0, _LINES), -middle[np.uint64(start + j)])
            store(panel, start + j, 0, multiply(weight, centred))
        for j in range(width + 1):
            row = chosen[1, np.uint64(j & (n_lanes - 1))]
            ahead[np.uint64(start + j)] = address + (row * width + (j & -n_lanes)) * panel.itemsize
        start += width + 1


@kernel
def _search_dense(
    places: np.ndarray,
    weights: np.ndarray,
    middle: np.ndarray,
    directions: np.ndarray,
    tolerance: float,
    rows: np.ndarray,
    labels: np.ndarray,
    gaps: np.ndarray,
) -> int:
    (n_clusters, width), n_lanes, n_close = directions.shape, _LINES * CACHE_LINE // directions.itemsize, 0
    panel, found = np.empty((width, n_lanes), directions.dtype), np.empty((3, n_lanes), directions.dtype)
    chosen, ahead = np.empty((2, n_lanes), np.int64), np.empty(width, np.int64)
    zero, whole = zeros(found, _LINES), n_clusters - n_clusters % 6
    # The next panel's rows are fetched evenly over the arithmetic, by a count in units of 2⁻³².
    pace = 2**32 // max(whole // 6, 1)
    for first in range(0, len(rows), n_lanes):
        for lane in range(n_lanes):
            # Spare lanes repeat the last row.
            chosen[0, lane] = rows[np.uint64(min(first + lane, len(rows) - 1))]
            chosen[1, lane] = rows[np.uint64(min(first + n_lanes + lane, len(rows) - 1))]
        _pack(places, chosen, weights, middle, panel, ahead)
        leaders, fetched = _no_leaders(zero), 0
        for c in range(0, whole, 6):
            s0 = s1 = s2 = s3 = s4 = s5 = zero
            for j in range(width):
                prefetch(numba.carray(_pointer(ahead[np.uint64(fetched >> 32)], panel), (1, 1)), 0, 0, _LINES)
                x, fetched = load(panel, j, 0, _LINES), fetched + pace
                s0, s1 = add_scaled(s0, directions[c, j], x), add_scaled(s1, directions[c + 1, j], x)
                s2, s3 = add_scaled(s2, directions[c + 2, j], x), add_scaled(s3, directions[c + 3, j], x)
                s4, s5 = add_scaled(s4, directions[c + 4, j], x), add_scaled(s5, directions[c + 5, j], x)
            leaders = _rank(_rank(_rank(leaders, s0), s1), s2)
            leaders = _rank(_rank(_rank(leaders, s3), s4), s5)
        for c in range(whole, n_clusters, 2):
            s0 = s1 = zero
            other = min(c + 1, n_clusters - 1)
            for j in range(width):
                x = load(panel, j, 0, _LINES)
                s0, s1 = add_scaled(s0, directions[c, j], x), add_scaled(s1, directions[other, j], x)
            leaders = _rank(leaders, s0)
            if other > c:
                leaders = _rank(leaders, s1)
        n_close += _write_leaders(leaders, found, tolerance, rows, first, labels, gaps)
    return n_close
