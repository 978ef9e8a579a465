"""Compare two inputs' IDs."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dmvf.errors import InputError
from dmvf.kernels.blocks import slices
from dmvf.storage.ids import Ids, id_blocks
from dmvf.storage.matrices import Matrix

_IDS_PER_READ = 1 << 16


def first_difference(left: Ids, right: Ids) -> tuple[int, str, str] | None:
    """Return the first place where equally long IDs differ as text, and the two IDs."""
    for rows in slices(len(left), _IDS_PER_READ):
        ours, theirs = left[rows], right[rows]
        differs = ours != theirs if ours.dtype == theirs.dtype else ours.astype(str) != theirs.astype(str)
        if differs.any():
            place = int(np.argmax(differs))
            return rows.start + place, str(ours[place]), str(theirs[place])
    return None


def match_ids(ids: Ids, wanted: np.ndarray) -> np.ndarray:
    """Return the first row of each wanted ID, or −1."""
    import pyarrow.compute

    keys, rows, start = pyarrow.array(wanted).cast(pyarrow.string()), np.full(len(wanted), -1), 0
    for block in id_blocks(ids):
        places = pyarrow.compute.index_in(keys, pyarrow.array(block).cast(pyarrow.string())).fill_null(-1).to_numpy()
        rows = np.where((rows < 0) & (places >= 0), start + places.astype(np.int64), rows)
        start += len(block)
    return rows


def require_same_ids(matrices: Sequence[Matrix]) -> None:
    """Rows are paired by position, so refuse matrices whose IDs say that they are in another order."""
    named = [(matrix.name, matrix.row_ids) for matrix in matrices if matrix.row_ids is not None]
    plain = next((matrix for matrix in matrices if matrix.has_default_index), None)
    if plain is not None and any(_is_shuffled_count(ids) for _, ids in named):
        named.insert(0, (plain.name, np.arange(len(plain))))
    for name, ids in named[1:]:
        if difference := first_difference(named[0][1], ids):
            row, expected, found = difference
            raise InputError(
                f"Row {row} is {expected!r} in {named[0][0]}, but {found!r} in {name}. "
                "Put the rows in the same order, as with frame.loc[other.index]."
            )


def _is_shuffled_count(ids: Any) -> bool:
    return isinstance(ids, np.ndarray) and ids.dtype != object and (ids.min(), ids.max()) == (0, len(ids) - 1)
