"""Tables with a row for each sample. Text and category columns become sparse counts."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from dmvf.errors import InputError
from dmvf.readers.identifiers import first_repeat, respelled, store_column
from dmvf.readers.tables import totals
from dmvf.readers.tables.cell_values import Batch
from dmvf.readers.tables.featurizing import Features
from dmvf.readers.tables.roles import Vocabulary, WideRoles, note_reading
from dmvf.readers.tables.table import Table
from dmvf.readers.views import EmptyRows, View
from dmvf.readers.workspace import Workspace
from dmvf.storage.ids import Ids
from dmvf.storage.pairing import only_count

_NAMES = {"id": "ID", "label": "label"}


def read_wide(work: Workspace, table: Table, roles: WideRoles, fitted: Vocabulary | None) -> tuple[View, Ids | None]:
    """Return the view and the labels. With a fitted vocabulary, the view has exactly its columns."""
    total_column = None if fitted else _find_total_column(table, roles)
    roles = replace(roles, numbers=[name for name in roles.numbers if name != total_column])
    features, rows = Features(work, table, roles, fitted), _Rows(work, table, roles)
    with work.staging() as (samples, append):
        matrix = work.store(itertools.starmap(features.encode, rows.read(features, append)), table.url)
    column_ids = features.names.to_numpy(zero_copy_only=False) if table.has_header or roles.words else None
    noted = note_reading(table, roles, [total_column] if total_column else [])
    view = View(table.url, matrix, None, column_ids, has_default_index=table.has_default_index, reading=noted)
    view = replace(view, order_doubt=table.order_doubt)
    if (total := rows.find_total(samples)) is not None:
        view, samples = view.without_rows(work, np.array([total])), f"(FROM {samples} WHERE n <> {total})"
    features.warn()
    view = replace(view, empty_rows=rows.empty_rows(total)) if roles.row_id is None else rows.with_ids(view, samples)
    return view, None if roles.labels is None else store_column(work, rows.filled(samples, "label"), "label")


def _find_total_column(table: Table, roles: WideRoles) -> str | None:
    if table.reading.totals == "keep" or len(roles.numbers) < 3 or roles.dates:
        return None
    values = table.sample.numbers(roles.numbers)
    found = totals.find_total_column(values) if values.shape[1] == len(roles.numbers) else None
    if found is None and roles.numbers[-1] == "All" and roles.row_id is not None:
        found = -1, "name"  # The margins of a pivot table may be means of values that it does not hold.
    if found is None or (name := roles.numbers[found[0]]) in table.reading.numbers:
        return None
    totals.refuse(f"Column {name!r} of {table.url}", found[1], table.reading.totals)
    return name


class _Rows:
    """A table's rows, apart from their features: their IDs and labels, and those that are no samples."""

    def __init__(self, work: Workspace, table: Table, roles: WideRoles) -> None:
        self._work, self._table, self._roles = work, table, roles
        named = {"id": roles.row_id, "label": roles.labels}
        self._columns = {key: name for key, name in named.items() if name is not None}
        self._totals, self._n_rows = totals.TotalRow(), 0
        self._last_ids: list[str | None] = []
        self._empty: list[np.ndarray] = []
        self._has_gaps = False

    def read(self, features: Features, append: Callable[[pa.Table], None]) -> Iterator[tuple[Batch, np.ndarray]]:
        """Yield the samples and their numbers, and append their IDs and labels."""
        roles, drops_empty = self._roles, bool(self._columns) or self._table.reading.empty_rows == "drop"
        wanted = [*self._columns.values(), *roles.numbers, *roles.words]
        for batch in self._table.batches(wanted):
            is_empty = batch.empty_rows(wanted[0])
            if drops_empty and not len(batch := batch.keep(~is_empty)):
                continue
            for name in roles.blank:
                if len(filled := batch.words(name, "")[0]):
                    raise InputError(f"{batch.where(filled[0], name)}: this column is empty elsewhere. Name it.")
            numbers = features.read_numbers(batch)
            if not drops_empty:
                self._empty.append(self._n_rows + np.flatnonzero(is_empty))
                self._has_gaps = self._has_gaps or bool((np.isnan(numbers).any(1) & ~is_empty).any())
            if numbers.size and self._table.reading.totals != "keep":
                self._totals.add(numbers)
            columns = {key: batch.ids(name).cast(pa.string()) for key, name in self._columns.items()}
            if columns:
                append(pa.table({"n": self._n_rows + np.arange(len(batch)), "place": batch.places, **columns}))
            self._n_rows += len(batch)
            self._last_ids = (self._last_ids + columns["id"][-3:].to_pylist())[-3:] if "id" in columns else []
            yield batch, numbers

    def find_total(self, samples: str) -> int | None:
        """Return the row of totals that the user has said to drop."""
        table, found = self._table, self._totals.find()
        named = [n for n, name in enumerate(reversed(self._last_ids)) if totals.TOTAL_NAME.fullmatch(name or "")]
        if found is None and named and table.reading.totals != "keep":
            found = self._n_rows - 1 - named[-1], "several" if named[-1] else "name"
        if found is None:
            return None
        totals.refuse(
            f"Row {found[0] + 1:,} of {table.url}{self._named(samples, found[0])}", found[1], table.reading.totals
        )
        return found[0]

    def empty_rows(self, dropped: int | None) -> EmptyRows | None:
        places = np.concatenate([np.zeros(0, int), *self._empty])
        # One empty cell, which has to be quoted, is never padding.
        if not len(places) or self._table.reading.empty_rows is not None or len(self._table.names) == 1:
            return None
        return EmptyRows(places if dropped is None else places - (places > dropped), self._has_gaps)

    def filled(self, samples: str, key: str) -> str:
        """Return the relation of the IDs or the labels, in their final spelling, none of which may be missing."""
        where = f"Column {self._columns[key]!r} of {self._table.url}"
        relation = f"(SELECT n, place, {respelled(self._work, samples, key, where)} AS {key} FROM {samples})"
        if empty := self._work.first(f"SELECT place FROM {relation} WHERE {key} IS NULL ORDER BY n"):
            raise InputError(
                f"{self._table.url}, {self._table.sample.noun} {empty[0]}, column {self._columns[key]!r}: "
                f"the {_NAMES[key]} is empty. Fill it in, or remove the row."
            )
        return relation

    def with_ids(self, view: View, samples: str) -> View:
        work, table, samples = self._work, self._table, self.filled(samples, "id")
        ids, repeat = store_column(work, samples, "id"), first_repeat(work, samples)
        # A text file has only its index to tell an order by, so there the index is kept if it can be.
        if self._roles.may_only_count and (repeat or table.index) and only_count(ids):
            return replace(view, has_default_index=True)
        if repeat:
            places = work.first(f"SELECT min(place), max(place) FROM {samples} WHERE n IN ({repeat[1]}, {repeat[2]})")
            raise InputError(
                f"{table.url}, {table.sample.noun}s {places[0]} and {places[1]}, column {self._roles.row_id!r}: the ID "
                f"{repeat[0]!r} repeats. Give each sample one row, or name another row_id= (--row-id). If the column "
                "holds no IDs, name it in numbers= (--numbers), labels= (--label-name) or ignore= (--ignore). "
                "If this is a log, name its column_id= (--column-id)."
            )
        return replace(view, row_ids=ids)

    def _named(self, samples: str, row: int) -> str:
        if self._roles.row_id is None:
            return ""
        (name,) = self._work.first(f"SELECT id FROM {samples} WHERE n = {row}")
        return f", {name!r}," if name else ""
