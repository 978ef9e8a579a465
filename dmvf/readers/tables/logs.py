"""Tables of (row ID, column ID, value), in any order."""

import itertools
import warnings
from collections.abc import Iterable, Iterator, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dmvf.engine.threads import run_here
from dmvf.errors import InputError
from dmvf.kernels.values.numbering import Numbering
from dmvf.readers.identifiers import as_integers, respelled, store_column, typed
from dmvf.readers.sorting import Part
from dmvf.readers.tables.roles import LogRoles, note_reading
from dmvf.readers.tables.table import Table
from dmvf.readers.tables.totals import without_totals
from dmvf.readers.views import Entries, View
from dmvf.readers.workspace import Workspace
from dmvf.storage.ids import Ids


def read_log(work: Workspace, table: Table, roles: LogRoles) -> View:
    """Rows and columns are in the order of their IDs, so the order of the log does not matter."""
    log = _in_place(work, table, roles) or _cleaned(work, table, roles)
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
    entries = Entries(query, (len(row_ids), len(column_ids)), parts)
    return View(table.url, entries, row_ids, column_ids, is_log=True, reading=note_reading(table, roles))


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


def _cleaned(work: Workspace, table: Table, roles: LogRoles) -> str:
    """Return the relation of the rows that are entries: those with both IDs that are no totals."""
    rows = _Rows(table, roles)
    # DuckDB joins integers twice as fast as text. If text follows them after all, the union makes all text.
    runs = itertools.groupby(_with_integer_ids(rows.read()), lambda part: part.schema)
    log = f"({' UNION ALL '.join(f'FROM {work.stage(run)}' for _, run in runs)})"
    for axis, name in ("r", roles.row_id), ("c", roles.column_id):
        if work.first(f"SELECT typeof({axis}) FROM {log}") == ("VARCHAR",):
            if table.reading.totals != "keep":
                log = without_totals(work, table, log, axis, rows.last, roles.value is not None)
            if (spelled := respelled(work, log, axis, f"Column {name!r} of {table.url}")) != axis:
                log = f"(SELECT * REPLACE ({spelled} AS {axis}) FROM {log})"
                rows.n_nameless += work.first(f"SELECT count(*) FROM {log} WHERE {axis} IS NULL")[0]
                log = f"(FROM {log} WHERE {axis} IS NOT NULL)"
    if (least := table.reading.min_value) is not None:
        log = f"(FROM {log} WHERE value >= '{float(least)!r}'::{'FLOAT' if rows.is_float32 else 'DOUBLE'})"
    if not work.first(f"FROM {log}"):
        raise InputError(f"{table.url} holds no entries{'' if least is None else f' of {least} or more'}. Check it.")
    if rows.n_nameless:
        warnings.warn(f"{table.url}: {rows.n_nameless:,} rows lack an ID, and are left out.", stacklevel=2)
    return log


def _with_integer_ids(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    may_be_integers = {"r", "c"}
    for table in tables:
        for name in may_be_integers.copy():
            if (integers := as_integers(table[name])) is None:
                may_be_integers.remove(name)
            else:
                table = table.set_column(table.column_names.index(name), name, integers)
        yield table


class _Rows:
    def __init__(self, table: Table, roles: LogRoles) -> None:
        self._table, self._roles = table, roles
        self.n_nameless, self.is_float32 = 0, False
        self.last: pa.Table

    def read(self) -> Iterator[pa.Table]:
        roles, schema = self._roles, None
        for batch in self._table.batches([n for n in (roles.row_id, roles.column_id, roles.value) if n is not None]):
            columns = {"r": batch.ids(roles.row_id), "c": batch.ids(roles.column_id)}
            if columns["r"].null_count or columns["c"].null_count:
                is_named = pc.and_(*(ids.is_valid() for ids in columns.values())).to_numpy(zero_copy_only=False)
                self.n_nameless += int(np.sum(~is_named & ~batch.empty_rows(roles.row_id)))
                batch, columns = batch.keep(is_named), {axis: ids.filter(is_named) for axis, ids in columns.items()}
            if not len(batch):
                continue
            if roles.value is not None:
                columns["value"] = values = batch.numbers([roles.value])[:, 0]
                if not (is_finite := np.isfinite(values)).all():
                    where = batch.where(int(is_finite.argmin()), roles.value)
                    raise InputError(f"{where}: there is no value. Fill it in.")
                self.is_float32 = values.dtype == np.float32
            entries = pa.table(columns)
            if entries.schema.types[2:] != (schema := schema or entries.schema).types[2:]:
                raise InputError(f"{batch.url} has columns of other types than the parts before it. Make them alike.")
            self.last = entries.slice(len(entries) - 1)
            yield entries
        if schema is None:
            raise InputError(f"No row of {self._table.url} has both IDs. Check its row_id= and column_id=.")
