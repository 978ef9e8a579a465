"""Users' own names for rows and columns: one-dimensional arrays of whole numbers, or of text.

An ID may be a letter or a page long, so text is read in blocks that are measured in bytes.
"""

import itertools
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Any

import numpy as np

from dmvf.errors import InputError
from dmvf.kernels.blocks import slices
from dmvf.storage import files, metadata
from dmvf.storage.chunks import ArrayWriter, ChunkedArray
from dmvf.storage.scratch import Scratch
from dmvf.storage.spelling import as_ids

_IDS_PER_READ, _BYTES_PER_READ = 1 << 16, 4 << 20
# Where lengths are known only after reading, blocks start this small and grow while they stay under the limit.
_FIRST_READ, _GROWTH = 1 << 8, 8
# A `str` object's header, the allocator's rounding, and the array's pointer to it.
_OBJECT_BYTES = 72


class TextArray:
    """Stored text, as UTF-8 bytes and their offsets. A slice gives an object array of `str`."""

    dtype = np.dtype(object)

    def __init__(self, url: str) -> None:
        self._bytes, self._offsets = ChunkedArray.open(f"{url}/bytes"), ChunkedArray.open(f"{url}/offsets")
        self.shape = (len(self._offsets) - 1,)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> np.ndarray:
        start, stop, _ = rows.indices(len(self))
        texts = np.empty(max(stop - start, 0), object)
        for part in _cut(start, stop, self.edges if stop - start > _FIRST_READ else np.zeros(0, int)):
            texts[part.start - start : part.stop - start] = self.arrow(part).to_numpy(zero_copy_only=False)
        return texts

    @property
    def nbytes(self) -> int:
        return self._bytes.nbytes + self._offsets.nbytes

    def arrow(self, rows: slice) -> Any:
        """Return the text as an Arrow array, which takes no Python objects."""
        import pyarrow

        offsets, text = self._read(rows)
        return pyarrow.LargeStringArray.from_buffers(len(offsets) - 1, *map(pyarrow.py_buffer, (offsets, text)))

    def lengths(self, rows: slice) -> np.ndarray:
        return np.diff(self._offsets[rows.start : rows.stop + 1])

    @cached_property
    def edges(self) -> np.ndarray:
        """The first row of each block."""
        windows = slices(len(self), _IDS_PER_READ)
        return np.array([w.start + run.start for w in windows for run in runs_of(self.lengths(w))], np.int64)

    @cached_property
    def loaded_bytes(self) -> int:
        """The memory that `self[:]` takes."""
        total = _OBJECT_BYTES * len(self)
        for offsets, text in map(self._read, id_slices(self)):
            if text.max(initial=0) < 0x80:
                total += len(text)
                continue
            # Python gives every character of a text the width of its widest, which the first bytes in UTF-8 tell.
            highest = np.maximum.reduceat(np.append(text, np.uint8(0)), offsets[:-1])
            total += int(np.diff(offsets) @ 2 ** np.digitize(highest, [0xC4, 0xF0])) + 32 * len(highest)
        return total

    def _read(self, rows: slice) -> tuple[np.ndarray, np.ndarray]:
        offsets = self._offsets[rows.start : rows.stop + 1]
        return offsets - offsets[0], self._bytes[offsets[0] : offsets[-1]]


# Each has a length, and gives a NumPy array of int64 or of `str` objects for a slice.
Ids = np.ndarray | ChunkedArray | TextArray


def row_ids_of(views: Iterable[Any]) -> Ids | None:
    """Views are about the same samples, so the first that names them speaks for all."""
    return next((view.row_ids for view in views if view.row_ids is not None), None)


def runs_of(sizes: np.ndarray, limit: int = _BYTES_PER_READ) -> Iterator[slice]:
    """Split things of these sizes into runs of at most `limit`, or of one thing."""
    ends, start = np.cumsum(sizes), 0
    while start < len(sizes):
        stop = max(int(np.searchsorted(ends, ends[start] - sizes[start] + limit, "right")), start + 1)
        yield slice(start, stop)
        start = stop


