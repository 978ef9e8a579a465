"""The cells of a table as numbers, IDs or words. What cannot be read is an error that says where it stands."""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dmvf.errors import InputError
from dmvf.storage.looks import MISSING, looks_like_number
from dmvf.storage.spelling import PLAIN_NUMBER, as_ids, without_guard

_TRUTH = ("false", "true")
DATE = re.compile(r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d.*)?")


def is_text(column: Any) -> bool:
    return pa.types.is_string(column.type) or pa.types.is_large_string(column.type)


def is_list(column: Any) -> bool:
    return any(test(column.type) for test in (pa.types.is_list, pa.types.is_large_list, pa.types.is_fixed_size_list))


def is_number(kind: pa.DataType) -> bool:
    tests = pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal, pa.types.is_null
    return any(test(kind) for test in tests)


class Grid(Mapping[str, pa.Array]):
    """Cells of text, row after row. Unlike an array for each column, this costs nothing for a table's width."""

    def __init__(self, cells: pa.Array, places: Mapping[str, int]) -> None:
        self._cells, self._places = cells, places

    def __getitem__(self, name: str) -> pa.Array:
        return self.by_columns([name])

    def __contains__(self, name: object) -> bool:
        """`Mapping` would gather the column to find out."""
        return name in self._places

    def __iter__(self) -> Iterator[str]:
        return iter(self._places)

    def __len__(self) -> int:
        return len(self._places)

    def by_columns(self, names: Sequence[str]) -> pa.Array:
        columns = np.fromiter(map(self._places.__getitem__, names), np.int32, len(names))
        return self._cells.take(
            np.add.outer(columns, np.arange(0, len(self._cells), len(self), dtype=np.int32)).ravel()
        )

    def filter(self, wanted: np.ndarray) -> "Grid":
        return Grid(self._cells.filter(np.repeat(wanted, len(self))), self._places)


