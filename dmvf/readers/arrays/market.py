"""Matrix Market files."""

import itertools
import math
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import IO, Any

import numpy as np

from dmvf.errors import InputError, suggest
from dmvf.kernels.blocks import slices
from dmvf.readers.arrays.lines import batches_of_lines, parse_lines
from dmvf.readers.arrays.numpy_files import RawArray, dense_view, first_outside
from dmvf.readers.reading import Reading
from dmvf.readers.sorting import Part
from dmvf.readers.streams import open_text
from dmvf.readers.views import View, require_plausible, sorted_view
from dmvf.readers.workspace import Workspace
from dmvf.storage.matrices import STREAM_BYTES

_SIGNS = {"general": 0, "symmetric": 1, "hermitian": 1, "skew-symmetric": -1}
_SIZE = re.compile(r"\d{1,30}(\.0*)?|\d(\.\d+)?e\+\d\d")
# Records, and a function from a record's place to the number of its line.
_Records = tuple[np.ndarray, Callable[[int], int]]


class _FractionError(Exception):
    """A file of integers holds a fraction."""


def read_matrix_market(work: Workspace, url: str, reading: Reading) -> tuple[list[View], None]:
    """SciPy's reader cannot stream, and allocates whatever the header claims."""
    try:
        return [_read(work, url, reading, np.int64)], None
    except _FractionError:  # Programs keep a count matrix's banner when they scale its values.
        return [_read(work, url, reading, np.float64)], None


def read_shape(url: str, reading: Reading) -> tuple[int, ...]:
    with open_text(url, reading.encoding) as file:
        return tuple(_read_banner(file, url)[3][:2])


def _read(work: Workspace, url: str, reading: Reading, integer: type) -> View:
    flip = reading.samples == "columns"
    with open_text(url, reading.encoding) as file:
        layout, field, sign, sizes, line = _read_banner(file, url)
        shape = sizes[0], sizes[1]
        value = [] if field == "pattern" else [("value", integer if "int" in field else np.float64)]
        if layout == "coordinate":
            require_plausible(url, shape[::-1] if flip else shape, sizes[2])
            records = _read_records(file, url, line, [("i", np.int64), ("j", np.int64), *value], sizes[2])
            return sorted_view(work, url, _coordinates(records, url, shape, sign), shape, flip)
        n_values = shape[0] * (shape[0] + sign) // 2 if sign else math.prod(shape)
        with open(path := work.new_file(), "wb") as raw:
            raw.writelines(values.tobytes() for values, _ in _read_records(file, url, line, value, n_values))
    dtype = np.dtype(value[0][1])
    if not sign or not shape[0]:
        return dense_view(work, url, RawArray(path, 0, shape, dtype, True), flip)
    return _mirrored(work, url, RawArray(path, 0, (n_values,), dtype, False), shape[0], sign, flip)


