"""The memory that a fitted model holds: its arrays, and the names of its features and users."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from dmvf.engine.plan import Shortfall, format_size, runtime_bytes
from dmvf.engine.resources import find_resources
from dmvf.storage import files
from dmvf.storage.bundles import read_bundle
from dmvf.storage.ids import loaded_bytes
from dmvf.storage.matrices import Matrix

# For each feature, what loading a model or describing it adds, and what using it on new samples may add.
_LOADING_BYTES, _USING_BYTES = 64, 400
# Reading the new samples' files, blocks of them, and the table of results.
_WORKING_BYTES = 300 * 10**6


def held_bytes(value: Any) -> int:
    """Count the arrays in a fitted attribute, also those nested in lists and dicts."""
    if isinstance(value, list | tuple | dict):
        return sum(map(held_bytes, value.values() if isinstance(value, dict) else value))
    return loaded_bytes(value) if isinstance(value, np.ndarray) else 0


def name_bytes(views: Iterable[Matrix]) -> int:
    """Count the columns' names, which a model reads whole when its fit ends."""
    return sum(loaded_bytes(view.column_ids) for view in views)


def require_room_to_load(path: files.Location, max_memory: str | int | None) -> None:
    """Refuse a saved model that would go over the budget by itself, before any of it is read."""
    record, arrays = read_bundle(files.locate(path), "model")
    held = {name: array for name, array in arrays.items() if not (record["lazy"] and name in record["per_sample"])}
    n_features, budget = sum(record["results"]["view_widths_"]), find_resources(max_memory, None, []).driver_memory
    # LCE works out a projector as large as its content's components.
    derived = sum(array.nbytes for name, array in held.items() if name.startswith("content_components"))
    fixed = runtime_bytes() + derived + _LOADING_BYTES * n_features
    # Text in memory is at most four times its stored size, beside the objects. The exact count reads all of it.
    if fixed + sum(4 * a.nbytes + 104 * len(a) if a.dtype == object else a.nbytes for a in held.values()) <= budget:
        return
    if fixed + (loaded := sum(map(loaded_bytes, held.values()))) > budget:
        # No plan can be made without the model, so name enough for any use of it.
        enough = runtime_bytes() + loaded + 2 * sum(a.nbytes for a in held.values()) + _USING_BYTES * n_features
        uses = f"the model's {format_size(loaded)} of arrays and names, and for using them. Raise max_memory."
        raise Shortfall(f"max_memory is {format_size(budget)}", enough + _WORKING_BYTES, uses)
