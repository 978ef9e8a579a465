"""Put a sparse matrix's entries in row order, with little memory.

The entries are dealt into bands of rows in a file, and SciPy sorts each band. One that is too large is dealt again.
"""

import io
import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from functools import partial

import numpy as np
import scipy.sparse

from dmvf.engine.threads import run_here
from dmvf.errors import InputError
from dmvf.readers.workspace import Workspace
from dmvf.storage import files
from dmvf.storage.ids import runs_of
from dmvf.storage.matrices import MAX_COLUMNS

# Rows, columns and values, known to lie inside the matrix.
Part = Sequence[np.ndarray]
# A block's entries and rows together.
_BLOCK_SIZE = 1 << 21
# A band's number fits in a byte, which NumPy sorts in one pass.
_BAND_BITS = 8


def sorted_blocks(work: Workspace, parts: Iterable[Part], shape: tuple[int, int]) -> Iterator[scipy.sparse.csr_array]:
    """Yield the matrix as blocks of rows. Repeated pairs add up."""
    require_sortable(shape)
    bands = _bands(work, itertools.starmap(_as_records, parts), range(shape[0]))
    jobs = (partial(_as_block, records, rows, shape[1]) for records, rows in bands)
    while some := list(itertools.islice(jobs, work.n_threads)):
        yield from run_here(some, work.n_threads)


def require_sortable(shape: tuple[int, int]) -> None:
    if max(shape) > MAX_COLUMNS:
        raise InputError(f"A matrix of shape {shape} cannot be sorted; the limit is {MAX_COLUMNS:,} a side. Split it.")


def summable(dtype: np.dtype) -> np.dtype:
    return np.promote_types(dtype, np.float32 if dtype.kind == "f" else np.int32)


def _as_records(i: np.ndarray, j: np.ndarray, values: np.ndarray) -> np.ndarray:
    records = np.empty(len(i), [("i", np.int32), ("j", np.int32), ("value", summable(values.dtype))])
    records["i"], records["j"], records["value"] = i, j, values
    return records


def _as_block(records: np.ndarray, rows: range, width: int) -> scipy.sparse.csr_array:
    places = records["i"] - rows.start, records["j"]
    return scipy.sparse.coo_array((records["value"], places), shape=(len(rows), width)).tocsr()


def _bands(work: Workspace, batches: Iterable[np.ndarray], rows: range) -> Iterator[tuple[np.ndarray, range]]:
    """Yield the records of one run of rows after another. Only a single row may be larger than a block."""
    shift = max((len(rows) - 1).bit_length() - _BAND_BITS, 0)
    with open(path := work.new_file(), "w+b") as file:
        dealt = _Dealt(file, batches, rows.start, shift)
        for run in runs_of(dealt.sizes + (1 << shift), _BLOCK_SIZE):
            first, last = run.start, run.stop
            here = rows[first << shift : last << shift]
            if len(here) > 1 and dealt.sizes[first] + len(here) > _BLOCK_SIZE:
                yield from _bands(work, dealt.read_in_batches(first, last), here)
            elif here or not first:
                yield dealt.read(first, last), here
    os.remove(path)


class _Dealt:
    """Batches of records in a file, each in the order of its bands. A band has 2 ** `shift` rows, from `top`."""

    def __init__(self, file: io.BufferedRandom, batches: Iterable[np.ndarray], top: int, shift: int) -> None:
        self._file, self._dtype = file, _as_records(*np.zeros((3, 0), np.int32)).dtype
        counts = [np.zeros(1 << _BAND_BITS, np.int64)]
        for records in batches:
            bands = ((records["i"] - top) >> shift).astype(np.uint8)
            with files.writing(file.name):
                file.write(records.take(np.argsort(bands, kind="stable")).data)
                file.flush()
            counts.append(np.bincount(bands, minlength=1 << _BAND_BITS))
            self._dtype = records.dtype
        self._counts = np.array(counts)
        self._starts = np.cumsum(self._counts).reshape(self._counts.shape) - self._counts
        self.sizes = self._counts.sum(axis=0)

    def read(self, first: int, last: int, batches: slice = slice(None)) -> np.ndarray:
        counts = self._counts[batches, first:last].sum(axis=1)
        records, filled = np.empty(counts.sum(), self._dtype), 0
        for start, count in zip(self._starts[batches, first].tolist(), counts.tolist(), strict=True):
            self._file.seek(start * records.itemsize)
            self._file.readinto(records[filled : filled + count].data)
            filled += count
        return records

    def read_in_batches(self, first: int, last: int) -> Iterator[np.ndarray]:
        for batches in runs_of(self._counts[:, first:last].sum(axis=1), _BLOCK_SIZE):
            yield self.read(first, last, batches)