@dataclass(frozen=True)
class Batch:
    """Some rows of a table. `places` are their lines in a text file, or their rows in a Parquet file."""

    url: str
    columns: Mapping[str, pa.Array]
    places: np.ndarray
    noun: str = "line"
    decimal: str = "."
    thousands: str | None = None
    constants: tuple[str, ...] = ()  # columns that the name of a folder adds

    def __len__(self) -> int:
        return len(self.places)

    def where(self, row: int, name: str) -> str:
        return f"{self.url}, {self.noun} {self.places[row]}, column {name!r}"

    def keep(self, wanted: np.ndarray) -> "Batch":
        if wanted.all():
            return self
        if isinstance(self.columns, Grid):
            return replace(self, columns=self.columns.filter(wanted), places=self.places[wanted])
        columns = {name: column.filter(wanted) for name, column in self.columns.items()}
        return replace(self, columns=columns, places=self.places[wanted])

    def empty_rows(self, key: str) -> np.ndarray:
        """Tell the rows of mere delimiters that spreadsheets write. `key` is a column that is rarely empty."""
        is_empty = np.full(len(self), self.noun == "line")
        for name in itertools.chain([key], self.columns):
            if not is_empty.any():
                break
            if name not in self.constants:
                is_empty &= pc.equal(pc.utf8_trim_whitespace(self.columns[name]), "").to_numpy(zero_copy_only=False)
        return is_empty

    def head(self, name: str) -> list[str]:
        """Return a sample's cells as text, without judging them."""
        return ["" if cell is None else str(cell).strip() for cell in self.columns[name].to_pylist()]

    def ids(self, name: str) -> pa.Array:
        """Return int64 for a column of whole numbers, and otherwise text. An empty cell is null."""
        column = self.columns[name]
        if pa.types.is_integer(column.type) and column.type != pa.uint64():
            return column.cast(pa.int64())
        texts = pc.utf8_trim_whitespace(self._as_text(name, column))
        texts = without_guard(texts) if self.noun == "line" else texts
        return pc.if_else(is_empty, None, texts) if (is_empty := pc.equal(texts, "")).true_count else texts

    def with_seconds(self, names: Sequence[str]) -> "Batch":
        """Turn these columns of dates and times into seconds since 1970."""
        return (
            replace(self, columns={**self.columns, **{name: self._seconds(name) for name in names}}) if names else self
        )

    def numbers(self, names: Sequence[str]) -> np.ndarray:
        """Return (rows, columns), with NaN where a cell is empty. Text gives float64, and a list several columns."""
        # One conversion for all, since a table may have tens of thousands of columns.
        if isinstance(self.columns, Grid):
            return self._parse(self.columns.by_columns(names), names).reshape(len(names), len(self)).T
        if all(map(is_text, columns := [self.columns[name] for name in names])):
            return self._parse(pa.concat_arrays(columns), names).reshape(len(names), len(self)).T
        parts = [self._typed_numbers(name) for name in names]
        return np.concatenate([part.T for part in parts]).T if len(parts) > 1 else parts[0]

    def words(self, name: str, separator: str | None) -> tuple[np.ndarray, pa.Array]:
        """Return rows and their words in lower case or, with a separator, their categories as they are written."""
        column, rows = self.columns[name], np.arange(len(self))
        if is_list(column):
            column, rows = column.flatten(), np.repeat(rows, pc.list_value_length(column).fill_null(0).to_numpy())
        texts = pc.utf8_normalize(self._as_text(name, column).fill_null(""), "NFKC")
        if separator is None:
            parts = pc.split_pattern_regex(pc.utf8_lower(texts), r"[^\p{L}\p{M}\p{N}]+")
        else:
            parts = pc.split_pattern(texts, separator or "\0")
        words = pc.utf8_trim_whitespace(parts.flatten())
        is_word = pc.not_equal(words, "")
        return rows[pc.list_parent_indices(parts).filter(is_word).to_numpy()], words.filter(is_word)

    def _as_text(self, name: str, column: pa.Array) -> pa.Array:
        kind = column.type
        if pa.types.is_floating(kind) or pa.types.is_temporal(kind) or pa.types.is_decimal(kind) or kind == pa.bool_():
            is_known = column.is_null(nan_is_null=True).to_numpy(zero_copy_only=False) == 0
            known = column.filter(is_known)
            try:
                ids = as_ids(known.to_pylist() if getattr(kind, "tz", None) else known.to_numpy(zero_copy_only=False))
            except InputError as error:
                raise InputError(f"Column {name!r} of {self.url}: {error}") from None
            return pa.array(ids).cast(pa.string()).take(pa.array(np.cumsum(is_known) - 1, mask=~is_known))
        try:
            return column.cast(pa.string())
        except pa.ArrowException:
            raise InputError(f"Column {name!r} of {self.url} holds {kind}. Store it as text.") from None

    def _seconds(self, name: str) -> pa.Array:
        column = self.columns[name]
        if is_text(column):
            column = self.ids(name)
            has_zone = pc.match_substring_regex(column, r":.*(Z|[+-]\d\d(:?\d\d)?)$").true_count
            try:
                column = column.cast(pa.timestamp("ns", "UTC" if has_zone else None))
            except pa.ArrowInvalid as error:
                raise InputError(
                    f"Column {name!r} of {self.url} has a wrong date ({error}). "
                    "Write all as 2024-12-31 or 2024-12-31 23:59:00, with a time zone or all without."
                ) from None
        times = column.to_numpy(zero_copy_only=False)
        return pa.array((times - np.datetime64(0, "s")) / np.timedelta64(1, "s"))

    def _typed_numbers(self, name: str) -> np.ndarray:
        column = self.columns[name]
        if is_text(column):
            return self._parse(column, [name])[:, None]
        if is_list(column):
            lengths = pc.list_value_length(column).fill_null(0).to_numpy()
            if (odd := lengths != lengths[0]).any():
                raise InputError(f"{self.where(int(odd.argmax()), name)}: the list has another length. Make all alike.")
            column = column.flatten()
        if not is_number(column.type):
            raise InputError(f"Column {name!r} of {self.url} holds {column.type}. Store it as numbers.")
        kind = pa.float32() if column.type in (pa.float16(), pa.float32()) else pa.float64()
        return column.cast(kind, safe=False).to_numpy(zero_copy_only=False).reshape(len(self), -1)

    def _parse(self, cells: pa.Array, names: Sequence[str]) -> np.ndarray:
        texts = self._in_plain_style(cells)
        try:
            values = texts.cast(pa.float64()).to_numpy(zero_copy_only=False)
            is_wrong = np.isinf(values)
        except pa.ArrowInvalid:
            texts = pc.utf8_lower(pc.utf8_trim_whitespace(pc.replace_substring(texts, "−", "-"))).fill_null("")
            texts = pc.coalesce(pc.index_in(texts, pa.array(_TRUTH)).cast(texts.type), texts)
            is_plain = pc.match_substring_regex(texts, f"^{PLAIN_NUMBER}$")
            values = pc.if_else(is_plain, texts, None).cast(pa.float64()).to_numpy(zero_copy_only=False)
            is_wrong = ~np.isfinite(values) & ~pc.is_in(texts, pa.array(MISSING)).to_numpy(zero_copy_only=False)
        if is_wrong.any():
            row, column = divmod(int(is_wrong.reshape(len(names), -1).T.argmax()), len(names))
            text = cells[column * len(self) + row].as_py()
            mend = (
                "Say how numbers are written, with decimal= (--decimal) and thousands= (--thousands)"
                if looks_like_number(text)
                else "Correct it, or name the column in text= (--text), categories=, row_id= or ignore="
            )
            raise InputError(f"{self.where(row, names[column])}: {text[:80]!r} is not a number. {mend}.")
        return values

    def _in_plain_style(self, texts: pa.Array) -> pa.Array:
        if self.thousands:
            mark = "[ \u00a0\u202f]" if self.thousands == " " else f"[{self.thousands}]"
            is_grouped = pc.match_substring_regex(
                texts, rf"^\s*[+\-−]?\d{{1,3}}({mark}\d{{3}})+([{self.decimal}]\d*)?\s*$"
            )
            texts = pc.if_else(is_grouped, pc.replace_substring_regex(texts, mark, ""), texts)
        if self.decimal == ",":
            texts = pc.replace_substring(pc.replace_substring(texts, ".", "?"), ",", ".")  # A point is then an error.
        return texts
