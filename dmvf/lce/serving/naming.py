"""Between users' own IDs and row indices."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from dmvf.errors import InputError
from dmvf.storage.ids import Ids, take_ids
from dmvf.storage.pairing import match_ids
from dmvf.storage.spelling import as_ids


def find_rows(ids: Ids | None, length: int, wanted: Any, noun: str) -> np.ndarray:
    """Return the rows of one ID or several, which are compared as text. Without `ids`, an ID is a row's index."""
    given = np.atleast_1d(np.asarray(wanted, object))
    if given.ndim != 1 or not len(given):
        raise InputError(f"{noun}s has shape {given.shape}. Pass one ID, or a list of them.")
    if ids is None and all(type(row) is int and 0 <= row < length for row in given):
        return given.astype(np.int64)
    texts = as_ids(given)
    rows = np.full(len(texts), -1) if ids is None else match_ids(ids, texts)
    if ids is None:
        for place, text in enumerate(texts):
            with suppress(ValueError, OverflowError):
                rows[place] = int(text)
    if len(unknown := texts[(rows < 0) | (rows >= length)]):
        more = f", nor {len(unknown) - 1:,} more of those given" if len(unknown) > 1 else ""
        example = f"numbered from 0 to {length - 1}" if ids is None else f"named like {str(ids[:1][0])!r}"
        raise InputError(f"The model has no {noun} {unknown[0]!r}{more}. Its {noun}s are {example}.")
    return rows


def name_rows(ids: Ids | None, rows: np.ndarray) -> np.ndarray:
    """Return the IDs of row indices. The index −1, an empty place, stays −1, or becomes None among text."""
    if ids is None:
        return rows
    names = take_ids(ids, np.maximum(rows, 0))
    names[rows < 0] = None if names.dtype == object else -1
    return names


def name_feature(
    column: int, widths: Sequence[int], names: Sequence[np.ndarray | None], view_names: Sequence[str] | None
) -> dict[str, Any]:
    """Return the view and the feature that a column of the joined views is."""
    view = int(np.searchsorted(np.cumsum(widths), column, "right"))
    (name,) = name_rows(names[view], np.array([column - sum(widths[:view])])).tolist()
    return {"view": view_names[view] if view_names else view, "feature": name}
