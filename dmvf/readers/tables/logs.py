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
from dmvf.kernels.values.lookup import IntegerLookup
from dmvf.readers.identifiers import as_integers, number_ids, respelled, store_column, typed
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
    integers = _distinct_integers(work, log)
    distinct = integers or [work.table(f"SELECT DISTINCT {axis} AS id FROM {log}") for axis in "rc"]
    rows, columns = (number_ids(work, relation, typed(work, relation, "id")) for relation in distinct)
    row_ids, column_ids = store_column(work, rows, "id"), store_column(work, columns, "id")
    query = (
        f"SELECT a.n::INTEGER AS i, b.n::INTEGER AS j, {value} AS value FROM {log} "
        f"JOIN {rows} a ON r = a.id JOIN {columns} b ON c = b.id"
    )
    parts = partial(_looked_up, work, f"SELECT r, c, {value} FROM {log}", row_ids, column_ids) if integers else None
    entries = Entries(query, (len(row_ids), len(column_ids)), parts)
    return View(table.url, entries, row_ids, column_ids, is_log=True, reading=note_reading(table, roles))


def _distinct_integers(work: Workspace, log: str) -> list[str] | None:
    """Return the relations of the rows' and the columns' distinct IDs, if those are integers that fit in memory.

    A hash table finds them, and later their places, several times as fast as DuckDB's DISTINCT and JOIN.
    """
    if work.first(f"SELECT typeof(r), typeof(c) FROM {log}") != ("BIGINT", "BIGINT"):
        return None
    lookups = IntegerLookup(), IntegerLookup()
    for batch in work.stream(f"SELECT r, c FROM {log}"):
        _indices_of(work, lookups, batch)
        # The next batch may double a table, beside the old one.
        if 4 * sum(lookup.nbytes for lookup in lookups) > work.spare_bytes:
            return None
    # NumPy sorts them faster than DuckDB, which then finds them in order.
    return [work.stage([pa.table({"id": np.sort(lookup.keys())})]) for lookup in lookups]


def _looked_up(work: Workspace, query: str, row_ids: Ids, column_ids: Ids) -> Iterator[Part]:
    lookups = IntegerLookup(), IntegerLookup()
    _indices_of(work, lookups, [row_ids[:], column_ids[:]])
    for *ids, values in work.stream(query):
        yield [*_indices_of(work, lookups, ids), values]


def _indices_of(work: Workspace, lookups: Sequence[IntegerLookup], ids: Sequence[np.ndarray]) -> list[np.ndarray]:
    jobs = [partial(lookup.indices_of, keys) for lookup, keys in zip(lookups, ids, strict=True)]
    return run_here(jobs, work.n_threads)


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
