"""Scale a block's columns and rows. `out` may be `values`."""

import numpy as np

from dmvf.kernels.jit import inlined, kernel


@inlined
def _to_unit_length(row: np.ndarray) -> None:
    squares = 0.0
    for j in range(len(row)):
        squares += np.float64(row[j]) * np.float64(row[j])
    if squares > 0:
        scale = 1 / np.sqrt(squares)
        for j in range(len(row)):
            row[j] *= scale


@kernel
def scale_dense(values: np.ndarray, scales: np.ndarray, unit_rows: bool, out: np.ndarray) -> None:
    for row in range(len(values)):
        for j in range(len(scales)):
            out[row, j] = values[row, j] * scales[j]
        if unit_rows:
            _to_unit_length(out[row])


@kernel
def scale_sparse(
    values: np.ndarray, indices: np.ndarray, indptr: np.ndarray, scales: np.ndarray, unit_rows: bool, out: np.ndarray
) -> None:
    for entry in range(len(values)):
        out[entry] = values[entry] * scales[np.uint32(indices[entry])]
    if unit_rows:
        for row in range(len(indptr) - 1):
            _to_unit_length(out[indptr[row] : indptr[row + 1]])


@kernel
def count_sparse(counts: np.ndarray, values: np.ndarray, indices: np.ndarray) -> None:
    for entry in range(len(values)):
        counts[np.uint32(indices[entry])] += values[entry] != 0
