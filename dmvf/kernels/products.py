"""Products of a data block with dense factors. All factors and outputs are padded (see `padded_zeros`)."""

from dataclasses import dataclass

import numpy as np

from dmvf.kernels import vectors
from dmvf.kernels.blocks import CACHE_LINE, Block, Csr
from dmvf.kernels.jit import inlined, kernel

# Entries between asking for a factor's row and using it: enough to hide a trip to main memory.
_PREFETCH_AHEAD = 12


@dataclass(frozen=True, slots=True)
class Csc:
    """A sparse block stored by columns. Products with it equal those with its `Csr` form bit for bit."""

    transposed: Csr


def by_columns_if_faster(block: Block) -> Block | Csc:
    """Turn a wide sparse block, so that products jump about in its few rows' factors, which stay in cache.

    Turning costs about as much as a product, so it pays only for blocks that are kept.
    """
    if not isinstance(block, Csr) or not len(block) < block.n_columns < len(block.data) // 2:
        return block
    return Csc(transpose(block))


def transpose(block: Csr) -> Csr:
    data, indices = np.empty_like(block.data), np.empty_like(block.indices)
    indptr = np.zeros(block.n_columns + 2, np.int64)
    _transpose(block.data, block.indices, block.indptr, data, indices, indptr)
    return Csr(data, indices, indptr[:-1], len(block))


def add_product(out: np.ndarray, block: Block | Csc, factor: np.ndarray, scale: float = 1.0) -> None:
    """out += scale · block · factor"""
    if isinstance(block, Csc):
        _sparse_product(out, block.transposed, factor, scale, transposed=True)
    elif isinstance(block, Csr):
        _sparse_product(out, block, factor, scale, transposed=False)
    elif _suits_narrow_product(block, factor):
        _narrow_product(out, block, factor, scale)
    else:
        _add_scaled(out, block @ factor, out.dtype.type(scale))


def add_transposed_product(out: np.ndarray, block: Block | Csc, factor: np.ndarray, scale: float = 1.0) -> None:
    """out += scale · blockᵀ · factor"""
    if isinstance(block, Csc):
        add_product(out, block.transposed, factor, scale)
    else:
        add_product(out, Csc(block) if isinstance(block, Csr) else block.T, factor, scale)


def product(block: Block, factor: np.ndarray, out: np.ndarray) -> None:
    """out = block · factor"""
    if isinstance(block, Csr) or _suits_narrow_product(block, factor):
        out.fill(0)
        add_product(out, block, factor)
    else:
        np.matmul(block, factor, out=out)


@kernel
def inner_product(left: np.ndarray, right: np.ndarray) -> float:
    """Sum the products of all entries, in float64."""
    left, right = left.ravel(), right.ravel()
    total = 0.0
    for i in range(len(left)):
        total += np.float64(left[i]) * np.float64(right[i])
    return total


def _check_shapes(block: Block, by_row: np.ndarray, by_column: np.ndarray) -> None:
    """The kernels check no bounds."""
    assert (len(by_row), len(by_column)) == block.shape
    assert by_row.dtype == by_column.dtype == block.dtype
    assert by_row.shape[1] == by_column.shape[1]
    assert by_row.shape[1] * by_row.itemsize % CACHE_LINE == 0
    assert by_row.flags.c_contiguous
    assert by_column.flags.c_contiguous


def _suits_narrow_product(block: np.ndarray, factor: np.ndarray) -> bool:
    """BLAS first repacks the block, which takes as long as the arithmetic if the factor is narrow."""
    return factor.shape[1] * factor.itemsize <= 4 * CACHE_LINE and block.flags.c_contiguous


def _narrow_product(out: np.ndarray, block: np.ndarray, factor: np.ndarray, scale: float) -> None:
    _check_shapes(block, out, factor)
    _multiply_dense(block, factor, out.dtype.type(scale), out)


