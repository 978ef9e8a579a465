"""Decide what each column of a table is for."""

import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dmvf.errors import InputError, listed
from dmvf.readers.cells import is_list, is_number, is_text, looks_like_id
from dmvf.readers.layouts import holds_numbers
from dmvf.readers.tables import Table

# A feature's name is its column's, one of these, and a word, a category or a place in a list.
WORD, CATEGORY, PLACE = ":", "=", "["
_AS_LOG = "For a log, name its row_id= (--row-id) and its column_id= (--column-id)"


class Vocabulary:
    """The features of a fitted view, which also tell how to read new items' columns."""

    def __init__(self, names: np.ndarray) -> None:
        self.names = names.astype(str).astype(object)
        self._whole = set(self.names)
        marks = re.compile(f"[{re.escape(WORD + CATEGORY + PLACE)}]")
        self._prefixes = {name[: found.end()] for name in self.names for found in marks.finditer(name)}

    def has(self, column: str, mark: str = "") -> bool:
        return column + mark in (self._prefixes if mark else self._whole)

    def uses(self, column: str) -> bool:
        return any(self.has(column, mark) for mark in ("", WORD, CATEGORY, PLACE))


@dataclass(frozen=True)
class LogRoles:
    row_id: str
    column_id: str
    value: str | None


@dataclass(frozen=True)
class WideRoles:
    row_id: str | None
    labels: str | None
    numbers: list[str]
    words: dict[str, str]  # WORD or CATEGORY, by column
    blank: list[str]  # the nameless column that a delimiter at the end of each line makes


def find_roles(table: Table, vocabulary: Vocabulary | None, expects_log: bool) -> LogRoles | WideRoles:
    reading = table.reading
    row_id, column_id, value = (_named(table, option) for option in ("row_id", "column_id", "value"))
    last = table.names[-1]
    is_blank = last == "" or (not table.has_header and not any(text.strip() for text in _sample(table, last)))
    blank = [last] if is_blank and len(table.names) > 1 else []
    taken = {row_id, column_id, reading.labels, *reading.ignore, *blank}
    free = [name for name in table.names if name not in taken]
    if column_id is not None:
        if row_id in (None, column_id):
            raise InputError(f"{table.url} is a log. Name its other ID, from {listed(free)}, in row_id= (--row-id).")
        if value is None and (reading.min_value is not None or (free and not reading.count)):
            raise InputError(
                f"{table.url} is a log with the further columns {listed(free) or 'none'}. Name the one that holds "
                "the value= (--value), or let each row count as 1 with count=True (--count)."
            )
        return LogRoles(row_id, column_id, value)
    words = {name: WORD for name in free if name in reading.text or (vocabulary and vocabulary.has(name, WORD))}
    words |= {n: CATEGORY for n in free if n in reading.categories or (vocabulary and vocabulary.has(n, CATEGORY))}
    numbers = [name for name in free if name not in words]
    if row_id is None:
        row_id = _find_row_id(table, [name for name in numbers if not (vocabulary and vocabulary.uses(name))])
        numbers = [name for name in numbers if name != row_id]
    if expects_log and row_id is None and 2 <= len(numbers) + len(words) <= 4:
        raise InputError(f"{table.url} has the columns {listed(table.names)}. {_AS_LOG}.")
    if odd := [name for name in numbers if not _holds_numbers(table, name)]:
        raise InputError(
            f"{table.sample.where(0, odd[0])}: {_sample(table, odd[0])[0][:80]!r} is not a number. Name "
            f"{listed(odd)} in text= (--text), categories= (--categories), row_id= (--row-id) or ignore= (--ignore). "
            f"{_AS_LOG}."
        )
    if not numbers and not words:
        raise InputError(f"{table.url} has no column of features, only {listed(table.names)}. {_AS_LOG}.")
    if row_id is None and vocabulary is None and numbers[:1] == table.names[:1]:
        _warn_of_ids(table, numbers)
    return WideRoles(row_id, reading.labels if reading.labels in table.names else None, numbers, words, blank)


def _named(table: Table, option: str) -> str | None:
    found = [name for name in table.names if name in getattr(table.reading, option)]
    if len(found) > 1:
        raise InputError(f"{option}= names both {listed(found)} of {table.url}. Convert that file on its own first.")
    return found[0] if found else None


def _sample(table: Table, name: str) -> list[str]:
    return ["" if cell is None else str(cell) for cell in table.sample.columns[name].to_pylist()]


def _holds_numbers(table: Table, name: str) -> bool:
    column = table.sample.columns[name]
    if is_text(column):
        return holds_numbers(_sample(table, name)[:25]) or holds_numbers(_sample(table, name))
    return is_number(column.type.value_type if is_list(column) else column.type)


def _find_row_id(table: Table, candidates: Sequence[str]) -> str | None:
    """Take the one column that is named like an ID, or else a first column of distinct codes."""
    named = [name for name in candidates if looks_like_id(name)]
    if len(named) > 1:
        raise InputError(
            f"Any of {listed(named)} could name the rows of {table.url}. {_AS_LOG}; "
            "for a table with a row a sample, only its row_id=."
        )
    if named or not candidates or candidates[0] != table.names[0]:
        return named[0] if named else None
    cells = [cell.strip() for cell in _sample(table, candidates[0]) if cell.strip()]
    is_code = not _holds_numbers(table, candidates[0]) or any(re.fullmatch(r"0\d+", cell) for cell in cells)
    return candidates[0] if is_code and len(set(cells)) == len(cells) else None


def _warn_of_ids(table: Table, numbers: Sequence[str]) -> None:
    """Whole numbers can be features, so these signs are not enough to refuse a table."""
    columns = [_sample(table, name) for name in numbers[:2]]
    is_whole = [all(cell.strip().isdecimal() for cell in cells) for cells in columns]
    if len(table.sample) > 4 and is_whole[0] and (np.diff(np.array(columns[0], float)) > 0).all():
        message = f"Column {numbers[0]!r} of {table.url} is read as a feature. If it is the row_id= (--row-id), say so."
        warnings.warn(message, stacklevel=2)
    elif len(table.names) <= 4 and is_whole == [True, True] and len(set(columns[0])) < len(table.sample):
        warnings.warn(f"{table.url} is read with a row for each sample. {_AS_LOG}.", stacklevel=2)
