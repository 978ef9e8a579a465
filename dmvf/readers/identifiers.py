"""Columns of IDs in DuckDB. They become whole numbers only if every one is written as such, so 007 stays text."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from dmvf.errors import InputError
from dmvf.readers.workspace import Workspace
from dmvf.storage.identifying import MISSING
from dmvf.storage.ids import Ids, id_blocks
from dmvf.storage.spelling import WHOLE_NUMBER

_BATCH_BYTES = 4 << 20
_PLAIN, _ROUNDED = r"0|-?[1-9]\d*", r"\d\.\d+E\+\d\d"
_NO_ID = "|".join([*MISSING, "none", "<na>", r"\\n"])


def respelled(work: Workspace, relation: str, column: str, name: str) -> str:
    """Return the expression for a table's text. If that is all whole numbers, 7.0 is 7 there, and NA is null."""
    odd = f"(SELECT {column} AS id FROM {relation} WHERE NOT regexp_full_match({column}, '{_PLAIN}'))"
    numbers = f"(SELECT id, {_as_double('id')} AS x FROM {odd} WHERE NOT regexp_full_match(lower(id), '{_NO_ID}'))"
    is_whole = f"regexp_full_match(id, '{WHOLE_NUMBER}|{_ROUNDED}') AND x % 1 = 0"
    if not work.first(f"FROM {odd}") or work.first(f"FROM {numbers} WHERE NOT coalesce({is_whole}, false)"):
        return column
    if lost := work.first(f"FROM {numbers} WHERE contains(id, 'E') OR abs(x) >= {2**53}"):
        raise InputError(
            f"{name} has {lost[0]}, which a spreadsheet or a float has rounded. Export the column again, as text."
        )
    if not work.first(f"FROM {relation} WHERE regexp_matches({column}, '[0-9]')"):
        return column
    digits = f"TRY_CAST({_as_double(column)} AS BIGINT)::VARCHAR"
    return f"CASE WHEN regexp_full_match({column}, '{_PLAIN}') THEN {column} ELSE {digits} END"


def _as_double(column: str) -> str:
    return f"TRY_CAST(replace({column}, ',', '.') AS DOUBLE)"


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
    return work.store_ids(batch[0] for batch in work.stream(query, rows_per_batch(work, relation, column)))


def rows_per_batch(work: Workspace, relation: str, column: str) -> int:
    (length,) = work.first(f"SELECT coalesce(avg(strlen({column}::VARCHAR)), 0) FROM {relation}")
    return int(np.clip(_BATCH_BYTES // (length + 1), 16, 1 << 16))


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