def _sparse_product(out: np.ndarray, block: Csr, factor: np.ndarray, scale: float, transposed: bool) -> None:
    by_row, by_column = (factor, out) if transposed else (out, factor)
    _check_shapes(block, by_row, by_column)
    _multiply(block.data, block.indices, block.indptr, by_row, by_column, out.dtype.type(scale), transposed)


@inlined
def _multiply_panel(
    data: np.ndarray,
    indices: np.ndarray,
    entries: tuple[int, int],
    by_row: np.ndarray,
    by_column: np.ndarray,
    scale: float,
    transposed: bool,
    row: int,
    start: int,
    lines: int,
) -> None:
    """Handle one sparse row for `lines` cache lines of the factors, which stay in registers."""
    last = len(indices) - 1
    held = vectors.load(by_row, row, start, lines)
    for entry in range(entries[0], entries[1]):
        vectors.prefetch(by_column, indices[np.uint64(min(entry + _PREFETCH_AHEAD, last))], start, lines)
        column, value = indices[np.uint64(entry)], scale * data[np.uint64(entry)]
        other = vectors.load(by_column, column, start, lines)
        if transposed:
            vectors.store(by_column, column, start, vectors.add_scaled(other, value, held))
        else:
            held = vectors.add_scaled(held, value, other)
    if not transposed:
        vectors.store(by_row, row, start, held)


@kernel
def _multiply(
    data: np.ndarray,
    indices: np.ndarray,
    indptr: np.ndarray,
    by_row: np.ndarray,
    by_column: np.ndarray,
    scale: float,
    transposed: bool,
) -> None:
    # Panels of fixed widths cover any rank, so that a new rank compiles nothing.
    line = CACHE_LINE // data.itemsize
    width = by_row.shape[1]
    for row in range(len(indptr) - 1):
        entries = indptr[row], indptr[row + 1]
        if entries[0] == entries[1]:
            continue
        for start in range(0, width, 4 * line):
            lines = (width - start) // line
            if lines >= 4:
                _multiply_panel(data, indices, entries, by_row, by_column, scale, transposed, row, start, 4)
            elif lines == 3:
                _multiply_panel(data, indices, entries, by_row, by_column, scale, transposed, row, start, 3)
            elif lines == 2:
                _multiply_panel(data, indices, entries, by_row, by_column, scale, transposed, row, start, 2)
            else:
                _multiply_panel(data, indices, entries, by_row, by_column, scale, transposed, row, start, 1)


@kernel
def _multiply_dense(block: np.ndarray, factor: np.ndarray, scale: float, out: np.ndarray) -> None:
    """Six rows by one cache line at a time: as many sums as AVX2's registers hold."""
    last = len(block) - 1
    for first in range(0, len(block), 6):
        x0, x1, x2 = block[first], block[min(first + 1, last)], block[min(first + 2, last)]
        x3, x4, x5 = block[min(first + 3, last)], block[min(first + 4, last)], block[min(first + 5, last)]
        for start in range(0, factor.shape[1], CACHE_LINE // block.itemsize):
            s0 = s1 = s2 = s3 = s4 = s5 = vectors.zeros(out, 1)
            for j in range(block.shape[1]):
                line = vectors.load(factor, j, start, 1)
                s0, s1 = vectors.add_scaled(s0, x0[j], line), vectors.add_scaled(s1, x1[j], line)
                s2, s3 = vectors.add_scaled(s2, x2[j], line), vectors.add_scaled(s3, x3[j], line)
                s4, s5 = vectors.add_scaled(s4, x4[j], line), vectors.add_scaled(s5, x5[j], line)
            for offset, total in enumerate((s0, s1, s2, s3, s4, s5)):
                if first + offset <= last:
                    old = vectors.load(out, first + offset, start, 1)
                    vectors.store(out, first + offset, start, vectors.add_scaled(old, scale, total))


@kernel
def _add_scaled(out: np.ndarray, addend: np.ndarray, scale: float) -> None:
    for row in range(out.shape[0]):
        for column in range(out.shape[1]):
            out[row, column] += scale * addend[row, column]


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
