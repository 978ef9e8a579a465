"""Tell a header from a first row."""

import re
from collections.abc import Sequence, Set

import numpy as np

from dmvf.errors import InputError
from dmvf.readers.tables.cell_values import DATE
from dmvf.storage.looks import (
    MISSING,
    holds_numbers,
    holds_whole_numbers,
    is_nameless,
    looks_like_id,
    looks_like_number,
)

PROBED_COLUMNS = 200
Column = Sequence[str]  # the first line's cell, and then those below it


def has_header(where: str, first: list[str], rest: list[list[str]], known: Set[str], holds_labels: bool) -> bool:
    """`known` are the names that the user or a model gave to columns."""
    columns = [[cell.strip() for cell in cells] for cells in zip(first[:PROBED_COLUMNS], *rest, strict=False)]
    words = [cell for cell in first if cell and not looks_like_number(cell)]
    if not known.isdisjoint(words) or any(map(_is_under_an_ids_name, columns)):
        return True
    values = [column for column in columns if holds_numbers(c for c in column[1:] if not _is_date(c))]
    texts = [column for column in columns if column not in values]
    values = [column for column in values if column[0].lower() not in MISSING]
    is_value = [looks_like_number(top) or (_is_date(top) and any(map(_is_date, below))) for top, *below in values]
    if values and not any(is_value):
        return True
    if values and all(is_value):
        # Pandas and R leave the corner above an index empty.
        index = columns[0][1:] if not first[0] and all(columns[0][1:]) else []
        is_index = bool(index) and (not holds_numbers(index) or _counts(index))
        if is_index or (len(values) > 1 and all(column[0] in known for column in values)):
            return True
        if not (index and (holds_whole_numbers(index) or all(map(str.isdecimal, index)))) and not _could_be_names(
            values, texts
        ):
            return False
    elif not values:
        if any(column[0] in column[1:] for column in texts) and (len(texts) == 1 or first not in rest):
            return False
        # If this took a label for a name, its sample would be reported as having none.
        if holds_labels and any(len(set(column)) < len(column) for column in texts):
            return True
    raise InputError(
        f"{where} ({', '.join(first[:6])}{', …' * (len(first) > 6)}) could be a header or a row. "
        "Say header=True (--header) or header=False (--no-header), or skip it with skip_rows= (--skip-rows)."
    )


def _is_date(cell: str) -> bool:
    return DATE.fullmatch(cell) is not None


def _is_under_an_ids_name(column: Column) -> bool:
    """`id_001` may be a name too, but not above `id_002`."""
    is_name = bool(column[0]) and (looks_like_id(column[0]) or is_nameless(column[0]))
    return is_name and not (re.search(r"\d", column[0]) and any(map(looks_like_id, column[1:])))


def _counts(cells: Column) -> bool:
    return any(list(cells) == [str(start + n) for n in range(len(cells))] for start in (0, 1))


def _could_be_names(values: Sequence[Column], texts: Sequence[Column]) -> bool:
    """Numbers are names too: of users, genes, years or wavelengths. Look for a first line unlike the others."""
    tops, n_below = [column[0] for column in values], len(values[0]) - 1
    table = np.array([[_as_float(cell) for cell in column] for column in values]).T
    if len(set(tops)) < len(tops) or np.isnan(table[0]).any():
        return False
    is_whole, is_sorted = all(map(str.isdecimal, tops)), [_is_sorted(row) for row in table]
    if any(cell.lower() in ("true", "false") for column in values for cell in column[1:2]):
        return True
    if texts and n_below:
        # Beside text, the line is a row only if that text is of its column's kind, or the numbers are unlike names.
        if any(map(_has_digits_below_only, texts)):
            return True
        if not any(map(_is_coded_alike, texts)) and (is_whole or (is_sorted[0] and len(tops) > 2)):
            return True
    # Pandas numbers unnamed columns from 0, and years make names too.
    counts = is_whole and len(tops) > 1 and (np.diff(table[0]) == 1).all()
    if counts and (tops[0] == "0" or any(re.search("[.,]", cell) for column in values for cell in column[1:])):
        return True
    are_years = len(tops) > 1 and is_sorted[0] and all(re.fullmatch(r"(19|20)\d\d", top) for top in tops)
    is_even = [len(set(np.diff(row).round(9))) == 1 for row in table]
    if n_below and (are_years or (is_even[0] and len(tops) > (2 if texts else 3))) and not all(is_even[:3]):
        return True
    if n_below < 3:
        return False
    if is_whole and any(_is_all_fractions(column[1:]) for column in values):
        return True
    top, below = table[0], table[1:]
    least, most = np.fmin.reduce(below), np.fmax.reduce(below)
    is_far = ~(np.maximum(top - most, least - top) <= (most - least) * (1 if len(top) > 2 else 3))
    is_alone_sorted = is_sorted[0] and len(top) > 4 and 10 * sum(is_sorted[1:]) <= n_below
    is_alone_distinct = len(top) > 3 and n_below > 4 and all(len(set(row)) < len(row) for row in below.tolist())
    return 2 * is_far.sum() > len(top) or is_alone_sorted or is_alone_distinct


def _is_sorted(row: np.ndarray) -> bool:
    return bool((np.diff(row) > 0).all() or (np.diff(row) < 0).all())


def _has_digits_below_only(column: Column) -> bool:
    """Tell `title` above `s1` and `s2`."""
    return not re.search(r"\d", column[0]) and all(re.search(r"\d", cell) for cell in column[1:])


def _is_coded_alike(column: Column) -> bool:
    """Tell `s1` above `s2`, `a` above `b`, and a value that comes again."""
    top, *below = (re.sub(r"\d+", "0", cell) for cell in column)
    return top in below or all(len(cell) == 1 for cell in column)


def _is_all_fractions(cells: Column) -> bool:
    return all(re.search("[.,]", cell) for cell in cells if cell.lower() not in MISSING)


def _as_float(cell: str) -> float:
    """Near enough to compare cells, whichever way they are written."""
    try:
        return float(cell.replace(",", ".").replace("−", "-"))
    except ValueError:
        return np.nan
