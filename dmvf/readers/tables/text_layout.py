"""Work out from a text table's first lines where it starts and how it is written.

The libraries' sniffers take a ragged row for the end of a title and drop what is above it, or fall back to one
column of text. Here only what cannot be data is skipped, and a doubt is an error that names the option.
"""

import re
import warnings
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

import pyarrow as pa

from dmvf.errors import InputError
from dmvf.readers.reading import Reading
from dmvf.readers.tables.headers import PROBED_COLUMNS, has_header
from dmvf.readers.tables.records import Record, parse_records, ragged
from dmvf.readers.tables.titles import find_start, is_title, require_titles
from dmvf.storage.looks import holds_numbers, is_nameless, looks_like_id, looks_like_number
from dmvf.storage.spelling import without_guard

# Among equals the first wins: "1,5;2,5" also splits evenly at its commas.
_DELIMITERS = ("\t", "::", ";", ",", "|", " ")


@dataclass(frozen=True)
class TextLayout:
    delimiter: str
    quotes: bool
    names: list[str]  # without a header, "1", "2", …
    has_header: bool
    first_line: int  # of the data
    decimal: str
    n_lines: int  # that were looked at
    escapes_quotes: bool  # with a backslash


class Expected:
    """What is known of a table before it is opened: the `names` that the user's options or a model give to columns."""

    def __init__(self, names: Iterable[str], holds_labels: bool = False) -> None:
        self.names, self.holds_labels = set(names), holds_labels
        self._by_lower_case = {name.lower(): name for name in sorted(self.names)}

    def respell(self, header: list[str]) -> list[str]:
        """Give the expected spelling to names that differ from it only in their case."""
        unmet = self.names.difference(header)
        spellings = [self._by_lower_case.get(name.lower()) if name not in self.names else None for name in header]
        is_clear = Counter(spellings)
        return [
            new if new and new in unmet and is_clear[new] == 1 else old
            for old, new in zip(header, spellings, strict=True)
        ]


def find_layout(url: str, lines: list[str], reading: Reading, expected: Expected) -> TextLayout:
    skipped = reading.skip_rows or 0
    lines = [line.replace('\\"', "''") if re.match(r'"[^"]*" ', line) else line for line in lines]  # R's escapes
    delimiter, quotes, records = _split(url, lines[skipped:], skipped + 1, reading, expected.holds_labels)
    width = _usual_width(records)
    records, n_blank = _without_blank_columns(records, width)
    width -= n_blank
    is_from_r = _is_from_r([lines[line - 1] for line, _ in records[:2]], records, width)
    start = 0 if reading.skip_rows is not None or is_from_r else find_start(records, width)
    (line, first), rest = records[start], [cells for _, cells in records[start + 1 :] if len(cells) == width]
    first = expected.respell([cell.strip() for cell in first])
    is_short = len(first) == width - 1 and (reading.header or not any(map(looks_like_number, first)))
    if is_from_r or (is_short and _has_row_names(rest, delimiter)):
        first = ["", *first]
    elif len(first) == width + 1 and not first[-1]:
        first.pop()
    numbered, is_header = [str(number + 1) for number in range(width + n_blank)], reading.header
    if is_header is None and not is_from_r:
        is_numbered = any(name in numbered and name not in first for name in (*reading.row_id, *reading.column_id))
        known = expected.names - (reading.column_names & set(numbered))
        is_header = not is_numbered and has_header(f"{url}, line {line}", first, rest, known, expected.holds_labels)
    is_header = is_header is not False
    if len(first) != width:
        odd = next(record for record in records[start + 1 :] if len(record[1]) == width)
        raise ragged(url, odd, first) if is_header else ragged(url, records[start], numbered)
    if not is_header:
        require_titles(url, records[:start], first, delimiter)
    if start:
        warnings.warn(f"{url}: the table starts at line {line}; what is above was read as a title.", stacklevel=2)
    if is_header:
        names = _distinct_names(f"{url}, line {line}", [*first, *[""] * n_blank], reading.header is True)
        first_line, sample = line + 1 + sum(cell.count("\n") for cell in records[start][1]), rest
    else:
        names, first_line, sample = numbered, line if start else skipped + 1, [first, *rest]
    not_numbers = reading.column_names - {*reading.value, *reading.numbers}
    probed = enumerate(names[: min(width, PROBED_COLUMNS)])
    places = [place for place, n in probed if not (n in not_numbers or looks_like_id(n) or is_nameless(n))]
    decimal = reading.decimal or {".": ",", ",": "."}.get(reading.thousands or "")
    decimal = decimal or _find_decimal(url, [[cells[place].strip() for cells in sample] for place in places], delimiter)
    return TextLayout(
        delimiter, quotes, names, is_header, first_line, decimal, len(lines), is_from_r and delimiter != ","
    )


