"""Decide what each column of a table is for."""

import bisect
import itertools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from dmvf.errors import InputError, listed
from dmvf.readers.tables.cell_values import DATE, is_list, is_number, is_text
from dmvf.readers.tables.table import Table
from dmvf.storage.identifying import Columns, Found, indexes_of, probed
from dmvf.storage.looks import MISSING, holds_numbers, holds_whole_numbers, is_nameless, looks_like_id

# A feature's name is its column's, one of these, and a word, a category or a place in a list.
WORD, CATEGORY, PLACE = ":", "=", "["
_AS_LOG = "For a log, name its row_id= (--row-id) and its column_id= (--column-id)"
_ROWS_TO_TELL_A_LOG = 20


class Vocabulary:
    """The features of a fitted view, which also tell how to read new items' columns."""

    def __init__(self, names: np.ndarray) -> None:
        self.names = names if names.dtype == object else names.astype(str).astype(object)
        self._sorted = sorted(self.names)

    def has(self, column: str, mark: str = "") -> bool:
        place = bisect.bisect_left(self._sorted, column + mark)
        following = self._sorted[place : place + 1]
        return any(name.startswith(column + mark) if mark else name == column for name in following)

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
    may_only_count: bool  # whether `row_id` is an index without a name
    labels: str | None
    numbers: list[str]
    dates: list[str]  # among the numbers
    words: dict[str, str]  # WORD or CATEGORY, by column
    blank: list[str]


def source_column(feature: str) -> str:
    return feature.partition(WORD)[0].partition(CATEGORY)[0]


def is_log(table: Table) -> bool:
    return _named(table, "column_id") is not None


def blank_columns(table: Table) -> list[str]:
    """Return the nameless, empty columns that spreadsheets and delimiters at the ends of the lines make."""
    blank = []
    for name in reversed(table.names[1:]) if not table.has_header else filter(is_nameless, table.names):
        if not any(table.sample.head(name)) and table.sample.noun == "line":
            blank.append(name)
        elif not table.has_header:
            break
    return blank


def id_candidates(table: Table, vocabulary: Vocabulary | None, has_features: bool = True) -> Columns:
    """Describe a table with a row for each sample to `find_id_columns`."""
    reading, given = table.reading, _named(table, "row_id")
    features = {name for name in table.names if vocabulary and vocabulary.uses(name)}
    features |= {name for name in (*reading.text, *reading.categories, *reading.numbers) if name in table.names}
    features |= {name for name in table.names if reading.dates and _holds_dates(table, name)}
    taken = {reading.labels, *reading.column_names, *features, *blank_columns(table)} - {given}
    names = [name for name in table.names if name not in taken]
    return Columns(table.url, names, table.head, table.scan_ids, given, table.index, has_features, bool(features))


def log_roles(table: Table, id_names: Collection[str | None]) -> LogRoles:
    """`id_names` are the columns that name the samples in the other tables."""
    reading = table.reading
    row_id, column_id, value = (_named(table, option) for option in ("row_id", "column_id", "value"))
    assert column_id is not None
    taken = {row_id, column_id, reading.labels, *reading.ignore, *blank_columns(table)}
    spare = list(filter(is_nameless, indexes_of(table.names, table.index)))
    free = [name for name in table.names if name not in taken and name not in spare]
    if row_id is None:
        others = [name for name in free if name != value]
        found = [n for n in others if n in id_names] or [n for n in others if n in table.index]
        row_id = found[0] if len(found := found or list(filter(looks_like_id, others))) == 1 else None
    if row_id in (None, column_id):
        raise InputError(f"{table.url} is a log. Name its other ID, from {listed(free)}, in row_id= (--row-id).")
    free = [name for name in free if name != row_id and name not in table.index]
    if value is None and (reading.min_value is not None or (free and not reading.count)):
        raise InputError(
            f"{table.url} is a log with the further columns {listed(free) or 'none'}. Name the one that holds "
            "the value= (--value), or let each row count as 1 with count=True (--count)."
        )
    return LogRoles(str(row_id), column_id, value)


