"""The memory that a fitted model holds: its arrays, and the names of its features and users."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from dmvf.storage.ids import loaded_bytes
from dmvf.storage.matrices import Matrix


def held_bytes(value: Any) -> int:
    """Count the arrays in a fitted attribute, also those nested in lists and dicts."""
    if isinstance(value, list | tuple | dict):
        return sum(map(held_bytes, value.values() if isinstance(value, dict) else value))
    return loaded_bytes(value) if isinstance(value, np.ndarray) else 0


def name_bytes(views: Iterable[Matrix]) -> int:
    """Count the columns' names, which a model reads whole when its fit ends. Those in memory are the caller's."""
    return sum(loaded_bytes(view.column_ids) for view in views if not isinstance(view.column_ids, np.ndarray))
