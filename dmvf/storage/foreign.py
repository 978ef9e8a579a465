"""Zarr arrays that other programs wrote: version 2 or 3, any chunks and codecs."""

import math
from typing import Any

import numpy as np

from dmvf.errors import DamagedStoreError, InputError, MissingPathError
from dmvf.storage import metadata

# Zarr decodes many chunks at once, so ask it for no more than this, or one chunk.
_REQUEST_BYTES, _REQUEST_CHUNKS = 8 << 20, 256
_PICKLING_CODECS = {"pickle", "numcodecs.pickle"}


class ForeignArray:
    """Reads slices of rows with bounded working memory. Absent chunks hold the fill value, as Zarr allows."""

    def __init__(self, array: Any, url: str | None) -> None:
        self._array, self.url = array, url
        self.shape, self.dtype, self.chunk_rows = (
            array.shape,
            array.dtype,
            array.chunks[0] if array.ndim else 1,
        )
        self.chunk_bytes = math.prod(array.chunks) * array.dtype.itemsize
        described = array.metadata.to_dict()
        codecs = [
            described.get("compressor"),
            *(described.get("filters") or ()),
            *described.get("codecs", ()),
        ]
        if any(codec and codec.get("id", codec.get("name")) in _PICKLING_CODECS for codec in codecs):
            raise InputError(f"{url or 'The Zarr array'} holds pickles, which can run code. Store plain numbers.")

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def working_bytes(self) -> int:
        """Memory that a read needs beside its result."""
        return 4 * min(max(self.chunk_bytes, _REQUEST_BYTES), self.nbytes)

    def __getitem__(self, rows: slice) -> np.ndarray:
        start, stop, _ = rows.indices(len(self))
        out = np.empty((max(stop - start, 0), *self.shape[1:]), self.dtype)
        n_chunks = min(max(_REQUEST_BYTES // self.chunk_bytes, 1), _REQUEST_CHUNKS)
        columns: list[tuple[slice, ...]] = [()]
        if len(self.shape) == 2:
            width = n_chunks * self._array.chunks[1]
            columns = [(slice(left, left + width),) for left in range(0, self.shape[1], width)]
            n_chunks = max(width // max(self.shape[1], self._array.chunks[1]), 1)
        height = n_chunks * self.chunk_rows
        for top in range(start - start % self.chunk_rows, stop, height):
            first, last = max(top, start), min(top + height, stop)
            for band in columns:
                out[(slice(first - start, last - start), *band)] = self._decode(first, last, band)
        if self.url and not metadata.is_store(self.url):  # Zarr would have read it all as the fill value.
            raise MissingPathError(f"{self.url} has gone since it was opened. Put it back, and run again.")
        return out

    def _decode(self, first: int, last: int, band: tuple[slice, ...]) -> np.ndarray:
        try:
            return self._array[(slice(first, last), *band)]
        except (OSError, MemoryError):
            raise
        except Exception as error:  # Each codec raises a type of its own.
            raise DamagedStoreError(
                f"Rows {first} to {last - 1} of {self.url or 'a Zarr array'} cannot be decoded ({error}). "
                "Restore the store, or write it again."
            ) from error
