"""Products of a data block with dense factors. All factors and outputs are padded (see `padded_zeros`)."""

import numpy as np

from dmvf.kernels.algebra import sparse
from dmvf.kernels.algebra.sparse import Bands
from dmvf.kernels.blocks import CACHE_LINE, Block, Csr
from dmvf.kernels.jit import kernel
from dmvf.kernels.simd import vectors


def add_product(out: np.ndarray, block: Block | Bands, factor: np.ndarray, scale: float = 1.0) -> None:
    """out += scale · block · factor"""
    if isinstance(block, Bands):
        for band in block.parts:
            add_product(out, band, factor, scale)
    elif isinstance(block, Csr):
        _check_shapes(block, out, factor)
        sparse.multiply(block, out, factor, scale, transposed=False)
    elif _suits_narrow_product(block, factor):
        _narrow_product(out, block, factor, scale)
    else:
        _add_scaled(out, block @ factor, out.dtype.type(scale))


def add_transposed_product(out: np.ndarray, block: Block | Bands, factor: np.ndarray, scale: float = 1.0) -> None:
    """out += scale · blockᵀ · factor"""
    if isinstance(block, Bands):
        for band in block.parts:
            add_transposed_product(out, band, factor, scale)
    elif isinstance(block, Csr):
        _check_shapes(block, factor, out)
        sparse.multiply(block, factor, out, scale, transposed=True)
    else:
        add_product(out, block.T, factor, scale)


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