def wide_roles(table: Table, ids: Found, vocabulary: Vocabulary | None, expects_log: bool) -> WideRoles:
    reading, blank = table.reading, blank_columns(table)
    taken = {ids.column, *ids.spare, reading.labels, *reading.ignore, *blank}
    free = [name for name in table.names if name not in taken]
    words = {name: WORD for name in free if name in reading.text or (vocabulary and vocabulary.has(name, WORD))}
    words |= {n: CATEGORY for n in free if n in reading.categories or (vocabulary and vocabulary.has(n, CATEGORY))}
    numbers = [name for name in free if name not in words]
    dates = [name for name in numbers if reading.dates and _holds_dates(table, name)]
    may_be_log = vocabulary is None and not reading.numbers and 2 <= len(free) <= 4
    is_unnamed = ids.column is None or ids.may_only_count
    if may_be_log and ((expects_log and ids.column is None) or (is_unnamed and _looks_like_log(table, free))):
        raise InputError(
            f"{table.url} has the columns {listed(table.names)}, and could be a log. {_AS_LOG}. "
            f"If it has a row for each sample, name {free[0]!r} in numbers= (--numbers)."
        )
    if odd := [name for name in probed(numbers) if name not in dates and not _holds_numbers(table, name)]:
        row, text = next(((n, t) for n, t in enumerate(table.sample.head(odd[0])) if not holds_numbers([t])), (0, ""))
        raise InputError(
            f"{table.sample.where(row, odd[0])}: {text[:80]!r} is not a number"
            + (", or a date such as 2024-12-31. Write it as one." if reading.dates else ".")
            + f" Name {listed(odd)} in text= (--text), categories= (--categories), row_id= (--row-id) or ignore= "
            f"(--ignore). {_AS_LOG}."
        )
    if not numbers and not words:
        raise InputError(f"{table.url} has no column of features, only {listed(table.names)}. {_AS_LOG}.")
    labels = str(reading.labels) if reading.labels in table.names else None
    return WideRoles(ids.column, ids.may_only_count, labels, numbers, dates, words, blank)


def note_reading(table: Table, roles: LogRoles | WideRoles, totals: Sequence[str] = ()) -> dict[str, Any]:
    """Return the options by which a model will read new files like this one."""
    reading = table.reading
    noted: Mapping[str, Any] = {
        "row_id": [roles.row_id] if roles.row_id and not is_nameless(roles.row_id) else None,
        "ignore": [name for name in (*reading.ignore, reading.labels, *totals) if name in table.names],
        "category_separator": reading.category_separator,
        "dates": reading.dates,
    }
    if isinstance(roles, LogRoles):
        log = {"column_id": [roles.column_id], "value": [roles.value] if roles.value else None}
        noted = {**noted, **log, "count": reading.count, "min_value": reading.min_value}
    return {name: value for name, value in noted.items() if value is not None and value is not False and value != []}


def _named(table: Table, option: str) -> str | None:
    found = [name for name in getattr(table.reading, option) if name in table.names]
    if len(set(found)) > 1:
        raise InputError(f"{option}= names both {listed(found)} of {table.url}. Convert that file on its own first.")
    return found[0] if found else None


def _holds_numbers(table: Table, name: str) -> bool:
    column = table.sample.columns[name]
    if is_text(column):
        return holds_numbers((cells := table.sample.head(name))[:25]) or holds_numbers(cells)
    return is_number(column.type.value_type if is_list(column) else column.type)


def _holds_dates(table: Table, name: str) -> bool:
    kind, cells = table.sample.columns[name].type, (c for c in table.sample.head(name) if c.lower() not in MISSING)
    return pa.types.is_timestamp(kind) or pa.types.is_date(kind) or DATE.fullmatch(next(cells, "")) is not None


def _looks_like_log(table: Table, names: Sequence[str]) -> bool:
    """Tell two columns of whole numbers in which the first repeats, but no pair does."""
    first, second = (table.sample.head(name) for name in names[:2])
    if len(first) < _ROWS_TO_TELL_A_LOG or not holds_whole_numbers([*first, *second]):
        return False
    n_rows, n_runs = len(first), 1 + sum(a != b for a, b in itertools.pairwise(first))
    is_keyed = len(set(first)) < n_rows and len(set(zip(first, second, strict=True))) >= 0.98 * n_rows
    return is_keyed and (not table.has_header or n_runs == len(set(first)) <= n_rows / 2)
