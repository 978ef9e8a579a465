"""Products of sparse queries with sparse candidates, a tile of candidates at a time."""

import numpy as np

from dmvf.kernels.blocks import Arrays
from dmvf.kernels.jit import kernel


@kernel
def add_sparse_scores(out: np.ndarray, queries: Arrays, postings: Arrays, cursors: np.ndarray, first: int) -> None:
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
