"""One spelling for an ID, whatever type held it."""

from typing import Any

import numpy as np


def as_ids(values: Any) -> np.ndarray:
    """Keep whole numbers as they are, and make anything else text."""
    array = np.asarray(values)
    if array.dtype.kind in "iu" and (array.size == 0 or array.max() < 2**63):
        return array.astype(np.int64, copy=False)
    return np.fromiter(map(str, array), object, len(array))
