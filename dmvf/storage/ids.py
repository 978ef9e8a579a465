"""Users' own names for rows and columns: one-dimensional arrays of whole numbers, or of text."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from dmvf.errors import InputError
from dmvf.kernels.blocks import slices
from dmvf.storage import files, metadata
from dmvf.storage.chunks import ArrayWriter, ChunkedArray
from dmvf.storage.scratch import Scratch
from dmvf.storage.spelling import as_ids

_IDS_PER_READ = 1 << 16


class TextArray:
    """Stored text, as UTF-8 bytes and their offsets. A slice gives an object array of `str`."""

    dtype = np.dtype(object)

    def __init__(self, url: str) -> None:
        self._bytes, self._offsets = ChunkedArray.open(f"{url}/bytes"), ChunkedArray.open(f"{url}/offsets")
        self.shape = (len(self._offsets) - 1,)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> np.ndarray:
        import pyarrow

        start, stop, _ = rows.indices(len(self))
        offsets = self._offsets[start : max(start, stop) + 1]
        buffers = map(pyarrow.py_buffer, (offsets - offsets[0], self._bytes[offsets[0] : offsets[-1]]))
        return pyarrow.LargeStringArray.from_buffers(len(offsets) - 1, *buffers).to_numpy(zero_copy_only=False)


# Each has a length, and gives a NumPy array of int64 or of `str` objects for a slice.
Ids = np.ndarray | ChunkedArray | TextArray


def row_ids_of(views: Iterable[Any]) -> Ids | None:
    """Views are about the same samples, so the first that names them speaks for all."""
    return next((view.row_ids for view in views if view.row_ids is not None), None)


def id_blocks(ids: Any) -> Iterator[np.ndarray]:
    """Yield the parts of an array of IDs, or of an iterator over such arrays."""
    parts = ids if isinstance(ids, Iterator) else (ids[rows] for rows in slices(len(ids), _IDS_PER_READ))
    return map(as_ids, parts)


def take_ids(ids: Ids, rows: np.ndarray) -> np.ndarray:
    """Return the IDs of these row numbers, in the same shape, reading only the parts that hold them."""
    if isinstance(ids, np.ndarray):
        return ids[rows]
    wanted, places = np.unique(rows, return_inverse=True)
    found = np.empty(len(wanted), ids.dtype)
    for start in np.unique(wanted // _IDS_PER_READ) * _IDS_PER_READ:
        here = slice(*np.searchsorted(wanted, [start, start + _IDS_PER_READ]))
        found[here] = ids[start : start + _IDS_PER_READ][wanted[here] - start]
    return found[places].reshape(rows.shape)


def write_ids(url: str, blocks: Iterable[np.ndarray]) -> Ids:
    writers: list[ArrayWriter] = []
    n_bytes = 0
    for block in blocks:
        is_text = block.dtype == object
        if not writers and is_text:
            writers = [ArrayWriter(f"{url}/offsets", (), np.int64), ArrayWriter(f"{url}/bytes", (), np.uint8)]
            writers[0].append(np.zeros(1, np.int64))
        writers = writers or [ArrayWriter(url, (), np.int64)]
        if is_text != (len(writers) == 2):
            raise InputError("Some IDs are numbers and others are text. Give them all as text.")
        if is_text:
            encoded = list(map(str.encode, block))
            writers[0].append(n_bytes + np.cumsum(np.fromiter(map(len, encoded), np.int64, len(encoded))))
            writers[1].append(joined := np.frombuffer(b"".join(encoded), np.uint8))
            n_bytes += len(joined)
        else:
            writers[0].append(block)
    for writer in writers or [ArrayWriter(url, (), np.int64)]:
        writer.finish()
    if len(writers) == 2:
        metadata.write(url, {"node_type": "group"}, {"kind": "text"})
    return open_array(url)


def detach_ids(ids: Ids, work_dir: files.Location | None) -> Ids:
    """Return a copy that lasts even if the store that the IDs came from is removed or replaced."""
    if isinstance(ids, np.ndarray) or len(ids) <= _IDS_PER_READ:
        return ids[:]
    scratch = Scratch(work_dir)
    copy = write_ids(folder := scratch.new_folder(), id_blocks(ids))
    scratch.tie(folder, copy)
    return copy


def open_array(url: str) -> ChunkedArray | TextArray:
    """Open numbers or text that a dmvf store is known to hold."""
    return TextArray(url) if metadata.read_part(url)[1]["kind"] == "text" else ChunkedArray.open(url)