def _split(
    url: str, lines: list[str], first_line: int, reading: Reading, holds_labels: bool
) -> tuple[str, bool, list[Record]]:
    """Return the delimiter, whether cells may be quoted, and the records that are not empty."""

    def split_at(mark: str) -> tuple[str, bool, list[Record]]:
        quotes = len(mark) == 1 if reading.quotes is None else reading.quotes
        records: list[Record] = []
        with suppress(InputError):  # The sample may end inside a quoted cell.
            records.extend(parse_records(lines, mark, quotes, first_line, url))
        return mark, quotes, [record for record in records if any(cell.strip() for cell in record[1])]

    def evenness(split: tuple[str, bool, list[Record]]) -> float:
        """Count the records that split alike. A single column is read as if it had commas."""
        mark, _, records = split
        width = _usual_width(records)
        alike = [record for record in records if len(record[1]) == width]
        if width == 1 or 3 * len(alike) < len(records):
            return 0.5 * (mark == ",")
        is_prose = mark == " " and not holds_numbers(alike[-1][1]) and lines[alike[-1][0] - first_line][0] != '"'
        is_one_label = mark == " " and holds_labels and len({cells[0] for _, cells in alike}) < len(alike)  # Type 1
        return 0 if is_prose or is_one_label else len(alike)

    marks = [reading.delimiter] if reading.delimiter else [m for m in _DELIMITERS if m == "," or m in "".join(lines)]
    delimiter, quotes, records = max(map(split_at, marks), key=evenness)
    if not records:
        list(parse_records(lines, delimiter, quotes, first_line, url))
        raise InputError(f"{url} holds no rows. Check the file.")
    return delimiter, quotes, records


def _usual_width(records: list[Record]) -> int:
    # Titles are narrow, and in a small file as many as the rows.
    counts = Counter(len(cells) for _, cells in records if not (len(cells) == 1 and is_title(cells)))
    return max(counts, key=lambda width: (counts[width], width), default=1)


def _without_blank_columns(records: list[Record], width: int) -> tuple[list[Record], int]:
    """Cut off, and count, the empty columns that delimiters at the ends of the rows make."""
    used = width
    while used > 1 and not any(len(cells) == width and cells[used - 1].strip() for _, cells in records):
        used -= 1
    return [(line, cells[:used] if len(cells) == width else cells) for line, cells in records], width - used


def _is_from_r(lines: list[str], records: list[Record], width: int) -> bool:
    """R quotes the names of the columns and of the rows, and leaves out a name for the latter."""
    if [len(cells) for _, cells in records[:2]] != [width - 1, width] or any(line[0] != '"' for line in lines):
        return False
    return width > 2 or any(map(looks_like_number, records[1][1]))


def _has_row_names(rows: list[list[str]], delimiter: str) -> bool:
    names = [cells[0].strip() for cells in rows]
    are_numbered = names == [str(n + 1) for n in range(len(rows))]
    are_some = delimiter in " \t" and all(map(str.isdecimal, names)) and len(set(names)) == len(names) > 2
    return bool(rows) and (not any(map(looks_like_number, names)) or are_numbered or are_some)


def _distinct_names(where: str, cells: list[str], may_repeat: bool) -> list[str]:
    """Name nameless columns, and repeated names, as pandas does."""
    names: dict[str, None] = {}
    repeats: Counter[str] = Counter()
    for place, cell in enumerate(without_guard(pa.array(cells, pa.string())).to_pylist()):
        name = cell if cell or not place else f"Unnamed: {place}"
        while name in names:
            if not may_repeat:
                raise InputError(
                    f"{where}: two columns are named {cell!r}. Give each a name of its own, or say header=True "
                    f"(--header), which names the second {cell + '.1'!r}."
                )
            repeats[cell] += 1
            name = f"{cell}.{repeats[cell]}"
        names[name] = None
    return list(names)


def _find_decimal(url: str, columns: list[list[str]], delimiter: str) -> str:
    cells = [cell for column in columns if holds_numbers(column) for cell in column]
    marked = {mark: [c for c in cells if re.fullmatch(rf"[+\-−]?\d*[{mark}]\d+([eE].*)?", c)] for mark in ".,"}
    mark = "," if len(marked[","]) > len(marked["."]) else "."
    may_group = marked[mark] and all(re.fullmatch(r"[+\-−]?[1-9]\d{0,2}[.,]\d{3}", cell) for cell in marked[mark])
    if may_group and (mark == "," or delimiter == ";"):
        raise InputError(
            f"In {url}, the {mark!r} of {marked[mark][0]} could mark decimals or thousands. "
            "Say which with decimal= (--decimal) or thousands= (--thousands)."
        )
    return mark
