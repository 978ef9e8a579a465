"""Accesses that are out of range. `test_bounds_checks` collects this file, because it needs the checks.

Each array lies inside a larger one, so that an access that is not caught harms nothing.
"""

import numpy as np
import pytest

from dmvf.kernels.algebra.graphs import sum_by_target
from dmvf.kernels.jit import kernel, uncounted
from dmvf.kernels.simd import vectors
from dmvf.kernels.simd.lanes import first_lane, lanes_above, load_columns

LANES = 16
OUTSIDE = [(4, 0), (-1, 0), (0, LANES + 1), (0, -1)]


def inner_rows():
    return np.ones((8, 2 * LANES), np.float32)[2:6]


@kernel
def load(array, row, column):
    return lanes_above(vectors.load(array, row, column, 1), np.float32(0))


@kernel
def store(array, row, column):
    vectors.store(array, row, column, vectors.zeros(array, 1))


@kernel
def gather(array, rows, column):
    return first_lane(lanes_above(load_columns(array, rows, column, vectors.zeros(array, 1))[3], np.float32(0)))


@uncounted
def _read(values, index):
    return values[index]


@kernel
def read(values, index):
    return _read(values, index)


def test_an_index_beyond_an_array_is_caught():
    edge, rows = np.array([3], np.int32), inner_rows()
    sum_by_target(edge, edge, np.ones(1, np.float32), rows, rows)
    with pytest.raises(IndexError):
        sum_by_target(edge, edge + 1, np.ones(1, np.float32), rows, rows)
    with pytest.raises(IndexError):
        read(rows[0], 2 * LANES)


@pytest.mark.parametrize("access", [load, store])
def test_a_vector_that_leaves_its_row_is_caught(access):
    access(inner_rows(), 3, LANES)
    for row, column in OUTSIDE:
        with pytest.raises(IndexError, match="out of bounds"):
            access(inner_rows(), row, column)


def test_a_vector_in_a_row_with_gaps_is_caught():
    with pytest.raises(IndexError, match="out of bounds"):
        load(inner_rows()[:, ::2], 0, 0)


def test_gathered_columns_that_leave_the_block_are_caught():
    rows = np.arange(LANES) % 4
    assert gather(inner_rows(), rows, 2 * LANES - 4) == 0
    for bad_rows, column in (rows, 2 * LANES - 3), (rows + 1, 0), (rows[:-1], 0):
        with pytest.raises(IndexError, match="out of bounds"):
            gather(inner_rows(), bad_rows, column)
