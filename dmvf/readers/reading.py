"""What a user may say about a file. Nothing is needed where the file speaks for itself."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Literal

from dmvf.base.parameters import require_choice, require_integer, require_number
from dmvf.errors import InputError, suggest

_COLUMN_OPTIONS = ("row_id", "column_id", "value", "text", "categories", "numbers", "ignore")


@dataclass(frozen=True)
class Reading:
    """See docs/files.md. An option that names columns applies to each table that has them."""

    samples: Literal["rows", "columns"] | None = None
    views: Sequence[str] = ()
    labels: str | Literal[False] | None = None
    count_from: int | None = None
    row_id: Sequence[str] = ()
    column_id: Sequence[str] = ()
    value: Sequence[str] = ()
    min_value: float | None = None
    count: bool = False
    text: Sequence[str] = ()
    categories: Sequence[str] = ()
    category_separator: str | None = None
    numbers: Sequence[str] = ()
    dates: bool = False
    ignore: Sequence[str] = ()
    delimiter: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    header: bool | None = None
    skip_rows: int | None = None
    quotes: bool | None = None
    encoding: str | None = None
    sheet: str | None = None
    totals: Literal["drop", "keep"] | None = None
    empty_rows: Literal["drop", "keep"] | None = None

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> "Reading":
        """Check a user's options. One name stands for a list of one, and None for the default."""
        known = [field.name for field in fields(cls)]
        given = {name: value for name, value in options.items() if value is not None}
        for name, value in given.items():
            if name not in known:
                raise InputError(f"There is no reading option {name!r}. {suggest(name, known)}")
            if name in ("views", *_COLUMN_OPTIONS):
                given[name] = tuple(map(str, value if isinstance(value, list | tuple) else [value]))
        if given.get("delimiter") in ("tab", r"\t"):
            given["delimiter"] = "\t"
        reading = cls(**given)
        reading._check()
        return reading

    @property
    def column_names(self) -> set[str]:
        return {name for option in _COLUMN_OPTIONS for name in getattr(self, option)}

    def but(self, options: Mapping[str, Any]) -> "Reading":
        return Reading.of({**vars(self), **options})

    def after(self, fitted: Mapping[str, Any] | None, columns: Collection[str] = ()) -> "Reading":
        """Add how a model's own file was read, where the user says nothing else and this file has the `columns`."""
        added: dict[str, Any] = {}
        for name, value in (fitted or {}).items():
            if name in _COLUMN_OPTIONS:
                named = [c for c in value if c in columns and c not in self.column_names and c != self.labels]
                is_settled = name != "ignore" and set(getattr(self, name)) & set(columns)
                added[name] = [*getattr(self, name), *([] if is_settled else named)]
            elif getattr(self, name) == getattr(Reading, name):
                added[name] = value
        return self.but(added)

    def _check(self) -> None:
        require_choice("samples", self.samples, [None, "rows", "columns"])
        require_choice("decimal", self.decimal, [None, ".", ","])
        require_choice("thousands", self.thousands, [None, *(mark for mark in ".,' " if mark != self.decimal)])
        for name in ("totals", "empty_rows"):
            require_choice(name, getattr(self, name), [None, "drop", "keep"])
        for name in ("header", "quotes", "dates"):
            if not isinstance(getattr(self, name), bool | None):
                raise InputError(f"{name} is {getattr(self, name)!r}. It must be True or False.")
        if self.min_value is not None:
            require_number("min_value", self.min_value, -math.inf)
        require_integer("skip_rows", self.skip_rows or 0, 0)
        require_integer("count_from", self.count_from or 0, 0)
        if self.delimiter is not None and (not self.delimiter or set(self.delimiter) & set('"\r\n')):
            raise InputError(f"delimiter is {self.delimiter!r}. Give what stands between the cells, or tab.")
        try:
            "".encode(self.encoding or "utf-8")
        except LookupError:
            raise InputError(f"encoding is {self.encoding!r}. Give one such as utf-8, utf-16 or cp1252.") from None
