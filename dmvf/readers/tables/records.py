"""Split lines of text into records of cells, strictly."""

import csv
import functools
import importlib.util
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from dmvf.errors import InputError
from dmvf.storage.looks import looks_like_number

Record = tuple[int, list[str]]  # the number of its first line, and its cells
# The parsers take a delimiter of one character, so this one stands in for a longer one.
UNIT_SEPARATOR = "\x1f"
_MAX_CELL_LENGTH = 1 << 28
_NO_QUOTES = "if quotes are ordinary characters in this file, say quotes=False (--no-quotes)"


def parse_records(lines: Iterable[str], delimiter: str, quotes: bool, first_line: int, url: str) -> Iterator[Record]:
    """Yield every record but blank lines."""
    if delimiter == " ":
        lines = (f"{line.strip()}\n" for line in lines)
    elif len(delimiter) > 1:
        lines, delimiter = _with_one_character(lines, delimiter), UNIT_SEPARATOR
    lines = ("\n" if line.isspace() and delimiter not in line else line for line in lines)
    quoting: Any = csv.QUOTE_MINIMAL if quotes else csv.QUOTE_NONE
    parser = _own_parser()
    reader = parser.reader(lines, delimiter=delimiter, quoting=quoting, skipinitialspace=True, strict=True)
    start = first_line
    try:
        for cells in reader:
            if cells:
                yield start, cells
            start = first_line + reader.line_num
    except parser.Error as error:
        raise InputError(
            f"{url}, line {start}: a quoted cell does not end properly ({error}). "
            f'Close the quote, and write a quote inside a cell as ""; or, {_NO_QUOTES}.'
        ) from None


def ragged(url: str, record: Record, names: Sequence[str]) -> InputError:
    line, cells = record
    place = (
        f"column {names[len(cells)]!r} is missing" if len(cells) < len(names) else f"column {len(names) + 1} is extra"
    )
    quoted = f" A quote joins several lines here; {_NO_QUOTES}." if any("\n" in cell for cell in cells) else ""
    return InputError(
        f"{url}, line {line}: {place}; the row has {len(cells)} cells, and the table {len(names)} columns. "
        f"Correct the row, or say how to read the file with delimiter= (--delimiter) or skip_rows= (--skip-rows)."
        + quoted
    )


def refuse_swallowed_rows(url: str, record: Record, delimiter: str) -> None:
    """Refuse a quoted cell of several lines, if those would make rows by themselves."""
    line, cells = record
    first, *others = (text.split(delimiter) for text in delimiter.join(cells).split("\n") if text.strip())
    if len(cells) == 1 and ".csv" in url.lower():  # Any lines would, and CSV has always had quotes.
        return
    anchor = -1 if "\n" in cells[0] else 0
    is_row = [len(row) == len(cells) and _kind(row[anchor]) == _kind(first[anchor]) for row in others]
    if len(first) == len(cells) and 2 * sum(is_row) > len(is_row):
        raise InputError(
            f"{url}, line {line}: a quote opens a cell that takes in {len(others):,} more lines, which look like rows. "
            f"If they are one cell, say quotes=True (--quotes); {_NO_QUOTES}."
        )


@functools.cache
def _own_parser() -> Any:
    """Load a second instance of the module behind `csv`. Its limit on a cell's length is not the program's."""
    spec = importlib.util.find_spec("_csv")
    assert spec is not None
    assert spec.loader is not None
    parser = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(parser)
    parser.field_size_limit(_MAX_CELL_LENGTH)
    return parser


def _kind(cell: str) -> tuple[bool, bool]:
    return looks_like_number(cell), bool(cell.strip())


def _with_one_character(lines: Iterable[str], delimiter: str) -> Iterator[str]:
    return (line.replace(delimiter, UNIT_SEPARATOR) for line in lines)
