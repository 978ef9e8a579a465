"""The Euclidean lengths of a block's rows, dense or sparse. Squares are summed in float64."""

from dataclasses import replace
from typing import TypeVar, cast

import numpy as np

from dmvf.kernels.blocks import Block, Csr
from dmvf.kernels.jit import kernel

AnyBlock = TypeVar("AnyBlock", bound=Block)


def squared_lengths(block: Block) -> np.ndarray:
    squares = np.empty(len(block))
    _measure_rows(*_flatten(block), squares)
    return squares


def unit_rows(block: AnyBlock, other_squares: np.ndarray | None = None) -> AnyBlock:
    """Return a copy with rows of length 1. Rows of zeros stay.

    If the block is only some of the rows' columns, `other_squares` holds the squared lengths of the rest.
    """
    values, offsets = _flatten(block)
    out = np.empty_like(values)
    _scale_rows(values, offsets, np.zeros(len(block)) if other_squares is None else other_squares, out)
    return cast(AnyBlock, replace(block, data=out) if isinstance(block, Csr) else out.reshape(block.shape))


def _flatten(block: Block) -> tuple[np.ndarray, np.ndarray]:
    """Return the values, row after row, and where each row begins."""
    if isinstance(block, Csr):
        return block.data, block.indptr
    return block.ravel(), np.arange(len(block) + 1) * block.shape[1]


@kernel
def to_unit_length(values: np.ndarray, start: int, stop: int, other_squares: float) -> None:
    """Scale `values[start:stop]` in place."""
    squares = other_squares + _sum_of_squares(values, start, stop)
    scale = 1 / np.sqrt(squares) if squares > 0 else 1.0
    for entry in range(np.uint64(start), np.uint64(stop)):
        values[entry] *= scale


@kernel
def _sum_of_squares(values: np.ndarray, start: int, stop: int) -> float:
    squares = 0.0
    for entry in range(np.uint64(start), np.uint64(stop)):
        squares += np.float64(values[entry]) * np.float64(values[entry])
    return squares


@kernel
def _measure_rows(values: np.ndarray, offsets: np.ndarray, squares: np.ndarray) -> None:
    for row in range(len(squares)):
        squares[row] = _sum_of_squares(values, offsets[row], offsets[row + 1])


@kernel
def _scale_rows(values: np.ndarray, offsets: np.ndarray, other_squares: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(other_squares)):
        for entry in range(np.uint64(offsets[row]), np.uint64(offsets[row + 1])):
            out[entry] = values[entry]
        to_unit_length(out, offsets[row], offsets[row + 1], other_squares[row])
