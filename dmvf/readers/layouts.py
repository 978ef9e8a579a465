"""Work out from a text table's first lines where it starts and how it is written.

The libraries' sniffers take a ragged row for the end of a title and drop what is above it, or fall back to one
column of text. Here only what cannot be data is skipped, and a doubt is an error that names the option.
"""

import csv
import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from dmvf.errors import InputError
from dmvf.readers.cells import MISSING, looks_like_id, looks_like_number
from dmvf.readers.options import Reading

# Among equals the first wins: "1,5;2,5" also splits evenly at its commas.
_DELIMITERS = "\t;,| "
_PROBED_COLUMNS = 200
Record = tuple[int, list[str]]  # the number of its first line, and its cells


@dataclass(frozen=True)
class Layout:
    delimiter: str
    names: list[str]  # without a header, "1", "2", …
    has_header: bool
    first_line: int  # of the data
    decimal: str
    sample: list[list[str]]


def parse_records(lines: Iterable[str], delimiter: str, first_line: int, url: str) -> Iterator[Record]:
    """Yield every record but blank lines."""
    csv.field_size_limit(max(csv.field_size_limit(), 1 << 24))
    lines = map(str.strip, lines) if delimiter == " " else lines
    reader, start = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True), first_line
    try:
        for cells in reader:
            if len(cells) > 1 or (cells and cells[0].strip()):
                yield start, cells
            start = first_line + reader.line_num
    except csv.Error as error:
        raise InputError(
            f"{url}, line {start}: a quoted cell does not end properly ({error}). "
            'Close the quote, and write a quote inside a cell as "".'
        ) from None


def ragged(url: str, record: Record, names: Sequence[str]) -> InputError:
    line, cells = record
    place = (
        f"column {names[len(cells)]!r} is missing" if len(cells) < len(names) else f"column {len(names) + 1} is extra"
    )
    return InputError(
        f"{url}, line {line}: {place}; the row has {len(cells)} cells, and the table {len(names)} columns. "
        "Correct the row, or say how to read the file with delimiter= (--delimiter) or skip_rows= (--skip-rows)."
    )


def find_layout(url: str, lines: list[str], reading: Reading, is_known: Callable[[str], bool]) -> Layout:
    """`is_known` tells the names that the user or a model gave to columns."""
    skipped = reading.skip_rows or 0
    splits = {mark: _records(lines[skipped:], mark, skipped + 1) for mark in reading.delimiter or _DELIMITERS}
    delimiter = reading.delimiter or max(splits, key=lambda mark: _evenness(splits[mark], mark))
    if not (records := splits[delimiter]):
        list(parse_records(lines[skipped:], delimiter, skipped + 1, url))
        raise InputError(f"{url} holds no rows. Check the file.")
    width = _usual_width(records)
    start = 0 if reading.skip_rows is not None else _find_start(records, width)
    (line, first), rest = records[start], [cells for _, cells in records[start + 1 :] if len(cells) == width]
    first = [cell.strip() for cell in first]
    if len(first) == width - 1 and not any(map(looks_like_number, first)) and _lacks_one_name(rest):
        first = [*first, ""] if not any(cells[-1].strip() for cells in rest) else ["", *first]
    elif len(first) == width + 1 and not first[-1]:
        first.pop()
    numbered = [str(number + 1) for number in range(width)]
    has_header = _has_header(url, line, first, rest, is_known) if reading.header is None else reading.header
    if len(first) != width:
        odd = next(record for record in records[start + 1 :] if len(record[1]) == width)
        raise ragged(url, odd, first) if has_header else ragged(url, records[start], numbered)
    for record in records[:start]:
        if not has_header and not _is_title(record[1]):
            raise ragged(url, record, numbered)
    if start:
        warnings.warn(f"{url}: the table starts at line {line}; what is above was read as a title.", stacklevel=2)
    names, sample = (first, rest) if has_header else (numbered, [first, *rest])
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"{url}, line {line}: two columns are named {repeated[0]!r}. Give each a name of its own.")
    first_line = line + has_header * (1 + sum(cell.count("\n") for cell in records[start][1]))
    not_numbers = reading.column_names - set(reading.value)
    places = [place for place, name in enumerate(names) if name not in not_numbers and not looks_like_id(name)]
    columns = [[cells[place].strip() for cells in sample] for place in places[:_PROBED_COLUMNS]]
    decimal = reading.decimal or {".": ",", ",": "."}.get(reading.thousands or "")
    return Layout(delimiter, names, has_header, first_line, decimal or _find_decimal(url, columns, delimiter), sample)


