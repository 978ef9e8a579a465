"""Compare two inputs' IDs."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dmvf.errors import InputError
from dmvf.storage.ids import Ids, id_blocks

_IN_PYTHON = "Put the rows in the same order, as with frame.loc[other.index], or let dmvf.open_files do so."


def first_difference(left: Ids, right: Ids) -> tuple[int, str, str] | None:
    """Return the first place where equally long IDs differ as text, and the two IDs."""
    blocks, others, waiting, top = id_blocks(left), id_blocks(right), np.zeros(0, np.int64), 0
    for block in blocks:
        while len(block):
            waiting = waiting if len(waiting) else next(others)
            count = min(len(block), len(waiting))
            if (differs := _differ(block[:count], waiting[:count])).any():
                place = int(np.argmax(differs))
                return top + place, str(block[place]), str(waiting[place])
            block, waiting, top = block[count:], waiting[count:], top + count
    return None


def same_ids(left: Ids | None, right: Ids | None) -> bool:
    if left is None or right is None:
        return False
    return left is right or (len(left) == len(right) and first_difference(left, right) is None)


def _differ(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    if ours.dtype == theirs.dtype:
        return ours != theirs
    numbers, texts = (theirs, ours) if ours.dtype == object else (ours, theirs)
    digits = numbers.astype(str).astype(object)
    return (digits != texts) & (digits + ".0" != texts)


def match_ids(ids: Ids, wanted: np.ndarray) -> np.ndarray:
    """Return the first row of each wanted ID, or −1."""
    import pyarrow.compute

    keys, rows, start = pyarrow.array(wanted).cast(pyarrow.large_string()), np.full(len(wanted), -1), 0
    for block in id_blocks(ids):
        places = pyarrow.compute.index_in(keys, pyarrow.array(block).cast(keys.type)).fill_null(-1).to_numpy()
        rows = np.where((rows < 0) & (places >= 0), start + places.astype(np.int64), rows)
        start += len(block)
    return rows


def require_same_ids(matrices: Sequence[Any], mend: str = _IN_PYTHON) -> None:
    """Rows are paired by position, so refuse inputs whose IDs say that they are in another order.

    Each input has a `name`, `row_ids` and `has_default_index`, and as many rows as the others.
    """
    named = [(matrix.name, matrix.row_ids) for matrix in matrices if matrix.row_ids is not None]
    plain = next((matrix for matrix in matrices if matrix.has_default_index), None)
    if plain is not None and any(are_row_numbers(ids) for _, ids in named):
        named.insert(0, (plain.name, np.arange(len(named[0][1]))))
    for name, ids in named[1:]:
        if difference := first_difference(named[0][1], ids):
            row, expected, found = difference
            raise InputError(f"Row {row} is {expected!r} in {named[0][0]}, but {found!r} in {name}. {mend}")


def only_count(ids: Ids) -> bool:
    """Tell an index that counts from 0, perhaps afresh in each part of a table. It names nothing."""
    last = -1
    for block in id_blocks(ids):
        if block.dtype == object or not ((np.diff(block, prepend=last) == 1) | (block == 0)).all():
            return False
        last = block[-1]
    return True


def are_row_numbers(ids: Ids, first: int = 0) -> bool:
    """In any order."""
    least, most = len(ids), -1
    for block in id_blocks(ids):
        if block.dtype == object and not all(name.isdecimal() and len(name) < 19 for name in block):
            return False
        numbers = block.astype(np.int64)  # AnnData holds them as text.
        least, most = min(least, numbers.min()), max(most, numbers.max())
    return (least, most) == (first, first + len(ids) - 1)
