"""The forms in which arrays hold labels: whole numbers as floats, one-hot, or repeated in a matrix."""

import numpy as np

from dmvf.kernels.blocks import Csr, to_dense
from dmvf.storage.matrices import Matrix

# Most matrices show in their first rows that they are no labels.
_PROBE_BYTES = 1 << 18


def whole_if_possible(labels: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):  # NaN and huge values fail the comparison below
        integers = labels.astype(np.int64)
    return integers if np.array_equal(integers, labels) else labels


def is_one_hot(matrix: Matrix) -> bool:
    """Tell a matrix with one 1 in each row, or in each column, and otherwise zeros."""
    one_a_row, in_columns = True, np.zeros(matrix.shape[1], np.int64)
    for block in matrix.stream(_PROBE_BYTES):
        rows, columns = (block.entry_rows(), block.indices) if isinstance(block, Csr) else np.nonzero(block)
        values = block.data if isinstance(block, Csr) else block[rows, columns]
        one_a_row &= np.array_equal(rows, np.arange(len(block)))
        np.add.at(in_columns, columns, 1)
        if (values != 1).any() or not (one_a_row or in_columns.max() <= 1):
            return False
    return one_a_row or bool((in_columns == 1).all())


def repeated_labels(matrix: Matrix) -> np.ndarray | None:
    """Return the whole numbers that each column, or each row, repeats along the longer side. They must vary."""
    if matrix.is_sparse or 0 in matrix.shape:
        return None
    is_tall, parts = matrix.shape[0] >= matrix.shape[1], list[np.ndarray]()
    for block in map(to_dense, matrix.stream(_PROBE_BYTES)):
        if is_tall or not parts:
            parts.append(block[:, :1].copy() if is_tall else block[:1].copy())
        if not np.array_equal(block, np.broadcast_to(parts[-1], block.shape), equal_nan=True):
            return None
    labels = np.concatenate(parts).ravel()
    known = np.unique(labels[labels == labels]).astype(float)
    return labels if len(known) > 1 and np.array_equal(known, known.round()) else None
