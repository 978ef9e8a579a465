"""Columns of IDs in DuckDB. They become whole numbers only if every one is written as such, so 007 stays text."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from dmvf.readers.workspace import Workspace
from dmvf.storage.ids import Ids, id_blocks


def typed(work: Workspace, relation: str, column: str) -> str:
    """Return the expression for a column's IDs in their final type."""
    is_other = f"TRY_CAST({column} AS BIGINT)::VARCHAR IS DISTINCT FROM {column}::VARCHAR"
    return column if work.first(f"SELECT 1 FROM {relation} WHERE {is_other}") else f"{column}::BIGINT"


def as_integers(ids: pa.ChunkedArray) -> pa.ChunkedArray | None:
    """Apply the rule of `typed` to IDs in memory."""
    try:
        integers = ids.cast(pa.int64())
    except pa.ArrowInvalid:
        return None
    return integers if integers.cast(ids.type).equals(ids) else None


def store_column(work: Workspace, relation: str, column: str) -> Ids:
    """Store a column in the order of the relation's column `n`."""
    query = f"SELECT {typed(work, relation, column)} FROM {relation} ORDER BY n"
    return work.store_ids(batch[0] for batch in work.stream(query, 1 << 16))


def stage_ids(work: Workspace, ids: Ids) -> str:
    """Return a relation of each ID, as text, and its place `n`."""

    def tables() -> Iterator[pa.Table]:
        top = 0
        for block in id_blocks(ids):
            yield pa.table({"id": pa.array(block).cast(pa.string()), "n": np.arange(top, top + len(block))})
            top += len(block)

    return work.stage(tables())


def first_repeat(work: Workspace, relation: str) -> tuple[str, int, int] | None:
    """Return an ID that occurs twice, and two of its places."""
    return work.first(f"SELECT id, min(n), max(n) FROM {relation} GROUP BY id HAVING count(*) > 1 ORDER BY 2")
