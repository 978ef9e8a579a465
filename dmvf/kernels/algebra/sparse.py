"""Rearrange a sparse block, and multiply it by padded factors."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from dmvf.kernels.blocks import CACHE_LINE, Block, Csr, slices
from dmvf.kernels.jit import kernel
from dmvf.kernels.simd import vectors

# Entries, and rows, between asking for a factor's row and using it: enough to hide a trip to main memory.
_PREFETCH_ENTRIES, _PREFETCH_ROWS = 12, 4
# Panels of these many cache lines cover any rank. LLVM would split other widths into single numbers.
_PANEL_LINES = (4, 2, 1)
# A band's share of the factor should stay in cache, but each band costs every row about as much as a few entries.
_BAND_BYTES, _SHORTEST_RUN = 2 << 20, 6


@dataclass(frozen=True, slots=True)
class Bands:
    """A sparse block, as a sum of bands of its columns. Products with it equal those with the block bit for bit."""

    parts: list[Csr]


def in_bands_if_faster(block: Block, factor_row_bytes: int) -> Block | Bands:
    """Cut a wide sparse block, so that products jump about in a part of the factor that stays in cache."""
    if not isinstance(block, Csr) or len(block.data) < 2 * block.n_columns:
        return block
    n_bands = min(block.n_columns * factor_row_bytes // _BAND_BYTES, len(block.data) // (_SHORTEST_RUN * len(block)))
    return in_bands(block, n_bands) if n_bands > 1 else block


def in_bands(block: Csr, n_bands: int) -> Bands:
    data, indices = np.empty_like(block.data), np.empty_like(block.indices)
    indptr = np.empty(n_bands * len(block) + 1, np.int64)
    _cut(block.data, block.indices, block.indptr, block.n_columns, n_bands, data, indices, indptr)
    stacked = Csr(data, indices, indptr, block.n_columns)
    return Bands([stacked[rows] for rows in slices(len(stacked), len(block))])


def transpose(block: Csr) -> Csr:
    data, indices = np.empty_like(block.data), np.empty_like(block.indices)
    indptr = np.zeros(block.n_columns + 2, np.int64)
    _transpose(block.data, block.indices, block.indptr, data, indices, indptr)
    return Csr(data, indices, indptr[:-1], len(block))


def multiply(block: Csr, by_row: np.ndarray, by_column: np.ndarray, scale: float, transposed: bool) -> None:
    """by_row += scale · block · by_column, or, if transposed, by_column += scale · blockᵀ · by_row"""
    line, width, start = CACHE_LINE // by_row.itemsize, by_row.shape[1], 0
    while start < width and len(block.data):
        lines = next(lines for lines in _PANEL_LINES if start + lines * line <= width)
        run = _panel_kernel(lines, transposed)
        run(block.data, block.indices, block.indptr, by_row, by_column, start, by_row.dtype.type(scale))
        start += lines * line


@functools.cache
def _panel_kernel(lines: int, transposed: bool) -> Callable[..., None]:
    """Return the product for `lines` cache lines of the factors. A sparse row's share of them stays in registers."""

    @kernel
    def multiply_panel(
        data: np.ndarray,
        indices: np.ndarray,
        indptr: np.ndarray,
        by_row: np.ndarray,
        by_column: np.ndarray,
        start: int,
        scale: float,
    ) -> None:
        last = len(indices) - 1
        # Columns are read early: some processors hold a load back until they know where earlier stores go.
        following, after_that = indices[0], indices[min(1, last)]
        for row in range(len(indptr) - 1):
            vectors.prefetch(by_row, min(row + _PREFETCH_ROWS, len(by_row) - 1), start, lines)
            if indptr[row] == indptr[row + 1]:
                continue
            held = vectors.load(by_row, row, start, lines)
            for entry in range(indptr[row], indptr[row + 1]):
                vectors.prefetch(by_column, indices[np.uint64(min(entry + _PREFETCH_ENTRIES, last))], start, lines)
                column, value = following, scale * data[np.uint64(entry)]
                following, after_that = after_that, indices[np.uint64(min(entry + 2, last))]
                other = vectors.load(by_column, column, start, lines)
                if transposed:
                    vectors.store(by_column, column, start, vectors.add_scaled(other, value, held))
                else:
                    held = vectors.add_scaled(held, value, other)
            if not transposed:
                vectors.store(by_row, row, start, held)

    return multiply_panel


@kernel
def _cut(
    data: np.ndarray,
    indices: np.ndarray,
    indptr: np.ndarray,
    n_columns: int,
    n_bands: int,
    new_data: np.ndarray,
    new_indices: np.ndarray,
    new_indptr: np.ndarray,
) -> None:
    """Write the bands one below the other."""
    n_rows, one = len(indptr) - 1, np.uint64(1)
    edges, cursors = np.arange(n_bands + 1) * n_columns // n_bands, np.zeros(n_bands, np.uint64)
    for band in range(1, n_bands):
        edge, count = np.int32(edges[band]), 0
        for entry in range(len(indices)):
            count += indices[entry] < edge
        cursors[band] = count
    for row in range(n_rows):
        position, stop = np.uint64(indptr[row]), np.uint64(indptr[row + 1])
        for band in range(n_bands):
            place, end = cursors[band], edges[band + 1]
            new_indptr[band * n_rows + row] = place
            while position < stop and indices[position] < end:
                new_data[place], new_indices[place] = data[position], indices[position]
                position, place = position + one, place + one
            cursors[band] = place
    new_indptr[-1] = len(data)


@kernel
def _transpose(
    data: np.ndarray,
    indices: np.ndarray,
    indptr: np.ndarray,
    new_data: np.ndarray,
    new_indices: np.ndarray,
    cursors: np.ndarray,
) -> None:
    """Counting sort by column. `cursors[:-1]` ends up as the new offsets."""
    for column in indices:
        cursors[column + 2] += 1
    for column in range(2, len(cursors)):
        cursors[column] += cursors[column - 1]
    for row in range(len(indptr) - 1):
        for entry in range(indptr[row], indptr[row + 1]):
            place = cursors[indices[entry] + 1]
            cursors[indices[entry] + 1] = place + 1
            new_data[place] = data[entry]
            new_indices[place] = row
