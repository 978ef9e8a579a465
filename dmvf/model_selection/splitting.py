"""Hold whole items out, so that they are as new to a model as tomorrow's."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from dmvf.base.parameters import draw_seed, require_integer, require_number
from dmvf.errors import InputError
from dmvf.storage.frames import rows_of
from dmvf.storage.matrices import Matrix
from dmvf.storage.pairing import require_same_ids

PARTS = ("train", "validation", "test")


class Split(dict[str, np.ndarray]):
    """Rows by part. If their times had IDs, it keeps those, so that other data's order can be checked."""

    items_of_times: Any = None


def split_items(
    n_items: int, *, test_size: float = 0.1, validation_size: float = 0.1, times: Any = None, random_state: Any = 0
) -> dict[str, np.ndarray]:
    """Return the rows of "train", "validation" and "test", each in rising order.

    With `times`, a number or date for each item, the latest items are the test and those before them the
    validation. Items of the same time stay together, in the later part. Otherwise the split is random.
    """
    require_integer("n_items", n_items, 1)
    require_number("test_size", test_size, 0, 1)
    require_number("validation_size", validation_size, 0, 1 - test_size)
    order = (
        np.random.default_rng(draw_seed(random_state)).permutation(n_items) if times is None else _check(times, n_items)
    )
    parts, n_earlier = np.zeros(n_items, np.int8), n_items
    for size in test_size, validation_size:
        n_earlier = max(n_earlier - int(np.ceil(round(size * n_items, 6))), 0)
        if n_earlier < n_items:
            later = order >= np.partition(order, n_earlier)[n_earlier]
            parts += later
            n_earlier = n_items - int(later.sum())
    if not n_earlier:
        cause = "" if times is None else ", since items of the same time stay together"
        raise InputError(f"No item is left for training{cause}. Lower test_size or validation_size.")
    split = Split({name: np.flatnonzero(parts == index) for index, name in enumerate(PARTS)})
    split.items_of_times = rows_of(times, "the split's times")
    return split


def label_items(split: Mapping[str, Any] | None, views: Sequence[Matrix], needed: str) -> np.ndarray:
    """Return each item's place in `PARTS`, or −1 if it is in none. Training and the `needed` part must have items."""
    n_items = len(views[0])
    if isinstance(split, Split) and (ids := split.items_of_times.row_ids) is not None and len(ids) == n_items:
        require_same_ids([*views, split.items_of_times])
    split = split_items(n_items) if split is None else split
    if not isinstance(split, Mapping) or not set(split) <= set(PARTS):
        raise InputError(f"split must map some of {PARTS} to rows, as split_items does.")
    labels = np.full(n_items, -1, np.int8)
    for index, name in enumerate(PARTS):
        rows = np.asarray(split.get(name, []))
        if not rows.size:
            if name in ("train", needed):
                raise InputError(f"The split has no {name} items. Give it some.")
            continue
        if rows.dtype.kind not in "iu" or rows.min() < 0 or rows.max() >= n_items:
            raise InputError(f"The split's {name} items must be row numbers from 0 to {n_items - 1}.")
        if len(shared := rows[labels[rows] >= 0]):
            raise InputError(f"Row {shared[0]} is in both {PARTS[labels[shared[0]]]} and {name}. Put it in one.")
        labels[rows] = index
    return labels


def _check(times: Any, n_items: int) -> np.ndarray:
    times = np.asarray(times.dt.tz_convert(None) if getattr(getattr(times, "dtype", None), "tz", None) else times)
    if times.shape not in [(n_items,), (n_items, 1)] or times.dtype.kind not in "iufM":
        raise InputError(
            f"times has shape {times.shape} and type {times.dtype}. Give one number or datetime64 for each of the "
            f"{n_items:,} items."
        )
    if (missing := np.isnan(times)).any():
        raise InputError(f"The time of row {np.argmax(missing)} is missing. Fill it in, or drop that item.")
    return times.ravel()
