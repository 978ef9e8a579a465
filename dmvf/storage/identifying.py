"""Find the column that names each table's rows: for views, labels, masks and times, in files and in data frames.

In order, it is the one that the user names, the index that the table records, the one named like an ID, a first
column of codes, one that another input shares, or an index without a name. The last is often only left over from
an earlier order of the rows.
"""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from dmvf.errors import InputError, listed
from dmvf.storage.ids import Ids, id_blocks
from dmvf.storage.looks import (
    IDLE_DECIMALS,
    are_distinct_numbers,
    could_be_codes,
    could_be_ids,
    digits_of,
    holds_numbers,
    holds_whole_numbers,
    is_fraction,
    is_nameless,
    looks_like_id,
)

HEAD_ROWS = 200
# With fewer rows, whole numbers are often distinct, or the same as another table's, by chance.
_FEW_ROWS, _MANY_ROWS = 5, 8
_ROWS_TO_TELL_REPEATS = 100_000
_FIRST_COLUMNS, _LAST_COLUMNS = 24, 8
_RESET_INDEX = re.compile(r"index|level_0")
_CODE = re.compile(r"0\d+")

Scan = Callable[[], Iterable[np.ndarray]]


@dataclass(frozen=True)
class Columns:
    """What there is to know of one table."""

    name: str
    names: Sequence[str]  # the columns that have no other use, in order
    head: Callable[[str], list[str]]  # a column's first cells, as text
    scan: Callable[[str], Iterable[np.ndarray]]  # all of them, as `as_ids` spells them
    given: str | None = None
    index: Sequence[str] = ()  # as the table records it
    has_features: bool = True  # If not, no column can be mistaken for one.
    has_other_features: bool = False  # beside `names`
    is_frame: bool = False  # A frame has an index for its IDs, so a column needs more to be taken for them.


@dataclass(frozen=True)
class Found:
    column: str | None
    spare: list[str]  # indexes that are neither the IDs nor features
    may_only_count: bool = False


def probed(names: Sequence[str]) -> list[str]:
    """Return the columns at both ends of a table. A very wide one has nothing but features between them."""
    return [*names[:_FIRST_COLUMNS], *names[_FIRST_COLUMNS:][-_LAST_COLUMNS:]]


def indexes_of(names: Sequence[str], recorded: Sequence[str]) -> list[str]:
    """Return the columns that a table records as its index, and the nameless ones that it starts with."""
    found = [*(name for name in recorded if name in names), *itertools.takewhile(is_nameless, names)]
    return list(dict.fromkeys(found))


def find_id_columns(tables: Sequence[Columns], known: Sequence[tuple[str, Ids]] = ()) -> list[Found]:
    """The tables are about the same samples, and so are the `known` IDs of other inputs, which come with names."""
    searches = [_Search(table) for table in tables]
    others = [_Key(name, None, [*map(str, ids[:HEAD_ROWS])], partial(id_blocks, ids), True) for name, ids in known]
    is_alone = len(tables) + len(known) == 1
    keys = [[] if is_alone else search.keys() for search in searches]
    return [
        search.finish([*others, *itertools.chain(*keys[:place], *keys[place + 1 :])])
        for place, search in enumerate(searches)
    ]


@dataclass(frozen=True)
class _Key:
    """The IDs of an input, or a column that could be."""

    owner: str
    column: str | None
    head: list[str]
    scan: Scan
    is_certain: bool

    def has_name_of(self, other: "_Key") -> bool:
        """A column's number is no name."""
        name = str(self.column).lower()
        return name == str(other.column).lower() and not name.isdecimal()

    def share_found_in(self, other: "_Key") -> float:
        import pyarrow.compute

        wanted, found = pyarrow.array(map(digits_of, self.head), pyarrow.string()), np.zeros(len(self.head), bool)
        for block in other.scan():
            texts = pyarrow.compute.replace_substring_regex(pyarrow.array(block).cast(wanted.type), IDLE_DECIMALS, "")
            found |= pyarrow.compute.is_in(wanted, texts).to_numpy(zero_copy_only=False)
            if found.all():
                break
        return float(found.mean())

    def overlaps(self, other: "_Key", least: float) -> bool:
        return self.share_found_in(other) >= least or other.share_found_in(self) >= least


