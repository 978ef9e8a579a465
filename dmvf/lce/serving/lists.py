"""Ranked lists of users or items, which may be larger than memory."""

import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from dmvf.engine.engine import StoredRows
from dmvf.engine.lazy import as_dask
from dmvf.lce.serving.naming import name_rows
from dmvf.storage.batches import Axis, NamedColumns, pair_batches

MAX_RECOMMENDATIONS = 10_000


@dataclass(frozen=True)
class Lists:
    """A list for each owner, best first. Iterate over it for the batches of a table: owner, rank, entry and score."""

    owner: Axis
    entry: Axis
    indices: StoredRows  # the entries' rows, or −1 in an empty place
    scores: StoredRows

    def __iter__(self) -> Iterator[NamedColumns]:
        return pair_batches(self.owner, self.entry, self.scores, self.indices)

    def in_memory(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the entries' IDs and their scores."""
        return name_rows(self.entry.ids, self.indices[:]), self.scores[:]

    def lazily(self) -> tuple[Any, Any]:
        """Return the entries' IDs and their scores as Dask arrays."""
        ids, named = self.entry.ids, as_dask(self.indices)
        if ids is not None:
            name = f"dmvf-{self.entry.column}s-{uuid.uuid4().hex}"
            named = named.map_blocks(partial(name_rows, ids), meta=np.empty((0, 0), ids.dtype), name=name)
        return named, as_dask(self.scores)
