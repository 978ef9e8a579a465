"""NumPy's .npy and .npz, and SciPy's sparse .npz."""

import math
import os
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import IO, Any

import numpy as np

from dmvf.errors import InputError
from dmvf.kernels.blocks import slices
from dmvf.readers.arrays.selecting import read_arrays
from dmvf.readers.reading import Reading
from dmvf.readers.streams import copy_to_file, plain_file
from dmvf.readers.views import View, require_plausible, sorted_view
from dmvf.readers.workspace import Workspace
from dmvf.storage.matrices import DenseMatrix, SparseMatrix
from dmvf.storage.sliced import SlicedArray

_ENTRIES_PER_READ = 1 << 19


class RawArray(SlicedArray):
    """Values in a file, read by slices of rows. Unlike a mapped file's, they do not count as resident memory."""

    def __init__(self, path: str, offset: int, shape: tuple[int, ...], dtype: np.dtype, by_columns: bool) -> None:
        self._path, self._offset, self._stored = path, offset, dtype
        self.by_columns = by_columns and len(shape) == 2
        self.shape, self.dtype = shape[::-1] if by_columns else shape, dtype.newbyteorder("=")

    def __getitem__(self, rows: slice) -> np.ndarray:
        start, stop, _ = rows.indices(len(self))
        width = math.prod(self.shape[1:])
        offset = self._offset + start * width * self.dtype.itemsize
        values = np.fromfile(self._path, self._stored, (stop - start) * width, offset=offset)
        return values.astype(self.dtype, copy=False).reshape(stop - start, *self.shape[1:])


class _Member(SlicedArray):
    """An array in an .npz file, which is unpacked only if it is read."""

    def __init__(self, work: Workspace, archive: zipfile.ZipFile, member: str, url: str) -> None:
        self._work, self._archive, self._member, self._name = work, archive, member, f"{member} in {url}"
        with archive.open(member) as file:
            self.shape, _, self.dtype = _read_header(file, self._name)

    @cached_property
    def array(self) -> RawArray:
        with self._archive.open(self._member) as file:
            return _open_npy(copy_to_file(self._work, file), self._name)

    def __getitem__(self, rows: slice) -> np.ndarray:
        return self.array[:].T[rows] if self.array.by_columns else self.array[rows]


def read_npy(work: Workspace, url: str, reading: Reading) -> tuple[list[View], None]:
    array = _open_npy(plain_file(work, url), url)
    return [dense_view(work, url, array, reading.samples == "columns")], None


def read_npz(work: Workspace, url: str, reading: Reading) -> tuple[list[View], np.ndarray | None]:
    archive = work.cleanup.enter_context(zipfile.ZipFile(plain_file(work, url)))
    members = {name.removesuffix(".npy"): _Member(work, archive, name, url) for name in archive.namelist()}
    if {"format", "shape", "data"} <= members.keys():
        return [_scipy_view(work, url, members, reading.samples == "columns")], None
    pickled = [name for name, member in members.items() if member.dtype.hasobject]
    plain = {name: member for name, member in members.items() if name not in pickled}
    for name in pickled:
        # A vector of objects beside a matrix is taken for names. Anything else could be a view.
        could_be_view = len(members[name].shape) != 1 or all(len(other.shape) != 2 for other in plain.values())
        if name in (*reading.views, reading.labels) or (could_be_view and not reading.views):
            raise InputError(
                f"{name} in {url} holds pickles, which can run code. Save plain numbers or text, "
                "or name other views= (--variables) and labels= (--label-name)."
            )

    def open_view(name: str, flip: bool) -> View:
        view = dense_view(work, f"{name} in {url}", plain[name].array, flip)
        ids = next((other for other in pickled if members[other].shape == view.values.shape[:1]), None)
        doubt = f"{ids} in {url} may name the rows, but holds pickles, which can run code. Save it with astype(str)"
        return view if ids is None else replace(view, order_doubt=doubt)

    return read_arrays(work, url, plain, open_view, reading)


def compressed_view(work: Workspace, name: str, shape: Any, parts: list[Any], by_columns: bool, flip: bool) -> View:
    """Wrap the data, indices and offsets of a CSR or CSC matrix."""
    shape = tuple(int(size) for size in shape)
    matrix = SparseMatrix(name, shape[::-1] if by_columns else shape, *parts)
    require_plausible(name, shape[::-1] if flip else shape, len(parts[0]))
    return View(name, matrix).transposed(work) if by_columns != flip else View(name, matrix)


def _read_header(file: IO[bytes], name: str) -> tuple[tuple[int, ...], bool, np.dtype]:
    """Return the shape, whether the values lie by columns, and their type."""
    try:
        is_first_version = np.lib.format.read_magic(file) == (1, 0)
        return (np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0)(file)
    except ValueError as error:
        raise InputError(f"{name} is not a NumPy array ({error}). Write it with numpy.save.") from error


def _open_npy(path: str, name: str) -> RawArray:
    with open(path, "rb") as file:
        shape, by_columns, dtype = _read_header(file, name)
        array, size = RawArray(path, file.tell(), shape, dtype, by_columns), os.path.getsize(path) - file.tell()
    if dtype.hasobject:
        raise InputError(f"{name} holds pickles, which can run code. Save plain numbers.")
    if min(shape, default=0) < 0 or array.nbytes != size:
        raise InputError(
            f"{name} claims the shape {shape}, but holds {size:,} bytes of {dtype}. Copy or save it again."
        )
    return array


def dense_view(work: Workspace, name: str, array: Any, flip: bool) -> View:
    view = View(name, DenseMatrix(name, array))
    return view.transposed(work) if array.by_columns != flip else view


def _scipy_view(work: Workspace, url: str, arrays: dict[str, _Member], flip: bool) -> View:
    layout, shape = arrays["format"][:].astype(str)[0], tuple(arrays["shape"][:].tolist())
    needed = ["data", "row", "col"] if layout == "coo" else ["data", "indices", "indptr"]
    if layout not in ("csr", "csc", "coo") or len(shape) != 2 or not arrays.keys() >= set(needed):
        raise InputError(f"{url} holds a {layout} array of shape {shape}. Save a matrix, after tocsr().")
    data, rows, columns = parts = [arrays[name].array for name in needed]
    if layout != "coo":
        return compressed_view(work, url, shape, parts, layout == "csc", flip)
    require_plausible(url, shape[::-1] if flip else shape, len(data))
    are_numbers = data.dtype.kind in "biuf" and {rows.dtype.kind, columns.dtype.kind} <= {*"iu"}
    if not (are_numbers and data.shape == rows.shape == columns.shape):
        raise InputError(f"{url} does not hold a row, a column and a real number for each entry. Save it again.")

    def entries() -> Iterator[tuple[np.ndarray, ...]]:
        for part in slices(len(data), _ENTRIES_PER_READ) or [slice(0, 0)]:
            i, j = rows[part], columns[part]
            if (outside := first_outside(i, j, shape)) is not None:
                raise InputError(f"Entry {part.start + outside} of {url} is outside its shape {shape}. Save it again.")
            yield i, j, data[part]

    return sorted_view(work, url, entries(), shape, flip)


def first_outside(i: np.ndarray, j: np.ndarray, shape: tuple[int, ...]) -> int | None:
    outside = (i < 0) | (i >= shape[0]) | (j < 0) | (j >= shape[1])
    return int(outside.argmax()) if outside.any() else None
