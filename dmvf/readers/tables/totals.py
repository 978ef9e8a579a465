"""Rows and columns of totals, known by their arithmetic."""

import math
import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from dmvf.errors import InputError
from dmvf.readers.tables.table import Table
from dmvf.readers.workspace import Workspace

# Rounded cells miss their total by less than this share of the smaller ones.
_SLACK = 0.01
_PROBED = 64
# With fewer parts, one sum can hold by chance.
MANY_PARTS = 4
# Only for totals that arithmetic cannot show, such as the mean of values that the table does not hold.
TOTAL_NAME = re.compile(r"(?i:((grand|sub) ?)?totals?|sum|mean|average)|All")
MEND = "Say totals='drop' (--totals drop) to leave totals out, or 'keep' if this is data."


@dataclass
class _Sums:
    """Of some rows, for each column."""

    total: np.ndarray
    size: np.ndarray  # of the absolute values
    largest: np.ndarray
    count: int

    @classmethod
    def of(cls, values: np.ndarray) -> "_Sums":
        sizes = np.abs(values)
        return cls(np.nansum(values, 0), np.nansum(sizes, 0), np.fmax.reduce(sizes, initial=0), len(values))

    def __add__(self, other: "_Sums") -> "_Sums":
        largest = np.maximum(self.largest, other.largest)
        return _Sums(self.total + other.total, self.size + other.size, largest, self.count + other.count)

    def add_up_to(self, row: np.ndarray, times: float = 1, slack: float = _SLACK) -> bool:
        """Tell whether `row`, taken so many times, is these rows' sum in most of the columns that can tell."""
        smaller = self.size - self.largest
        tells = ~np.isnan(row) & (smaller > 0)
        fits = tells & (np.abs(times * row - self.total) < slack * np.minimum(smaller, np.abs(times * row)))
        # Columns that are multiples of each other are one coincidence.
        n_signs = len(np.unique(np.round(row[fits] / self.largest[fits], 6)))
        is_enough = n_signs > 1 or (n_signs == 1 and self.count >= MANY_PARTS and times == 1)
        return is_enough and 2 * fits.sum() + (self.count >= 2 * MANY_PARTS) > tells.sum()

    def hold_more_totals(self, row: np.ndarray) -> bool:
        """Tell whether these rows would sum to `row` without their subtotals, or without their mean."""
        return self.count > MANY_PARTS and (self.add_up_to(row, 2) or self.add_up_to(row, 1 + 1 / (self.count - 1)))


class TotalRow:
    """Watches a table's numbers go by. A sum is the heaviest row, wherever it stands, and a mean the last."""

    def __init__(self) -> None:
        self._columns: np.ndarray | None = None
        self._weight, self._n_rows = -1.0, 0

    def add(self, values: np.ndarray) -> None:
        if self._columns is None:
            self._columns = np.argsort(-np.count_nonzero(np.nan_to_num(values[:1000]), 0), kind="stable")[:_PROBED]
            self._above = self._below = self._before_last = self._all = _Sums.of(np.zeros((0, len(self._columns))))
        with np.errstate(all="ignore"):
            values = values.T[self._columns].T.astype(float, copy=False)
            weights = np.nansum(np.abs(values), 1)
            head, last = _Sums.of(values[:-1]), _Sums.of(values[-1:])
            if weights[row := int(weights.argmax())] > self._weight:
                self._weight, self._heaviest, self._place = weights[row], values[row].copy(), self._n_rows + row
                self._above, self._below = self._all + _Sums.of(values[:row]), _Sums.of(values[row + 1 :])
            else:
                self._below += head + last
            self._before_last, self._last = self._all + head, values[-1].copy()
            self._all = self._before_last + last
        self._n_rows += len(values)

    def find(self) -> tuple[int, str] | None:
        """Return the place of a row of totals, and what it is of the others."""
        if self._columns is None:
            return None
        with np.errstate(all="ignore"):
            others = self._above + self._below
            if others.add_up_to(self._heaviest):
                return self._place, "sum"
            has_footer = self._below.count < MANY_PARTS <= self._above.count
            if others.hold_more_totals(self._heaviest) or (has_footer and self._above.add_up_to(self._heaviest)):
                return self._place, "several"
            count = self._before_last.count
            if count > 2 and self._before_last.add_up_to(self._last, count, _SLACK / 10 / count**0.5):
                return self._n_rows - 1, "mean"
        return None


