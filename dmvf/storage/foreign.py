"""Arrays that other programs wrote: Zarr of version 2 or 3, and HDF5, with any chunks and codecs."""

import errno
import math
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from dmvf.errors import DamagedStoreError, InputError, MissingPathError
from dmvf.storage import files, metadata
from dmvf.storage.sliced import SlicedArray

# Zarr decodes many chunks at once, so ask it for no more than this, or one chunk.
_REQUEST_BYTES, _REQUEST_CHUNKS = 8 << 20, 256
# No compressor comes near this ratio: such a dataset was declared, but never written.
_MAX_RATIO, _SMALL_BYTES = 10**4, 10**9


def open_zarr(store: Any, name: str, path: str | None = None) -> Any:
    """Go by each node's own metadata. A group's consolidated copy is not updated when an array grows."""
    import zarr

    store = files.zarr_store(store) if isinstance(store, str) else store
    try:
        return zarr.open(store, path=path, mode="r", use_consolidated=False)
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise InputError(f"{name} cannot be opened as Zarr ({error}). Write it again, or upgrade zarr.") from error


def open_hdf5(path: str, name: str) -> Any:
    import h5py

    try:
        return h5py.File(path, "r")
    except OSError as error:
        if error.errno in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):  # NFS and Lustre may have no locks.
            return h5py.File(path, "r", locking=False)
        if error.errno == errno.EAGAIN or "already open" in str(error):
            raise InputError(
                f"{name} is open for writing in another program. Close it there, or wait for that to end. "
                "If that program has crashed, clear its mark with `h5clear -s`."
            ) from error
        raise


def foreign_array(node: Any, name: str, url: str | None = None) -> "ForeignArray":
    """Wrap a Zarr array, which other processes may find at `url`, or an HDF5 dataset."""
    return ForeignArray(node, url) if hasattr(node, "store") else Hdf5Array(node, name)


class ForeignArray(SlicedArray):
    """Reads slices of rows with bounded working memory. Absent chunks hold the fill value, as Zarr allows."""

    def __init__(self, array: Any, url: str | None) -> None:
        self._array, self.url = array, url
        self.shape, self.dtype = array.shape, array.dtype
        self.chunk_rows = array.chunks[0] if array.ndim else 1
        self.chunk_bytes = math.prod(array.chunks) * array.dtype.itemsize
        if _names_pickle({**array.metadata.to_dict(), "attributes": None}):
            raise InputError(f"{url or 'The Zarr array'} holds pickles, which can run code. Store plain numbers.")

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


class Hdf5Array(ForeignArray):
    """A dataset of a file that is open in this process. Text is read as bytes."""

    def __init__(self, dataset: Any, name: str) -> None:
        self._array, self.url, self._name = dataset, None, name
        self.shape, self.dtype = dataset.shape or (), dataset.dtype.newbyteorder("=")
        self.chunk_bytes = math.prod(dataset.chunks or ()) * dataset.dtype.itemsize
        # HDF5 would read what is absent as zeros.
        if dataset.is_virtual:
            self._require_sources()
        elif self.nbytes > max(_MAX_RATIO * (stored := dataset.id.get_storage_size()), _SMALL_BYTES):
            raise InputError(
                f"{name} claims the shape {self.shape}, but holds {stored:,} bytes. "
                "Write it again, as a sparse matrix if it is mostly zeros."
            )

    def __getitem__(self, rows: slice) -> np.ndarray:
        try:
            return self._array[rows].astype(self.dtype, copy=False)
        except Exception as error:  # h5py raises many unrelated types.
            self._require_filters()
            raise InputError(f"{self._name} is truncated or damaged ({error}). Copy or save it again.") from error

    def _require_filters(self) -> None:
        import h5py

        settings = self._array.id.get_create_plist()
        for number, *_ in map(settings.get_filter, range(settings.get_nfilters())):
            if not h5py.h5z.filter_avail(number):
                raise InputError(
                    f"{self._name} is compressed with the HDF5 filter {number}, which is not installed. Install "
                    "hdf5plugin and set HDF5_PLUGIN_PATH to its plugins, or write the file again with gzip."
                )

    def _require_sources(self) -> None:
        folder = os.path.dirname(self._array.file.filename)
        for path in {source.file_name for source in self._array.virtual_sources()}:
            places = path, os.path.join(folder, path), os.path.join(folder, os.path.basename(path))
            if not any(map(os.path.exists, places)):
                raise MissingPathError(f"{self._name} takes its values from {path}, which does not exist. Put it back.")


def _names_pickle(described: Any) -> bool:
    """Codecs nest, as in shards."""
    if isinstance(described, Mapping):
        codec = described.get("id", described.get("name"))
        return codec in ("pickle", "numcodecs.pickle") or _names_pickle(list(described.values()))
    return isinstance(described, list | tuple) and any(map(_names_pickle, described))