def holds_numbers(cells: Iterable[str]) -> bool:
    """Go by the majority, so that one bad cell is reported as such."""
    verdicts = [looks_like_number(cell) for cell in cells if cell.strip().lower() not in MISSING]
    return 2 * sum(verdicts) >= len(verdicts)


def _records(lines: list[str], delimiter: str, first_line: int) -> list[Record]:
    records: list[Record] = []
    with suppress(InputError):  # The sample may end inside a quoted cell.
        records.extend(parse_records(lines, delimiter, first_line, ""))
    return records


def _usual_width(records: list[Record]) -> int:
    # Titles are narrow, and in a small file as many as the rows.
    counts = Counter(len(cells) for _, cells in records if not (len(cells) == 1 and _is_title(cells)))
    return max(counts, key=lambda width: (counts[width], width), default=1)


def _evenness(records: list[Record], delimiter: str) -> float:
    """Count the records that split alike. A single column is read as if it had commas."""
    width = _usual_width(records)
    alike = [cells for _, cells in records if len(cells) == width]
    if width == 1 or (delimiter == " " and not holds_numbers(alike[-1])) or 3 * len(alike) < len(records):
        return 0.5 * (delimiter == ",")
    return len(alike)


def _is_title(cells: list[str]) -> bool:
    is_alone = not any(cell.strip() for cell in cells[1:]) and not looks_like_number(cells[0])
    return is_alone or cells[0].startswith(("#", "sep="))


def _find_start(records: list[Record], width: int) -> int:
    """Return the place of the header, or of the first row if there is none."""
    for place, (_, cells) in enumerate(records):
        following = records[place + 1][1] if place + 1 < len(records) else []
        is_names = not any(map(looks_like_number, cells)) and not _is_title(cells)
        is_above_rows = is_names and len(following) == width and any(map(looks_like_number, following))
        if len(cells) == width:
            # A spreadsheet pads a title to the table's width.
            is_above_names = len(following) == width and not any(map(looks_like_number, following))
            is_padded = width > 1 and not any(cell.strip() for cell in cells[1:]) and _is_title(cells)
            if not (is_padded and (is_above_names or (width > 2 and not place))):
                return place
        elif is_above_rows or sum(map(looks_like_number, cells)) > 1:
            return place
    return 0


def _lacks_one_name(rows: list[list[str]]) -> bool:
    """R leaves out the name of its row names, and some programs end only the rows with a delimiter."""
    has_row_names = not any(looks_like_number(cells[0]) for cells in rows)
    return bool(rows) and (has_row_names or not any(cells[-1].strip() for cells in rows))


def _has_header(url: str, line: int, first: list[str], rest: list[list[str]], is_known: Callable[[str], bool]) -> bool:
    words = [cell for cell in first if not looks_like_number(cell)]
    if any(cell and (is_known(cell) or looks_like_id(cell)) for cell in words):
        return True
    columns = list(zip(first[:_PROBED_COLUMNS], *rest, strict=False))
    numeric = [column for column in columns if holds_numbers(column[1:])]
    tops = [column[0] for column in numeric if column[0].lower() not in MISSING]
    n_numbers = sum(map(looks_like_number, tops))
    if tops and not n_numbers:
        return True
    # Pandas numbers unnamed columns from 0, and years make names too.
    counts = len(tops) > 1 and all(map(str.isdecimal, tops))
    counts = counts and list(map(int, tops)) == list(range(int(tops[0]), int(tops[0]) + len(tops)))
    has_fractions = any(re.search("[.,]", cell) for column in numeric for cell in column[1:])
    if counts and not first[0]:
        return True
    if (tops or (numeric and not rest)) and n_numbers == len(tops):
        is_whole = all(map(str.isdecimal, tops)) and len(tops) > 2
        stands_out = is_whole and len(rest) > 4 and all(re.search("[.,]", c) for column in numeric for c in column[1:])
        if not (stands_out or (counts and (tops[0] == "0" or has_fractions or (words and len(tops) > 2)))):
            return False
    shown = ", ".join(first[:6])
    raise InputError(
        f"{url}, line {line} ({shown}{', …' * (len(first) > 6)}) could be a header or a row. "
        "Say header=True (--header) or header=False (--no-header), or skip it with skip_rows= (--skip-rows)."
    )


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
