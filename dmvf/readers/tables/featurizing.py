"""A wide table's cells as features: numbers as they are, and words and categories as sparse counts."""

import warnings
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse

from dmvf.errors import InputError, listed
from dmvf.readers.tables.cell_values import Batch, is_list
from dmvf.readers.tables.roles import PLACE, WORD, Vocabulary, WideRoles, source_column
from dmvf.readers.tables.table import Table
from dmvf.readers.workspace import Workspace

# Measured: the memory for each column of a text or Parquet file, and for each word beside the copies of its letters.
_COLUMN_BYTES, _WORD_BYTES, _COPIES = {"line": 700, "row": 8000}, 150, 5


class Features:
    def __init__(self, work: Workspace, table: Table, roles: WideRoles, fitted: Vocabulary | None) -> None:
        self._work, self._table, self._roles = work, table, roles
        about = f"the {len(table.names):,} columns of {table.url}"
        work.require(len(table.names) * _COLUMN_BYTES[table.sample.noun], about, "Store them as a matrix")
        self._numbers = [feature for name in roles.numbers for feature in self._number_features(name)]
        if fitted is None or not (table.has_header or roles.words):
            self.names = pa.concat_arrays([pa.array(self._numbers, pa.string()), *self._find_words()])
        else:
            self.names = pa.array(fitted.names, pa.string())
            self._require_columns(fitted)
        self._places = pc.index_in(pa.array(self._numbers, pa.string()), self.names).to_numpy()
        self._n_missing, self._first_missing, self._n_unknown = 0, "", 0

    def read_numbers(self, batch: Batch) -> np.ndarray:
        dated = batch.with_seconds(self._roles.dates)
        values = dated.numbers(self._roles.numbers) if self._numbers else np.zeros((len(batch), 0), np.int32)
        if values.shape[1] != len(self._numbers):
            raise InputError(f"{batch.url}, row {batch.places[0]}: a list has another length. Make all alike.")
        if (is_missing := np.isnan(values)).any():
            is_missing[batch.empty_rows(self._roles.numbers[0])] = False
        if is_missing.any():
            row, column = divmod(int(is_missing.argmax()), values.shape[1])
            self._first_missing = self._first_missing or batch.where(row, self._numbers[column])
            self._n_missing += int(is_missing.sum())
        return values

    def encode(self, batch: Batch, numbers: np.ndarray) -> Any:
        if not self._roles.words:
            return numbers.T[np.argsort(self._places)].T  # The values lie column by column.
        rows, columns = np.nonzero(numbers)
        parts = [(rows, self._places[columns], numbers[rows, columns])]
        for name in self._roles.words:
            rows, words = self._words(batch, name)
            places = pc.index_in(words, self.names)
            self._n_unknown += places.null_count
            rows = rows[places.is_valid().to_numpy(zero_copy_only=False)]
            parts.append((rows, places.drop_null().to_numpy(), np.ones(len(rows), numbers.dtype)))
        rows, columns, values = map(np.concatenate, zip(*parts, strict=True))
        return scipy.sparse.csr_array((values, (rows, columns)), shape=(len(batch), len(self.names)))

    def warn(self) -> None:
        if self._n_missing:
            warnings.warn(f"{self._first_missing}: no number; {self._n_missing:,} such cells became NaN.", stacklevel=2)
        if self._n_unknown:
            message = (
                f"{self._n_unknown:,} words or categories in {self._table.url} are new to the model, and left out."
            )
            warnings.warn(message, stacklevel=2)

    def _number_features(self, name: str) -> list[str]:
        sample = self._table.sample
        if sample.noun == "row" and is_list(sample.columns[name]):
            return [f"{name}{PLACE}{place}]" for place in range(sample.numbers([name]).shape[1])]
        return [name]

    def _words(self, batch: Batch, name: str) -> tuple[np.ndarray, pa.Array]:
        mark, separator = self._roles.words[name], self._table.reading.category_separator
        rows, words = batch.words(name, None if mark == WORD else "|" if separator is None else separator)
        return rows, pc.binary_join_element_wise(name + mark, words, "")

    def _find_words(self) -> list[pa.Array]:
        found, size = {name: pa.array([], pa.string()) for name in self._roles.words}, 0
        for batch in self._table.batches(list(found)) if found else ():
            for name, seen in found.items():
                words = pa.concat_arrays([seen, self._words(batch, name)[1]]).unique()
                size += _WORD_BYTES * (len(words) - len(seen)) + _COPIES * (words.nbytes - seen.nbytes)
                # Past the budget, go on only to find a size that is sure to be enough.
                found[name] = words if self._work.has_room(size) else seen
        self._work.require(size, f"the words of {self._table.url}", "Leave out columns of codes")
        return [words.sort() for words in found.values()]

    def _require_columns(self, fitted: Vocabulary) -> None:
        numbers, prefixes = set(self._numbers), tuple(name + mark for name, mark in self._roles.words.items())
        absent = (name for name in fitted.names if name not in numbers and not name.startswith(prefixes))
        if columns := dict.fromkeys(map(source_column, absent)):
            raise InputError(f"{self._table.url} lacks the columns {listed(columns)}, which the fit had. Add them.")
        extra = [name for name in self._numbers if not fitted.has(name)]
        if extra := extra + [name for name, mark in self._roles.words.items() if not fitted.has(name, mark)]:
            raise InputError(
                f"{self._table.url} has the columns {listed(extra)}, which the fit had not. "
                "Name them in ignore= (--ignore)."
            )