class _Search:
    def __init__(self, table: Columns) -> None:
        self._table = table
        indexes = (name for name in indexes_of(table.names, table.index) if name != table.given)
        self._indexes = [n for n in indexes if n in table.index or not table.is_frame or could_be_ids(table.head(n))]
        self._indexes += itertools.takewhile(self._is_left_over, [n for n in table.names if n not in self._indexes])
        self._names = [name for name in table.names if name not in self._indexes and name != table.given]
        self._can_spare_a_column = len(self._names) + table.has_other_features > 1
        self._own = self._find_own() if table.given is None else table.given

    def keys(self) -> list[_Key]:
        return [self._key(name) for name in (self._candidates() if self._own is None else [self._own])]

    def finish(self, others: Sequence[_Key]) -> Found:
        column = self._find_shared(others) if self._own is None and others else self._own
        if self._table.has_features and not self._table.is_frame:
            self._refuse_ids_as_features(column)
        if column is None and self._indexes:
            return Found(self._indexes[-1], self._indexes[:-1], may_only_count=True)
        return Found(column, [name for name in self._indexes if name != column])

    def _is_left_over(self, name: str) -> bool:
        """Tell the row numbers that `reset_index` makes a column."""
        if not _RESET_INDEX.fullmatch(name):
            return False
        cells = self._table.head(name)
        is_enough = len(cells) >= (_FEW_ROWS if self._table.is_frame else 1)
        return name not in (self._table.given, *self._table.index) and is_enough and are_distinct_numbers(cells)

    def _find_own(self) -> str | None:
        table = self._table
        names_nothing = [n for n in self._indexes if is_nameless(n) or _RESET_INDEX.fullmatch(n)]
        firm = [n for n in self._indexes if n not in names_nothing or not holds_whole_numbers(table.head(n))]
        named = [name for name in self._names if looks_like_id(name)]
        if table.is_frame or not table.has_features:
            named = list(filter(self._may_name_rows, named))
        if len(choices := firm or named) > 1:
            raise InputError(f"Any of {listed(choices)} could name the rows of {table.name}. {self._mend()}")
        if not firm and named and holds_numbers(cells := table.head(named[0])) and any(map(is_fraction, cells)):
            raise InputError(
                f"Column {named[0]!r} of {table.name} is named like an ID, but has fractions. {self._mend()}"
            )
        if choices or not self._names:
            return choices[0] if choices else None
        cells = [cell for cell in table.head(self._names[0]) if cell]
        is_code = not holds_numbers(cells) or any(map(_CODE.fullmatch, cells))
        is_first = table.names.index(self._names[0]) <= len(self._indexes)
        return self._names[0] if is_first and is_code and len(set(cells)) == len(cells) else None

    def _may_name_rows(self, name: str) -> bool:
        """A short frame's counts of the word `user` may well be distinct."""
        cells = self._table.head(name)
        is_chance = self._table.is_frame and len(cells) < _FEW_ROWS and not name.lower().endswith("id")
        return could_be_ids(cells) and not is_chance

    def _candidates(self) -> list[str]:
        if self._table.has_features and not self._can_spare_a_column:
            return []
        found = [name for name in probed(self._names) if could_be_ids(self._table.head(name))]
        found = found or [name for name in self._names[:1] if could_be_codes(self._table.head(name))]
        # Where many columns are distinct whole numbers, those are just the table's kind of values.
        return found if len(found) <= 4 else [name for name in found if name == self._names[0]]

    def _key(self, name: str) -> _Key:
        table = self._table
        head = [cell for cell in table.head(name) if cell] or [""]
        return _Key(table.name, name, head, partial(table.scan, name), name == self._own)

    def _find_shared(self, others: Sequence[_Key]) -> str | None:
        """Take a column that has another input's values and is likely to name rows. Ask about a less likely one."""
        table = self._table
        if same := [key.column for key in others if key.is_certain and key.column in self._names]:
            return same[0]
        taken: dict[str | None, str] = {}
        doubted: dict[str | None, str] = {}
        for key, other in itertools.product(self.keys(), others):
            is_first, is_text = key.column == self._names[0], not holds_numbers(key.head)
            is_alike = key.has_name_of(other) or (other.is_certain and (is_first or is_text or not table.has_features))
            is_likely = is_alike and could_be_ids(key.head)
            if len(key.head) < _FEW_ROWS and not (is_likely and (is_first or is_text)):
                continue
            if (is_likely or key.head != other.head) and key.overlaps(other, 0.25 if is_likely and is_first else 0.9):
                (taken if is_likely else doubted)[key.column] = other.owner
        if len(columns := taken or doubted) > 1 or (doubted and not taken):
            raise InputError(
                f"{table.name} has the same values in {listed(columns)} as {next(iter(columns.values()))} has, "
                f"so they could be IDs. {self._mend()}"
            )
        if not columns and not table.has_features and not self._indexes and any(k.is_certain for k in others):
            return next(iter(self._candidates()), None)  # Not to pair by position is safer.
        return next(iter(columns), None)

    def _refuse_ids_as_features(self, column: str | None) -> None:
        table, suspects = self._table, [name for name in self._names if name != column and looks_like_id(name)]
        if column is None and self._can_spare_a_column and self._stands_out(self._names[0]):
            suspects.append(self._names[0])
        for name in suspects:
            cells = table.head(name)
            if len(cells) >= _FEW_ROWS and are_distinct_numbers(cells) and not _repeats(table.scan(name)):
                raise InputError(
                    f"Column {name!r} of {table.name} has another whole number in each row, as IDs have. {self._mend()}"
                )

    def _stands_out(self, name: str) -> bool:
        """Tell distinct whole numbers that count, or that are unlike the other columns."""
        if not are_distinct_numbers(cells := self._table.head(name)):
            return False
        others = [self._table.head(other) for other in probed(self._names) if other != name]
        steps, n_alike = np.diff([float(digits_of(cell)) for cell in cells]), sum(map(are_distinct_numbers, others))
        if n_alike < len(others) or self._table.has_other_features:
            return len(cells) >= _MANY_ROWS or bool((steps > 0).all())
        return bool((steps == 1).all()) or (len(cells) > 2 * _MANY_ROWS and n_alike < 3 and len(set(steps)) > 1)

    def _mend(self) -> str:
        if self._table.is_frame:
            return "Make the IDs the frame's index or, if it has none, pass its to_numpy()."
        return (
            "Name the IDs in row_id= (--row-id), a feature in numbers= (--numbers), and what is neither in ignore= "
            "(--ignore). For a log, also name its column_id= (--column-id)."
        )


def _repeats(blocks: Iterable[np.ndarray]) -> bool:
    cells: Iterator[object] = itertools.chain.from_iterable(block.tolist() for block in blocks)
    first = list(itertools.islice(cells, _ROWS_TO_TELL_REPEATS))
    return len(set(first)) < len(first)