def find_total_column(values: np.ndarray) -> tuple[int, str] | None:
    """Look at a table's first rows. Fewer than three could be a coincidence."""
    if len(values) < 3 or values.shape[1] < 3:
        return None
    with np.errstate(all="ignore"):
        values = values[:_PROBED].astype(float)
        column = int(np.nansum(np.abs(values), 0).argmax())
        others, total = _Sums.of(np.delete(values, column, 1).T), values[:, column]
        if np.count_nonzero(others.size > others.largest) < 3:
            return None
        for kind, times in ("sum", 1), ("several", 1 + 1 / max(others.count - 1, 2)):  # The second is beside a mean.
            if others.add_up_to(total, times) and not (np.abs(times * total - others.total) > others.size / 10).any():
                return column, kind
    return None


def without_totals(work: Workspace, table: Table, log: str, axis: str, last: pa.Table, has_values: bool) -> str:
    """Return a log without the ID, on an axis of text, whose entries are the totals of the others'."""
    other = "c" if axis == "r" else "r"
    found = _summing_id(work, log, axis, other) if has_values else None
    if found is None and (found := _last_id(work, log, axis, last)) is None:
        return log
    relation, kind = found
    refuse(f"The ID {work.first(f'FROM {relation}')[0]!r} of {table.url}", kind, table.reading.totals)
    return f"(FROM {log} ANTI JOIN {relation} ON {axis} = id)"


def _summing_id(work: Workspace, log: str, axis: str, other: str) -> tuple[str, str] | None:
    """Find an ID whose one entry is the sum of all others, or that has the sum for each ID of the other axis."""
    total, n_rows = work.first(f"SELECT sum(value), count(*) FROM {log}")
    if n_rows <= MANY_PARTS or not total or not math.isfinite(total):
        return None
    # Such an ID holds half of all. With the grand total too, as SQL's ROLLUP gives it, it holds two thirds.
    has_share = " OR ".join(f"abs(sum(value) / {total!r} - {share}) < {_SLACK / 20}" for share in (1 / 2, 2 / 3))
    # Most IDs end in a digit, and need no grouping. A total that does is found if it is one entry.
    may_be_total = f"{axis}[-1] NOT BETWEEN '0' AND '9' OR value / {total!r} > 0.49"
    found = work.table(
        f"SELECT {axis} AS id, count(*) AS n, sum(value) / {total!r} > 0.6 AS has_grand_total "
        f"FROM {log} WHERE {may_be_total} GROUP BY {axis} HAVING {has_share} LIMIT 2"
    )
    if work.first(f"SELECT count(*) FROM {found}") != (1,):
        return None
    signed = f"CASE WHEN {axis} = (SELECT id FROM {found}) THEN -value ELSE value END"
    misses = f"SELECT 1 FROM {log} GROUP BY {other} HAVING abs(sum({signed})) > {_SLACK} * max(abs(value))"
    n_entries, has_grand_total = work.first(f"SELECT n, has_grand_total FROM {found}")
    if n_entries == 1:
        return None if has_grand_total else (found, "sum")
    is_sum = (
        2 * n_entries < n_rows + has_grand_total
        and work.first(f"SELECT count(*) FROM ({misses})")[0] == has_grand_total
    )
    return (found, "sum") if is_sum else None


def _last_id(work: Workspace, log: str, axis: str, last: pa.Table) -> tuple[str, str] | None:
    """A last row with an ID of its own may give the number of rows, or be named as a total."""
    name, beside = (str(last[key][0].as_py()) for key in (axis, "c" if axis == "r" else "r"))
    if re.search(r"\d", name):
        return None
    relation = work.stage([pa.table({"id": [name]})])
    n_rows, n_own = work.first(f"SELECT count(*), count(id) FROM {log} LEFT JOIN {relation} ON {axis} = id")
    if n_own > 1 or n_rows <= MANY_PARTS:
        return None
    is_named = TOTAL_NAME.fullmatch(name) is not None or name == beside or not re.search(r"\w", beside)
    return (relation, "count") if beside == str(n_rows - 1) else (relation, "name") if is_named else None


def refuse(what: str, kind: str, decision: str | None) -> None:
    """Stop, unless the user has said to drop totals."""
    if kind == "several":
        raise InputError(
            f"{what} is one of several totals. Remove them or, if it is data, say totals='keep' (--totals)."
        )
    if decision is None:
        reason = "is named like a total" if kind == "name" else f"is the {kind} of the others, as totals are"
        raise InputError(f"{what} {reason}. {MEND}")
