"""Matrix Market files."""

import itertools
import math
import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import IO, Any

import numpy as np

from dmvf.errors import InputError
from dmvf.readers.arrays import RawArray, dense_view, first_outside
from dmvf.readers.options import Reading
from dmvf.readers.sorting import Part
from dmvf.readers.streams import open_text
from dmvf.readers.views import View, require_plausible, sorted_view
from dmvf.readers.workspace import Workspace
from dmvf.storage.matrices import DenseMatrix

_CHARACTERS_PER_READ = 1 << 21
# Records, and a function from a record's place to the number of its line.
_Records = tuple[np.ndarray, Callable[[int], int]]


def read_matrix_market(work: Workspace, url: str, reading: Reading) -> tuple[list[View], None]:
    """SciPy's reader cannot stream, and allocates whatever the header claims."""
    flip = reading.samples == "columns"
    with open_text(url, reading.encoding) as file:
        layout, field, symmetry, sizes, line = _read_banner(file, url)
        shape, sign = (sizes[0], sizes[1]), {"general": 0, "skew-symmetric": -1}.get(symmetry, 1)
        value = [] if field == "pattern" else [("value", np.float64 if field in ("real", "double") else np.int64)]
        if layout == "coordinate":
            require_plausible(url, shape[::-1] if flip else shape, sizes[2])
            records = _read_records(file, url, line, [("i", np.int64), ("j", np.int64), *value], sizes[2])
            return [sorted_view(work, url, _coordinates(records, url, shape, sign), shape, flip)], None
        n_values = shape[0] * (shape[0] + sign) // 2 if sign else math.prod(shape)
        with open(path := work.new_file(), "wb") as raw:
            raw.writelines(values.tobytes() for values, _ in _read_records(file, url, line, value, n_values))
    if not sign:
        return [dense_view(work, url, RawArray(path, 0, shape, np.dtype(value[0][1]), True), flip)], None
    upper = np.zeros(shape, value[0][1])  # The lower triangle by columns is the upper one by rows.
    upper[~np.tri(shape[0], k=-(sign > 0), dtype=bool)] = np.fromfile(path, upper.dtype)
    whole = upper.T + sign * np.triu(upper, 1)
    return [View(url, DenseMatrix(url, whole.T if flip else whole))], None


def _read_banner(file: IO[str], url: str) -> tuple[str, str, str, list[int], int]:
    """Return the layout, the field, the symmetry, the sizes and the number of lines read."""
    words = file.readline().lower().split()
    if len(words) != 5 or words[:2] != ["%%matrixmarket", "matrix"] or words[2] not in ("coordinate", "array"):
        raise InputError(f"{url} does not start with a Matrix Market banner. Write it with scipy.io.mmwrite.")
    if words[3] == "complex" or words[2:4] == ["array", "pattern"]:
        raise InputError(f"{url} holds {words[3]} values. Convert them to real numbers.")
    number, text = next(_numbered(file, 2), (2, ""))
    sizes = [int(size) if size.isdecimal() else -1 for size in text.split()]
    if (
        len(sizes) != 2 + (words[2] == "coordinate")
        or min(sizes) < 0
        or (words[4] != "general" and sizes[0] != sizes[1])
    ):
        raise InputError(f"{url}, line {number}: {text.strip()!r} is not the size of this matrix. Write it again.")
    return words[2], words[3], words[4], sizes, number


def _numbered(lines: Iterable[str], first: int) -> Iterator[tuple[int, str]]:
    """Yield the lines that are neither blank nor comments, with their numbers."""
    return ((number, text) for number, text in enumerate(lines, first) if text.strip()[:1] not in "%")


def _line_of(lines: list[str], first: int, record: int) -> int:
    return next(itertools.islice(_numbered(lines, first), record, None))[0]


def _read_records(file: IO[str], url: str, line: int, fields: Any, expected: int) -> Iterator[_Records]:
    yield np.zeros(0, fields), int  # A matrix without entries has a type too.
    found = 0
    while text := file.read(_CHARACTERS_PER_READ) + file.readline():
        lines = text.removesuffix("\n").split("\n")
        records = _parse(lines, line + 1, fields, url)
        yield records, partial(_line_of, lines, line + 1)
        found, line = found + len(records), line + len(lines)
    if found != expected:
        raise InputError(f"{url} claims {expected:,} entries, but holds {found:,}. Copy or write it again.")


def _parse(lines: list[str], first: int, fields: Any, url: str) -> np.ndarray:
    try:
        with warnings.catch_warnings(action="ignore"):  # The lines may all be comments.
            return np.loadtxt(lines, fields, comments="%", ndmin=1)
    except ValueError:
        if len(lines) == 1:
            raise InputError(f"{url}, line {first}: {lines[0].strip()!r} is not an entry. Correct it.") from None
    half = len(lines) // 2  # NumPy does not count lines as the file does, so narrow the fault down.
    return np.concatenate([_parse(lines[:half], first, fields, url), _parse(lines[half:], first + half, fields, url)])


def _coordinates(batches: Iterator[_Records], url: str, shape: tuple[int, int], sign: int) -> Iterator[Part]:
    for records, line_of in batches:
        i, j = records["i"] - 1, records["j"] - 1
        values = records["value"] if "value" in (records.dtype.names or ()) else np.ones(len(records), np.int32)
        if (outside := first_outside(i, j, shape)) is not None:
            raise InputError(f"{url}, line {line_of(outside)}: the entry is outside {shape}. Indices count from 1.")
        yield i, j, values
        if sign:
            yield j[i != j], i[i != j], sign * values[i != j]
