"""Data frames as matrices."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from dmvf.errors import InputError
from dmvf.storage.matrices import Matrix
from dmvf.storage.spelling import as_ids


def wrap_frame(frame: Any, name: str, wrap: Callable[[Any, str], Matrix]) -> Matrix:
    matrix = wrap(_frame_values(frame, name), name).with_ids(*map(frame_ids, frame.axes))
    matrix.has_default_index = matrix.row_ids is None
    return matrix


def frame_ids(index: Any) -> np.ndarray | None:
    """An index that only counts from 0 names nothing."""
    counts = isinstance(index, sys.modules["pandas"].RangeIndex) and (index.start, index.step) == (0, 1)
    return None if counts else as_ids(index)


def _frame_values(frame: Any, name: str) -> Any:
    for column, dtype in frame.dtypes.items():
        if dtype.kind not in "biuf":
            raise InputError(f"{name} has {dtype} values in column {column!r}. Drop or encode that column.")
    if len(frame.columns) and all(getattr(dtype, "fill_value", None) == 0 for dtype in frame.dtypes):
        return frame.sparse.to_coo()
    values = frame.to_numpy()
    return frame.to_numpy(float, na_value=np.nan) if values.dtype == object else values
