"""Columns of IDs in DuckDB. They become whole numbers only if every one is written as such, so 007 stays text."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from dmvf.errors import InputError
from dmvf.readers.workspace import Workspace
from dmvf.storage.ids import Ids, id_blocks
from dmvf.storage.looks import MISSING
from dmvf.storage.spelling import WHOLE_NUMBER

_BATCH_BYTES, _MERGED_ROWS = 4 << 20, 100_000
_PLAIN = r"0|-?[1-9]\d*"
# As spreadsheets show a long number, and as %g prints one.
_ROUNDED = r"\d([.,]\d+)?E\+\d\d|\d\.\d{5}e\+(0[6-9]|[1-9]\d)"
_NO_ID = "|".join([*MISSING, "none", "<na>", r"\\n"])


def respelled(work: Workspace, relation: str, column: str, name: str) -> str:
    """Return the expression for a table's text. Where that is mostly whole numbers, 7.0 is 7, and NA is null."""
    is_plain, as_double = f"regexp_full_match({column}, '{_PLAIN}')", _as_double(column)
    is_whole = f"(regexp_full_match({column}, '{WHOLE_NUMBER}') AND {as_double} % 1 = 0)"
    is_missing = f"regexp_full_match(lower({column}), '{_NO_ID}')"
    is_rounded = f"regexp_full_match({column}, '{_ROUNDED}') OR ({is_whole} AND abs({as_double}) >= {2**53})"
    # Only what starts like a number or is short can be any of these, which spares long text the patterns.
    odd = f"(FROM {relation} WHERE ({column} < ':' OR strlen({column}) < 5) AND NOT {is_plain})"
    rounded, n_whole, n_missing, n_fractions = work.first(
        f"SELECT min({column}) FILTER ({is_rounded}), count(*) FILTER ({is_whole}), count(*) FILTER ({is_missing}), "
        f"count(*) FILTER (NOT {is_whole} AND regexp_full_match({column}, '\\d+[.,]\\d+')) FROM {odd}"
    )
    if rounded is not None:
        raise InputError(
            f"{name} has {rounded}, which a spreadsheet or a float has rounded. Export the column again, as text."
        )
    if n_fractions or not (n_whole or n_missing):  # Beside 250.1, the code 250.0 is not 250.
        return column
    n_rows, n_plain = work.first(f"SELECT count({column}), count(*) FILTER ({is_plain}) FROM {relation}")
    if 2 * (n_plain + n_whole) <= n_rows - n_missing:
        return column
    digits = f"{as_double}::BIGINT::VARCHAR"
    return f"CASE WHEN {is_plain} THEN {column} WHEN {is_whole} THEN {digits} WHEN NOT {is_missing} THEN {column} END"


def _as_double(column: str) -> str:
    return f"TRY_CAST(replace({column}, ',', '.') AS DOUBLE)"


def typed(work: Workspace, relation: str, column: str) -> str:
    """Return the expression for a column's IDs in their final type."""
    if work.first(f"SELECT typeof({column}) FROM {relation}") == ("BIGINT",):
        return column
    is_other = f"TRY_CAST({column} AS BIGINT)::VARCHAR IS DISTINCT FROM {column}::VARCHAR"
    return column if work.first(f"SELECT 1 FROM {relation} WHERE {is_other}") else f"{column}::BIGINT"


def as_integers(ids: pa.ChunkedArray) -> pa.ChunkedArray | None:
    """Apply the rule of `typed` to IDs in memory."""
    try:
        integers = ids.cast(pa.int64())
    except pa.ArrowInvalid:
        return None
    return integers if integers.cast(ids.type).equals(ids) else None


def number_ids(work: Workspace, relation: str, order: str) -> str:
    """Return the relation of each `id` and its place `n`, from 0, in the order of an expression."""
    return work.table(f"SELECT id, row_number() OVER (ORDER BY {order}) - 1 AS n FROM {relation}")


def store_column(work: Workspace, relation: str, column: str) -> Ids:
    """Store a column in the order of the relation's column `n`."""
    chosen, n_rows = f"SELECT {typed(work, relation, column)} FROM {relation}", rows_per_batch(work, relation, column)
    queries = [f"{chosen} ORDER BY n"]
    # DuckDB merges about 100,000 rows at once however long they are, so long IDs are sorted in parts that fit.
    if (part_rows := work.spare_bytes // 5 * n_rows // _BATCH_BYTES) < _MERGED_ROWS:
        tops = range(0, work.first(f"SELECT coalesce(max(n), 0) + 1 FROM {relation}")[0], part_rows)
        queries = [f"{chosen} WHERE n BETWEEN {top} AND {top + part_rows - 1} ORDER BY n" for top in tops]
    return work.store_ids(batch[0] for query in queries for batch in work.stream(query, n_rows))


def rows_per_batch(work: Workspace, relation: str, column: str) -> int:
    (length,) = work.first(f"SELECT coalesce(avg(strlen({column}::VARCHAR)), 0) FROM {relation}")
    return int(np.clip(_BATCH_BYTES // (length + 1), 16, 1 << 16))


def stage_ids(work: Workspace, ids: Ids) -> str:
    """Return a relation of each ID, as text, and its place `n`."""
    return work.stage(with_places(pa.array(block).cast(pa.string()) for block in id_blocks(ids)))


def with_places(blocks: Iterable[pa.Array]) -> Iterator[pa.Table]:
    top = 0
    for block in blocks:
        yield pa.table({"id": block, "n": np.arange(top, top + len(block))})
        top += len(block)


def first_repeat(work: Workspace, relation: str) -> tuple[str, int, int] | None:
    """Return an ID that occurs twice, and two of its places."""
    return work.first(f"SELECT id, min(n), max(n) FROM {relation} GROUP BY id HAVING count(*) > 1 ORDER BY 2")
