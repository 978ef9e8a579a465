"""Tables of (row ID, column ID, value), in any order."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from dmvf.engine.passes import run_here
from dmvf.errors import InputError
from dmvf.kernels.numbering import Numbering
from dmvf.readers.identifiers import as_integers, store_column, typed
from dmvf.readers.roles import LogRoles
from dmvf.readers.sorting import Part
from dmvf.readers.tables import Table
from dmvf.readers.views import Entries, View
from dmvf.readers.workspace import Workspace
from dmvf.storage.ids import Ids


def read_log(work: Workspace, table: Table, roles: LogRoles) -> View:
    """Rows and columns are in the order of their IDs, so the order of the log does not matter."""
    log = _in_place(work, table, roles) or _staged(work, _checked(table, roles))
    value = "1::INTEGER" if roles.value is None or table.reading.count else "value"
    if ids := _few_integer_ids(work, log):
        numbered = [work.stage([pa.table({"id": axis, "n": np.arange(len(axis), dtype=np.int32)})]) for axis in ids]
        row_ids, column_ids = map(work.store_ids, ids)
        parts = partial(_look_up, work, f"SELECT r, c, {value} FROM {log}", row_ids, column_ids)
    else:
        numbered, parts = _number_any_ids(work, log), None
        row_ids, column_ids = (store_column(work, relation, "id") for relation in numbered)
    query = (
        f"SELECT a.n AS i, b.n AS j, {value} AS value FROM {log} "
        f"JOIN {numbered[0]} a ON r = a.id JOIN {numbered[1]} b ON c = b.id"
    )
    return View(table.url, Entries(query, (len(row_ids), len(column_ids)), parts), row_ids, column_ids, is_log=True)


def _number_any_ids(work: Workspace, log: str) -> list[str]:
    """Return, for rows and for columns, the relation of each ID and its place `n`."""
    ids, numbered = work.table(f"SELECT r, c FROM {log} GROUP BY GROUPING SETS ((r), (c))"), []
    for axis in "rc":
        distinct = f"(SELECT {axis} AS id FROM {ids} WHERE {axis} IS NOT NULL)"
        place = f"(row_number() OVER (ORDER BY {typed(work, distinct, 'id')}) - 1)::INTEGER"
        numbered.append(work.table(f"SELECT id, {place} AS n FROM {distinct}"))
    return numbered


def _few_integer_ids(work: Workspace, log: str) -> list[np.ndarray] | None:
    """Return the rows' and the columns' IDs in order, if they are integers that fit in memory.

    Those are found and looked up several times as fast as DuckDB groups and joins them.
    """
    if work.first(f"SELECT typeof(r), typeof(c) FROM {log}") != ("BIGINT", "BIGINT"):
        return None
    numberings = Numbering(), Numbering()
    for batch in work.stream(f"SELECT r, c FROM {log}"):
        _number_both(work, numberings, batch)
        # The next batch may double a table, beside the old one.
        if 4 * sum(numbering.nbytes for numbering in numberings) > work.spare_bytes:
            return None
    return [np.sort(numbering.keys()) for numbering in numberings]


def _look_up(work: Workspace, query: str, row_ids: Ids, column_ids: Ids) -> Iterator[Part]:
    numberings = Numbering(), Numbering()
    _number_both(work, numberings, [row_ids[:], column_ids[:]])
    for *ids, values in work.stream(query):
        yield [*_number_both(work, numberings, ids), values]


def _number_both(work: Workspace, numberings: Sequence[Numbering], ids: Sequence[np.ndarray]) -> list[np.ndarray]:
    return run_here([partial(one.number, keys) for one, keys in zip(numberings, ids, strict=True)], work.n_threads)


def _in_place(work: Workspace, table: Table, roles: LogRoles) -> str | None:
    """Parquet that holds only sound numbers needs no checked copy. Of any other, that copy tells what is wrong."""
    if (found := table.plain_parquet()) is None or table.reading.min_value is not None:
        return None
    parts, schema = found
    columns, faults = [], []
    for alias, name in ("r", roles.row_id), ("c", roles.column_id), ("value", roles.value):
        if name is not None:
            kind = schema.field(name).type
            if not (pa.types.is_signed_integer(kind) or (alias == "value" and kind in (pa.float32(), pa.float64()))):
                return None
            stored = "BIGINT" if alias != "value" else "FLOAT" if kind == pa.float32() else "DOUBLE"
            columns.append(f"(#{schema.get_field_index(name) + 1})::{stored} AS {alias}")
            faults.append("value IS NULL OR NOT isfinite(value)" if alias == "value" else f"{alias} IS NULL")
    log = f"(SELECT {', '.join(columns)} FROM {work.attach(parts)})"
    return None if any(work.first(f"SELECT 1 FROM {log} WHERE {fault}") for fault in faults) else log


def _staged(work: Workspace, tables: Iterable[pa.Table]) -> str:
    """DuckDB joins integers twice as fast as text. If text follows them after all, the union makes all text."""
    runs = itertools.groupby(_with_integer_ids(tables), lambda table: table.schema)
    return f"({' UNION ALL '.join(f'FROM {work.stage(run)}' for _, run in runs)})"


def _with_integer_ids(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    may_be_integers = {"r", "c"}
    for table in tables:
        for name in may_be_integers.copy():
            if (integers := as_integers(table[name])) is None:
                may_be_integers.remove(name)
            else:
                table = table.set_column(table.column_names.index(name), name, integers)
        yield table


def _checked(table: Table, roles: LogRoles) -> Iterator[pa.Table]:
    least, schema = table.reading.min_value, None
    for batch in table.batches([name for name in (roles.row_id, roles.column_id, roles.value) if name is not None]):
        batch = batch.without_empty_rows(roles.row_id)
        columns = {"r": batch.ids(roles.row_id), "c": batch.ids(roles.column_id)}
        if roles.value is not None:
            values = batch.numbers([roles.value])[:, 0]
            if not (is_finite := np.isfinite(values)).all():
                raise InputError(f"{batch.where(int(is_finite.argmin()), roles.value)}: there is no value. Fill it in.")
            columns |= {} if table.reading.count else {"value": values}
        entries = pa.table(columns) if least is None else pa.table(columns).filter(values >= least)
        if len(entries):
            if entries.schema != (schema := schema or entries.schema):
                raise InputError(f"{batch.url} has columns of other types than the parts before it. Make them alike.")
            yield entries
    if schema is None:
        raise InputError(f"{table.url} holds no entries{'' if least is None else f' of {least} or more'}. Check it.")
