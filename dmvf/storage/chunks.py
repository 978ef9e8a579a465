"""dmvf's own Zarr arrays: whole rows in raw, checksummed chunks.

The chunks are read and written directly. That takes a fraction of the Zarr library's time, and a missing
chunk is an error where the library would return zeros.
"""

import base64
import math
import threading
from collections.abc import Sequence
from typing import Any

import crc32c
import numpy as np
from numpy.typing import DTypeLike

from dmvf.storage import files, metadata
from dmvf.storage.scratch import is_scratch
from dmvf.storage.sliced import SlicedArray

CHUNK_BYTES = 2 << 20
_AHEAD_CHUNKS = 16


class ChunkedArray(SlicedArray):
    """An array in storage that is read and written by slices of rows, like a NumPy array."""

    def __init__(
        self, url: str, shape: tuple[int, ...], dtype: DTypeLike, chunk_rows: int, checksums: np.ndarray | None = None
    ) -> None:
        """`checksums` ties each chunk to its place in this very array. Scratch arrays have none."""
        self._checksums = checksums
        self.url, self.shape, self.dtype, self.chunk_rows = url, shape, np.dtype(dtype), chunk_rows
        self._unfinished = threading.local()
        # Scratch arrays, and the copies that a cluster's tasks get, are read too few times to gain from it.
        self._proven: dict[int, int] | None = None

    @classmethod
    def open(cls, url: str) -> "ChunkedArray":
        node, record = metadata.read_part(url)
        chunk_rows = node["chunk_grid"]["configuration"]["chunk_shape"][0]
        checksums = np.frombuffer(base64.b64decode(record["chunk_checksums"]), "<u4")
        array = cls(url, tuple(node["shape"]), node["data_type"], chunk_rows, checksums)
        array._proven = {}
        return array

    def __reduce__(self) -> tuple[Any, ...]:
        return ChunkedArray, (self.url, self.shape, self.dtype, self.chunk_rows, self._checksums)

    @property
    def chunk_bytes(self) -> int:
        return self.chunk_rows * math.prod(self.shape[1:]) * self.dtype.itemsize

    @property
    def chunk_urls(self) -> list[str]:
        return [self._chunk_url(index) for index in range(-(-len(self) // self.chunk_rows) if self.nbytes else 0)]

    @property
    def digest(self) -> int:
        """A checksum of all the values of a finished array."""
        assert self._checksums is not None
        return crc32c.crc32c(self._checksums.tobytes())

    def __getitem__(self, rows: slice) -> np.ndarray:
        start, stop, _ = rows.indices(len(self))
        out = np.empty((max(stop - start, 0), *self.shape[1:]), self.dtype)
        position = start
        while position < stop and out.size:
            index, offset = divmod(position, self.chunk_rows)
            part = out[position - start :][: self.chunk_rows - offset]
            if len(part) == self.chunk_rows:
                self._read_chunk(index, part)
            else:
                part[:] = self._cut_chunk(index, offset, offset + len(part))
            position += len(part)
        self._read_ahead(start, stop)
        return out

    def __setitem__(self, rows: slice, values: np.ndarray) -> None:
        self.write_chunk(rows, values)

    def write_chunk(self, rows: slice, values: np.ndarray) -> int:
        """Write one whole chunk, or the array's last rows, and return the checksum."""
        index, offset = divmod(rows.start, self.chunk_rows)
        assert offset == 0
        assert len(values) == min(self.chunk_rows, len(self) - rows.start)
        padding = np.zeros((self.chunk_rows - len(values), *self.shape[1:]), self.dtype)
        return files.write_checked(self._chunk_url(index), np.asarray(values, self.dtype), padding)

    def write_metadata(self, checksums: Sequence[int], **record: Any) -> None:
        self._checksums = np.array(checksums, "<u4")
        record["chunk_checksums"] = base64.b64encode(self._checksums.tobytes()).decode()
        node = {
            "node_type": "array",
            "shape": self.shape,
            "data_type": self.dtype.name,
            "chunk_grid": {
                "name": "regular",
                "configuration": {"chunk_shape": [self.chunk_rows, *(max(n, 1) for n in self.shape[1:])]},
            },
            "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
            # What other programs will read in place of a lost chunk.
            "fill_value": "NaN" if self.dtype.kind == "f" else self.dtype.type(0).item(),
            "codecs": [{"name": "bytes", "configuration": {"endian": "little"}}, {"name": "crc32c"}],
        }
        metadata.write(self.url, node, {"kind": "array", **record})

    def copy_to(self, url: str) -> "ChunkedArray":
        """Copy chunk by chunk. A scratch array is about to be dropped, so the copy may share its files."""
        copy = ChunkedArray(url, self.shape, self.dtype, self.chunk_rows)
        sources, targets = self.chunk_urls, copy.chunk_urls
        files.make_folder(url)
        if not self.nbytes:
            checksums = []
        elif self._is_scratch() and files.duplicate(sources, targets):
            checksums = files.stored_checksums(targets)
        else:
            checksums = [files.write_checked(target, self._read_chunk(index)) for index, target in enumerate(targets)]
        copy.write_metadata(checksums)
        return copy

    def _is_scratch(self) -> bool:
        return is_scratch(self.url.rpartition("/")[0])

    def _read_chunk(self, index: int, out: np.ndarray | None = None, content: bytes | None = None) -> np.ndarray:
        expected = None if self._checksums is None else int(self._checksums[index])
        return files.read_checked(self._chunk_url(index), out, expected, self._proven, content)

    def _read_ahead(self, start: int, stop: int) -> None:
        """If this thread reads in order, let the disk fetch its next rows while it computes."""
        if start in (last := getattr(self._unfinished, "row", 0), last - 1):
            end = min(2 * stop - start, len(self), stop + _AHEAD_CHUNKS * self.chunk_rows)
            for index in range(-(-stop // self.chunk_rows), -(-end // self.chunk_rows)):
                files.read_ahead(self._chunk_url(index))
        self._unfinished.row = stop

    def _chunk_url(self, index: int) -> str:
        return f"{self.url}/c.{index}" + ".0" * (self.ndim - 1)

    def _cut_chunk(self, index: int, start: int, stop: int) -> np.ndarray:
        """Return part of a chunk. If this thread goes on from there, the chunk is not read twice."""
        cursor, chunk = getattr(self._unfinished, "chunk", (None, None))
        # Sparse offsets are read with an overlap of one.
        if chunk is None or cursor not in ((index, start), (index, start + 1)):
            chunk = np.empty((self.chunk_rows, *self.shape[1:]), self.dtype)
            self._read_chunk(index, chunk)
        has_more = stop < min(self.chunk_rows, len(self) - index * self.chunk_rows)
        self._unfinished.chunk = ((index, stop), chunk) if has_more else (None, None)
        return chunk[start:stop]


def rows_per_chunk(row_shape: tuple[int, ...], dtype: DTypeLike) -> int:
    """A power of two, so that blocks can line up with the chunks of several arrays at once."""
    row_bytes = max(math.prod(row_shape) * np.dtype(dtype).itemsize, 1)
    return 2 ** max(round(math.log2(CHUNK_BYTES / row_bytes)), 0)


class ArrayWriter:
    """Writes an array of unknown length, holding at most one chunk."""

    def __init__(self, url: str, row_shape: tuple[int, ...], dtype: DTypeLike) -> None:
        files.make_folder(url)
        dtype = np.dtype(dtype).newbyteorder("<")
        self._array = ChunkedArray(url, (0, *row_shape), dtype, rows_per_chunk(row_shape, dtype))
        self._buffer = np.empty((self._array.chunk_rows, *row_shape), dtype)
        self._filled = 0
        self._checksums: list[int] = []

    def append(self, values: np.ndarray) -> None:
        while len(values):
            taken = min(len(self._buffer) - self._filled, len(values))
            self._buffer[self._filled : self._filled + taken] = values[:taken]
            self._filled, values = self._filled + taken, values[taken:]
            if self._filled == len(self._buffer):
                self._write_buffer()

    def finish(self, **record: Any) -> ChunkedArray:
        if len(self._array) == 0:
            self._array.chunk_rows = max(self._filled, 1)  # A small array needs no padding.
        if self._filled:
            self._write_buffer()
        self._array.write_metadata(self._checksums, **record)
        return self._array

    def _write_buffer(self) -> None:
        start = len(self._array)
        self._array.shape = (start + self._filled, *self._array.shape[1:])
        if self._buffer.size:
            self._checksums.append(self._array.write_chunk(slice(start, None), self._buffer[: self._filled]))
        self._filled = 0


def write_array(url: str, array: Any) -> ChunkedArray:
    """Stream any array that can be sliced by rows, unless it has a `copy_to` of its own."""
    if hasattr(array, "copy_to"):
        return array.copy_to(url)
    writer = ArrayWriter(url, array.shape[1:], array.dtype)
    step = 8 * rows_per_chunk(array.shape[1:], array.dtype)
    for start in range(0, array.shape[0], step):
        writer.append(np.asarray(array[start : start + step]))
    return writer.finish()
