"""Survey a MATLAB file of version 5 to 7 by its tags, before SciPy decodes it. A tag has a type and a size."""

import os
import struct
import zlib
from typing import IO

_HEADER_BYTES, _TAG_BYTES = 128, 8
_MATRIX, _COMPRESSED = 14, 15
_VALUE_TYPES = {1, 2, 3, 4, 5, 6, 7, 9, 12, 13, 16, 17, 18}
# The elements that a matrix of each class has: flags, dimensions and name, then text, a sparse one's three, or numbers.
_N_ELEMENTS = {4: 4, 5: 6, **dict.fromkeys(range(6, 16), 4)}
_IS_COMPLEX = 1 << 11


def measure_variables(path: str) -> tuple[int, int]:
    """Return where the variables end, and their size once they are decompressed."""
    end, decoded, length = _HEADER_BYTES, 0, os.path.getsize(path)
    with open(path, "rb") as file:
        tags = struct.Struct("<II" if file.read(_HEADER_BYTES).endswith(b"IM") else ">II")
        while end + _TAG_BYTES <= length:
            file.seek(end)
            kind, size = tags.unpack(file.read(_TAG_BYTES))
            if kind not in (_MATRIX, _COMPRESSED):
                return end, decoded
            if (end := end + _TAG_BYTES + size) > length:
                break
            if kind == _COMPRESSED:
                _, size = tags.unpack(zlib.decompressobj().decompress(file.read(1024), _TAG_BYTES))
            else:
                _check_matrix(file, tags, end)
            decoded += size
    if end != length:
        raise EOFError("it ends inside a variable")
    return end, decoded


def _check_matrix(file: IO[bytes], tags: struct.Struct, end: int) -> None:
    """Without compression there is no checksum, and SciPy crashes the process on a wrong type or a missing element."""
    if (place := file.tell()) == end:
        return
    file.seek(place + _TAG_BYTES)
    flags, _ = tags.unpack(file.read(_TAG_BYTES))
    expected, n_found = _N_ELEMENTS.get(flags & 0xFF), 0
    while place < end:
        file.seek(place)
        kind, size = tags.unpack(file.read(_TAG_BYTES))
        if kind >> 16:  # A small element lies within its tag.
            kind, size = kind & 0xFFFF, 0
        if kind == _MATRIX and expected is None:
            _check_matrix(file, tags, place + _TAG_BYTES + size)
        elif kind not in _VALUE_TYPES or (n_found == 1 and expected and size < _TAG_BYTES):
            raise EOFError(f"the element at byte {place:,} is of no known form")
        place, n_found = place + _TAG_BYTES + size + -size % _TAG_BYTES, n_found + 1
    if place >= end + _TAG_BYTES or (expected and n_found != expected + bool(flags & _IS_COMPLEX)):
        raise EOFError(f"the matrix that ends at byte {end:,} is not whole")
