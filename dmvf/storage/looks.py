"""What a column's name, or its first cells as text, look like."""

import re
from collections.abc import Iterable, Sequence

from dmvf.storage.spelling import WHOLE_NUMBER

_ID_WORDS = "id|index|key|user|item|sample|customer|product|row|col|column|source|target"
_ID_NAME = re.compile(rf"(?i:{_ID_WORDS}|(?:{_ID_WORDS}|movie|doc|u|i)id|.*[ _.\-]id|id[ _.\-].*)|.*[a-z](Id|ID)")
# What pandas, Dask and R call an index that has no name.
_NO_NAME = re.compile(r"|Unnamed: \d+(\.\d+)?|__index_level_\d+__|__null_dask_index__|\.\.\.1")
_NUMBER = re.compile(r"[+\-−]?[.,]?\d[\d.,' \u00a0\u202f]*(e[+-]?\d+)?|true|false", re.IGNORECASE)
_WHOLE = re.compile(WHOLE_NUMBER)
NAMELESS_INDEX = "__index_level_0__"
IDLE_DECIMALS = r"[.,]0+$"
# More distinct labels are almost always IDs.
MAX_DISTINCT_LABELS = 100_000
MISSING = ("", "na", "nan", "n/a", "#n/a", "null")


def looks_like_number(text: str) -> bool:
    return _NUMBER.fullmatch(text.strip()) is not None


def holds_numbers(cells: Iterable[str]) -> bool:
    """Go by the majority, so that one bad cell is reported as such."""
    verdicts = [looks_like_number(cell) for cell in cells if cell.strip().lower() not in MISSING]
    return 2 * sum(verdicts) >= len(verdicts)


def holds_whole_numbers(cells: Iterable[str]) -> bool:
    return all(_WHOLE.fullmatch(cell) for cell in cells)


def is_nameless(name: str) -> bool:
    return _NO_NAME.fullmatch(name) is not None


def looks_like_id(name: str) -> bool:
    """Tell a column's name such as movieId or user."""
    return _ID_NAME.fullmatch(name) is not None


def digits_of(cell: str) -> str:
    return re.sub(IDLE_DECIMALS, "", cell)


def is_fraction(cell: str) -> bool:
    return re.fullmatch(r"-?\d*[.,]\d*[1-9]\d*(e-\d+)?", cell) is not None


def are_distinct_numbers(cells: Sequence[str]) -> bool:
    return len(set(cells)) == len(cells) and holds_whole_numbers(cells)


def could_be_ids(cells: Sequence[str]) -> bool:
    cells = [cell for cell in cells if cell]
    is_code = holds_whole_numbers(cells) or all(map(str.isdecimal, cells)) or not holds_numbers(cells)
    return bool(cells) and is_code and len(set(cells)) == len(cells)


def could_be_codes(cells: Sequence[str]) -> bool:
    """Tell distinct values such as 250.1, which only another table can show to be IDs."""
    return len(set(cells)) == len(cells) and all(re.fullmatch(r"\d+(\.\d\d?)?", cell) for cell in cells)