def id_slices(ids: Ids) -> list[slice]:
    """Split IDs into runs of rows that take a few megabytes each."""
    return _cut(0, len(ids), _edges(ids))


def id_blocks(ids: Any) -> Iterator[np.ndarray]:
    """Yield the parts, of a few megabytes each, of an array of IDs or of an iterator over such arrays."""
    if isinstance(ids, TextArray):
        yield from (ids[rows] for rows in id_slices(ids))
        return
    for block in map(as_ids, ids) if isinstance(ids, Iterator) else _read_cautiously(ids):
        is_whole = block.dtype != object or not len(block)
        yield from [block] if is_whole else (block[run] for run in runs_of(text_lengths(block)))


def take_ids(ids: Ids, rows: np.ndarray) -> np.ndarray:
    """Return the IDs of these row numbers, in the same shape, reading only the parts that hold them."""
    if isinstance(ids, np.ndarray):
        return ids[rows]
    parts, places = pick_rows(ids, ids.arrow if isinstance(ids, TextArray) else ids.__getitem__, rows)
    return np.concatenate([np.empty(0, ids.dtype), *map(np.asarray, parts)])[places]


def pick_rows(ids: Ids, read: Callable[[slice], Any], rows: np.ndarray) -> tuple[Iterator[Any], np.ndarray]:
    """Return what `read` gives for the distinct `rows` of the IDs, in parts, and each row's place among those."""
    wanted, places = np.unique(rows, return_inverse=True)
    groups = (group for group in np.split(wanted, np.searchsorted(wanted, _edges(ids))) if len(group))
    parts = (read(slice(int(group[0]), int(group[-1]) + 1)).take(group - group[0]) for group in groups)
    return parts, places.reshape(rows.shape)


def text_lengths(texts: Any) -> np.ndarray:
    return np.fromiter(map(len, texts), np.int64, len(texts))


def loaded_bytes(array: Any) -> int:
    """Return the memory that an array of numbers or text takes, or will take once it is read whole."""
    if isinstance(array, TextArray):
        return array.loaded_bytes
    if isinstance(array, np.ndarray) and array.dtype == object:
        return sum(map(sys.getsizeof, array)) + 16 * len(array)
    return 0 if array is None else int(np.prod(array.shape)) * array.dtype.itemsize


def _edges(ids: Ids) -> np.ndarray:
    if isinstance(ids, TextArray):
        return ids.edges
    if ids.dtype == object:
        return np.cumsum([0, *map(len, id_blocks(ids))])[:-1]
    return np.arange(0, len(ids), _IDS_PER_READ)


def _cut(start: int, stop: int, edges: np.ndarray) -> list[slice]:
    inner = edges[(start < edges) & (edges < stop)].tolist()
    return list(itertools.starmap(slice, itertools.pairwise([start, *inner, stop]))) if start < stop else []


def _read_cautiously(ids: Any) -> Iterator[np.ndarray]:
    is_text = getattr(getattr(ids, "dtype", None), "kind", "?") in "OSTU"
    start, step = 0, _FIRST_READ if is_text else _IDS_PER_READ
    while start < len(ids):
        yield (block := as_ids(ids[start : min(start + step, len(ids))]))
        start += step
        if is_text:
            mean = np.mean([len(str(text)) for text in block[:: -(-len(block) // _FIRST_READ)]])
            step = min(int(_BYTES_PER_READ / (mean + 1)) + 1, _GROWTH * step, _IDS_PER_READ)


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
            writers[0].append(n_bytes + np.cumsum(text_lengths(encoded)))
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
    if isinstance(ids, np.ndarray) or (len(ids) <= _IDS_PER_READ and ids.nbytes <= _BYTES_PER_READ):
        return ids[:]
    scratch = Scratch(work_dir)
    copy = write_ids(folder := scratch.new_folder(), id_blocks(ids))
    scratch.tie(folder, copy)
    return copy


def open_array(url: str) -> ChunkedArray | TextArray:
    """Open numbers or text that a dmvf store is known to hold."""
    return TextArray(url) if metadata.read_part(url)[1]["kind"] == "text" else ChunkedArray.open(url)
