"""Match the pairs that are not to be recommended with a model's items and users."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dmvf.engine.engine import Engine
from dmvf.errors import InputError
from dmvf.storage.ids import Ids, id_blocks, row_ids_of, runs_of, text_lengths
from dmvf.storage.matrices import Matrix
from dmvf.storage.pairing import match_ids, require_same_ids

# Matching copies the users' IDs, and goes through the pairs' IDs once for each such part of them.
_MATCHED_BYTES = 32 << 20


@dataclass(frozen=True)
class Seen:
    pairs: Matrix
    columns: np.ndarray  # each of the model's users' column, or −1


def open_seen(engine: Engine, seen: Any, items: Sequence[Matrix], n_users: int, user_ids: np.ndarray | None) -> Seen:
    (pairs,) = engine.open({"exclude": seen})
    if user_ids is None:
        _require_positions(pairs, pairs.column_ids, "users")
        # A model that knows its users' IDs may have been fitted on these very pairs, beside content without IDs.
        _require_positions(pairs, pairs.row_ids if row_ids_of(items) is None else None, "items")
    by_id = user_ids is not None and pairs.column_ids is not None
    if len(pairs) != len(items[0]) or not (by_id or pairs.shape[1] == n_users):
        raise InputError(
            f"{pairs.name} has shape {pairs.shape}. It needs a row for each item to choose from, and a column for "
            f"each of the model's users: {(len(items[0]), n_users)}."
        )
    require_same_ids([*items, pairs])
    if user_ids is None or pairs.column_ids is None:
        return Seen(pairs, np.arange(n_users))
    sizes = 32 + (text_lengths(user_ids) if user_ids.dtype == object else np.zeros(n_users, np.int64))
    columns = np.concatenate([match_ids(pairs.column_ids, user_ids[run]) for run in runs_of(sizes, _MATCHED_BYTES)])
    if columns.max() < 0:
        raise InputError(
            f"{pairs.name} has none of the model's users: they are named like {_first(user_ids)!r}, and its own "
            f"like {_first(pairs.column_ids)!r}. Name them alike."
        )
    return Seen(pairs, columns)


def _require_positions(pairs: Matrix, ids: Ids | None, noun: str) -> None:
    """Without IDs to match, only IDs that count up from 0 or 1 can say which row or column is which."""
    expected = 1 if ids is not None and _first(ids) == "1" else 0
    for block in () if ids is None else id_blocks(ids):
        if block.dtype == object or (block != expected + np.arange(len(block))).any():
            raise InputError(
                f"{pairs.name} names its {noun}, like {_first(block)!r}, but the model has no IDs to match them with. "
                f"Fit it on files with IDs, or give a matrix without IDs, with the {noun} in the model's order."
            )
        expected += len(block)


def _first(ids: Ids) -> str:
    return str(ids[:1][0])