def _mirrored(work: Workspace, url: str, triangle: RawArray, size: int, sign: int, flip: bool) -> View:
    """The lower triangle by columns is the upper one by rows. That of a skew-symmetric matrix has no diagonal."""
    bands = slices(size, max(STREAM_BYTES // (8 * size), 1))

    def upper_bands() -> Iterator[np.ndarray]:
        start = 0
        for rows in bands:
            is_stored = ~np.tri(rows.stop - rows.start, size, rows.start - (sign > 0), dtype=bool)
            band, stop = np.zeros(is_stored.shape, triangle.dtype), start + int(is_stored.sum())
            band[is_stored], start = triangle[start:stop], stop
            yield band

    upper = work.store(upper_bands(), url)
    lower = View(url, upper).transposed(work).stored(work)
    whole = (lower[rows] + sign * np.triu(upper[rows], rows.start + 1) for rows in bands)
    return View(url, work.store((sign * band if flip else band for band in whole), url))


def _read_banner(file: IO[str], url: str) -> tuple[str, str, int, list[int], int]:
    """Return the layout, the field, the sign of the mirrored entries or 0, the sizes and the number of lines read."""
    words = file.readline(1000).lower().lstrip("% ").split()
    if len(words) not in (4, 5) or words[:2] != ["matrixmarket", "matrix"] or words[2] not in ("coordinate", "array"):
        raise InputError(f"{url} does not start with a Matrix Market banner. Write it with scipy.io.mmwrite.")
    layout, field, symmetry = [*words, "general"][2:5]
    if field == "complex" or (layout, field) == ("array", "pattern"):
        raise InputError(f"{url} holds {field} values. Convert them to real numbers.")
    if symmetry not in _SIGNS:
        raise InputError(f"{url}, line 1: there is no symmetry {symmetry!r}. {suggest(symmetry, _SIGNS)}")
    number, text = next(_numbered(file, 2), (2, ""))
    sizes = [int(float(size)) if _SIZE.fullmatch(size) else -1 for size in text.split()]
    if len(sizes) != 2 + (layout == "coordinate") or min(sizes) < 0 or (_SIGNS[symmetry] and sizes[0] != sizes[1]):
        raise InputError(f"{url}, line {number}: {text.strip()[:80]!r} is not the size of this matrix. Write it again.")
    return layout, field, _SIGNS[symmetry], sizes, number


def _numbered(lines: Iterable[str], first: int) -> Iterator[tuple[int, str]]:
    """Yield the lines that are neither blank nor comments, with their numbers."""
    return ((number, text) for number, text in enumerate(lines, first) if text.strip()[:1] not in "%")


def _line_of(lines: list[str], first: int, record: int) -> int:
    return next(itertools.islice(_numbered(lines, first), record, None))[0]


def _read_records(file: IO[str], url: str, line: int, fields: Any, expected: int) -> Iterator[_Records]:
    yield np.zeros(0, fields), int  # A matrix without entries has a type too.
    found = 0
    for lines in batches_of_lines(file):
        records = _parse(lines, line + 1, fields, url)
        yield records, partial(_line_of, lines, line + 1)
        found, line = found + len(records), line + len(lines)
    if found != expected:
        raise InputError(f"{url} claims {expected:,} entries, but holds {found:,}. Copy or write it again.")


def _parse(lines: list[str], first: int, fields: Any, url: str) -> np.ndarray:
    with suppress(ValueError):
        return _load(lines, fields)
    # R writes 100000 as 1e+05, and Fortran as 1.0D+05.
    return parse_lines(partial(_parse_as_floats, fields=fields), lines, url, first, "is not an entry. Correct it.")


def _load(lines: list[str], fields: Any) -> np.ndarray:
    if not any(_numbered(lines, 0)):  # NumPy would warn.
        return np.zeros(0, fields)
    return np.loadtxt(lines, fields, comments="%", ndmin=1)


def _parse_as_floats(lines: list[str], fields: Any) -> np.ndarray:
    floats = _load([line.lower().replace("d", "e") for line in lines], [(name, np.float64) for name, _ in fields])
    with np.errstate(invalid="ignore"):
        records = floats.astype(fields)
    for name, _ in fields:
        if not np.array_equal(records[name], floats[name], equal_nan=True):
            raise _FractionError if name == "value" else ValueError
    return records


def _coordinates(batches: Iterator[_Records], url: str, shape: tuple[int, int], sign: int) -> Iterator[Part]:
    is_above = is_below = False
    for records, line_of in batches:
        i, j = records["i"] - 1, records["j"] - 1
        values = records["value"] if "value" in (records.dtype.names or ()) else np.ones(len(records), np.int32)
        if (outside := first_outside(i, j, shape)) is not None:
            raise InputError(f"{url}, line {line_of(outside)}: the entry is outside {shape}. Indices count from 1.")
        yield i, j, values
        if sign:
            is_above, is_below = is_above or bool((i < j).any()), is_below or bool((i > j).any())
            if is_above and is_below:  # Mirroring would double them.
                raise InputError(
                    f"{url} is called symmetric, but has entries on both sides of the diagonal. "
                    "List one triangle, or end its first line with 'general'."
                )
            yield j[i != j], i[i != j], sign * values[i != j]
