"""The cells of a table as numbers, IDs or words. What cannot be read is an error that says where it stands."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dmvf.errors import InputError

MISSING = ("", "na", "nan")
_TRUTH = ("false", "true")
_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$"
_NUMBER_IN_ANY_STYLE = re.compile(r"[+\-−]?[.,]?\d[\d.,' \u00a0\u202f]*(e[+-]?\d+)?|true|false", re.IGNORECASE)
_ID_WORDS = "id|index|key|user|item|sample|customer|product|row|col|column|source|target"
_ID_NAME = re.compile(rf"(?i:{_ID_WORDS}|(?:{_ID_WORDS}|movie|doc)id|.*[ _.\-]id|id[ _.\-].*)|.*[a-z](Id|ID)")


def looks_like_number(text: str) -> bool:
    return _NUMBER_IN_ANY_STYLE.fullmatch(text.strip()) is not None


def looks_like_id(name: str) -> bool:
    """Tell a column's name such as movieId or user. Pandas and R leave the name of their index empty."""
    return name in ("", "__index_level_0__", "Unnamed: 0") or _ID_NAME.fullmatch(name) is not None


def is_text(column: Any) -> bool:
    return pa.types.is_string(column.type) or pa.types.is_large_string(column.type)


def is_list(column: Any) -> bool:
    return any(test(column.type) for test in (pa.types.is_list, pa.types.is_large_list, pa.types.is_fixed_size_list))


def is_number(kind: pa.DataType) -> bool:
    tests = pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal
    return any(test(kind) for test in tests)


@dataclass(frozen=True)
class Batch:
    """Some rows of a table. `places` are their lines in a text file, or their rows in a Parquet file."""

    url: str
    columns: dict[str, pa.Array]
    places: np.ndarray
    noun: str = "line"
    decimal: str = "."
    thousands: str | None = None

    def __len__(self) -> int:
        return len(self.places)

    def where(self, row: int, name: str) -> str:
        return f"{self.url}, {self.noun} {self.places[row]}, column {name!r}"

    def keep(self, wanted: np.ndarray) -> "Batch":
        if wanted.all():
            return self
        columns = {name: column.filter(wanted) for name, column in self.columns.items()}
        return Batch(self.url, columns, self.places[wanted], self.noun, self.decimal, self.thousands)

    def without_empty_rows(self, key: str) -> "Batch":
        """Leave out the rows of mere delimiters that spreadsheets write. `key` is a column that is rarely empty."""
        if self.noun != "line":
            return self
        is_empty = np.ones(len(self), bool)
        for name in (key, *self.columns):
            is_empty &= pc.equal(pc.utf8_trim_whitespace(self.columns[name]), "").to_numpy(zero_copy_only=False)
            if not is_empty.any():
                break
        return self.keep(~is_empty)

    def ids(self, name: str, noun: str = "ID") -> pa.Array:
        """Return int64 for a column of that kind, and otherwise text."""
        column = self.columns[name]
        if pa.types.is_integer(column.type) and column.type != pa.uint64():
            column = column.cast(pa.int64())
            is_absent = column.is_null()
        else:
            column = pc.utf8_trim_whitespace(self._as_text(name, column))
            is_absent = pc.equal(column, "").fill_null(True)
        if is_absent.true_count:
            raise InputError(f"{self.where(pc.index(is_absent, True).as_py(), name)}: the {noun} is empty. Fill it in.")
        return column

    def numbers(self, names: Sequence[str]) -> np.ndarray:
        """Return (rows, columns), with NaN where a cell is empty. Text gives float64, and a list several columns."""
        columns = [self.columns[name] for name in names]
        if all(map(is_text, columns)):
            # One conversion for all, since a table may have tens of thousands of columns.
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
        try:
            return column.cast(pa.string())
        except pa.ArrowException:
            raise InputError(f"Column {name!r} of {self.url} holds {column.type}. Store it as text.") from None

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
            is_plain = pc.match_substring_regex(texts, _NUMBER)
            values = pc.if_else(is_plain, texts, None).cast(pa.float64()).to_numpy(zero_copy_only=False)
            is_wrong = ~np.isfinite(values) & ~pc.is_in(texts, pa.array(MISSING)).to_numpy(zero_copy_only=False)
        if is_wrong.any():
            row, column = divmod(int(is_wrong.reshape(len(names), -1).T.argmax()), len(names))
            text = cells[column * len(self) + row].as_py()
            mend = (
                "Say how numbers are written, with decimal= (--decimal) and thousands= (--thousands)"
                if looks_like_number(text)
                else "Correct it, or list the column in text= (--text), categories= or ignore="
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
