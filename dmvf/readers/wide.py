"""Tables with a row for each sample. Text and category columns become sparse counts."""

import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse

from dmvf.errors import InputError, listed
from dmvf.readers.cells import Batch, is_list
from dmvf.readers.identifiers import first_repeat, store_column
from dmvf.readers.roles import CATEGORY, PLACE, WORD, Vocabulary, WideRoles
from dmvf.readers.tables import Table
from dmvf.readers.views import View
from dmvf.readers.workspace import Workspace
from dmvf.storage.ids import Ids


def read_wide(work: Workspace, table: Table, roles: WideRoles, fitted: Vocabulary | None) -> tuple[View, Ids | None]:
    """Return the view and the labels. With a fitted vocabulary, the view has exactly its columns."""
    encoder = _Encoder(table, roles, fitted)
    with work.staging() as (samples, append):
        matrix = work.store(encoder.blocks(append), table.url)
    encoder.warn()
    row_ids = None
    if roles.row_id is not None:
        if repeat := first_repeat(work, samples):
            places = work.first(f"SELECT min(place), max(place) FROM {samples} WHERE n IN ({repeat[1]}, {repeat[2]})")
            raise InputError(
                f"{table.url}, {table.sample.noun}s {places[0]} and {places[1]}, column {roles.row_id!r}: the ID "
                f"{repeat[0]!r} repeats. Give each sample one row, or name another row_id= (--row-id). "
                "If this is a log, name its column_id= (--column-id)."
            )
        row_ids = store_column(work, samples, "id")
        if str(last := row_ids[len(row_ids) - 1 :][0]).lower() in ("total", "totals", "sum", "grand total"):
            warnings.warn(f"The last row of {table.url}, {last!r}, is read as a sample. Remove totals.", stacklevel=2)
    column_ids = encoder.features.to_numpy(zero_copy_only=False) if table.has_header or roles.words else None
    labels = None if roles.labels is None else store_column(work, samples, "label")
    return View(table.url, matrix, row_ids, column_ids), labels


class _Encoder:
    def __init__(self, table: Table, roles: WideRoles, fitted: Vocabulary | None) -> None:
        self._table, self._roles = table, roles
        self._numbers = [feature for name in roles.numbers for feature in self._number_features(name)]
        if fitted is None or not (table.has_header or roles.words):
            self.features = pa.concat_arrays([pa.array(self._numbers, pa.string()), *self._find_words()])
        else:
            self.features = pa.array(fitted.names, pa.string())
            self._require_columns(fitted)
        self._places = pc.index_in(pa.array(self._numbers, pa.string()), self.features).to_numpy()
        self._n_missing, self._first_missing, self._n_unknown = 0, "", 0

    def blocks(self, append: Callable[[pa.Table], None]) -> Iterator[Any]:
        """Yield the matrix, and append the samples' IDs and labels."""
        roles, top = self._roles, 0
        wanted = [name for name in (roles.row_id, roles.labels, *roles.numbers, *roles.words) if name is not None]
        for batch in self._table.batches(wanted):
            if roles.row_id is not None and not len(batch := batch.without_empty_rows(roles.row_id)):
                continue
            for name in roles.blank:
                if len(filled := batch.words(name, "")[0]):
                    raise InputError(f"{batch.where(filled[0], name)}: this last column is empty elsewhere. Name it.")
            named = {"ID": roles.row_id, "label": roles.labels}
            columns = {key: batch.ids(n, key).cast(pa.string()) for key, n in named.items() if n is not None}
            append(pa.table({"n": np.arange(top, top + len(batch)), "place": batch.places, **columns}))
            top += len(batch)
            yield self._sparse_block(batch) if roles.words else self._dense_block(batch)

    def warn(self) -> None:
        if self._n_missing:
            warnings.warn(f"{self._first_missing}: no number; {self._n_missing:,} such cells became NaN.", stacklevel=2)
        if self._n_unknown:
            message = (
                f"{self._n_unknown:,} words or categories in {self._table.url} are new to the model, and left out."
            )
            warnings.warn(message, stacklevel=2)

    def _number_features(self, name: str) -> list[str]:
        if is_list(self._table.sample.columns[name]):
            return [f"{name}{PLACE}{place}]" for place in range(self._table.sample.numbers([name]).shape[1])]
        return [name]

    def _words(self, batch: Batch, name: str) -> tuple[np.ndarray, pa.Array]:
        mark = self._roles.words[name]
        rows, words = batch.words(name, self._table.reading.category_separator if mark == CATEGORY else None)
        return rows, pc.binary_join_element_wise(name + mark, words, "")

    def _find_words(self) -> list[pa.Array]:
        found = {name: pa.array([], pa.string()) for name in self._roles.words}
        for batch in self._table.batches(list(found)) if found else ():
            found = {
                name: pa.concat_arrays([seen, self._words(batch, name)[1]]).unique() for name, seen in found.items()
            }
        return [words.sort() for words in found.values()]

    def _require_columns(self, fitted: Vocabulary) -> None:
        numbers, prefixes = set(self._numbers), tuple(name + mark for name, mark in self._roles.words.items())
        absent = (name for name in fitted.names if name not in numbers and not name.startswith(prefixes))
        if columns := dict.fromkeys(name.partition(WORD)[0].partition(CATEGORY)[0] for name in absent):
            raise InputError(f"{self._table.url} lacks the columns {listed(columns)}, which the fit had. Add them.")
        extra = [name for name in self._numbers if not fitted.has(name)]
        if extra := extra + [name for name, mark in self._roles.words.items() if not fitted.has(name, mark)]:
            raise InputError(
                f"{self._table.url} has the columns {listed(extra)}, which the fit had not. "
                "Name them in ignore= (--ignore)."
            )

    def _read_numbers(self, batch: Batch) -> np.ndarray:
        values = batch.numbers(self._roles.numbers) if self._numbers else np.zeros((len(batch), 0), np.int32)
        if values.shape[1] != len(self._numbers):
            raise InputError(f"{batch.url}, row {batch.places[0]}: a list has another length. Make all alike.")
        if (is_missing := np.isnan(values)).any():
            row, column = divmod(int(is_missing.argmax()), values.shape[1])
            self._first_missing = self._first_missing or batch.where(row, self._numbers[column])
            self._n_missing += int(is_missing.sum())
        return values

    def _dense_block(self, batch: Batch) -> np.ndarray:
        return self._read_numbers(batch).T[np.argsort(self._places)].T  # The values lie column by column.

    def _sparse_block(self, batch: Batch) -> scipy.sparse.csr_array:
        numbers = self._read_numbers(batch)
        rows, columns = np.nonzero(numbers)
        parts = [(rows, self._places[columns], numbers[rows, columns])]
        for name in self._roles.words:
            rows, words = self._words(batch, name)
            places = pc.index_in(words, self.features)
            self._n_unknown += places.null_count
            rows = rows[places.is_valid().to_numpy(zero_copy_only=False)]
            parts.append((rows, places.drop_null().to_numpy(), np.ones(len(rows), numbers.dtype)))
        rows, columns, values = map(np.concatenate, zip(*parts, strict=True))
        return scipy.sparse.csr_array((values, (rows, columns)), shape=(len(batch), len(self.features)))
