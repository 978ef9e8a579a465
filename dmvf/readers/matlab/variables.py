"""Decode the variables of a MATLAB file, with the same result for every version of the format.

Numbers become a `Matrix` that is their transpose, since MATLAB stores by columns. Those of version 7.3 stay in the
file. Text becomes a 1-D array with one string a row, and a cell with one row or column a list. Anything else
(structs, objects, complex numbers, more dimensions) is None.
"""

import io
import math
import os
from typing import Any

import numpy as np
from scipy import sparse

from dmvf.errors import InputError
from dmvf.readers.matlab.tags import measure_variables
from dmvf.readers.views import require_plausible
from dmvf.readers.workspace import Workspace
from dmvf.storage.foreign import Hdf5Array, open_hdf5
from dmvf.storage.matrices import DenseMatrix, Matrix, SparseMatrix

_NUMBER_CLASSES = ("double", "single", "logical", "int", "uint")
# What SciPy holds for each element beside its stored bytes.
_EXTRA_BYTES = {"cell": 1000, "struct": 1000, "char": 8}


def read_variables(work: Workspace, path: str, url: str) -> tuple[dict[str, Any], int]:
    """Return the variables by name, and the number of bytes after them that are no variable."""
    if (version := _format_version(path, url)) == 2:
        file = work.cleanup.enter_context(open_hdf5(path, url))
        return {name: _from_hdf5(file[name], f"{name} in {url}") for name in file if not name.startswith("#")}, 0
    from scipy.io import loadmat, whosmat

    size = os.path.getsize(path)
    end, decoded = measure_variables(path) if version == 1 else (size, size)
    with _FileStart(path, end) as start:
        extra = sum(_EXTRA_BYTES.get(kind, 0) * math.prod(shape) for _, shape, kind in whosmat(start))
        work.require(2 * decoded + extra, f"{url}, which has to be read whole", "Save it with -v7.3, which is streamed")
        variables = loadmat(start, spmatrix=False)
    found = {name: _from_classic(x, f"{name} in {url}") for name, x in variables.items() if not name.startswith("__")}
    return found, size - end


def _format_version(path: str, url: str) -> int:
    """Return 0 for MATLAB's -v4, 1 for -v6 and -v7, and 2 for -v7.3."""
    from scipy.io.matlab import MatReadError, matfile_version

    with open(path, "rb") as file:
        try:
            return matfile_version(file)[0]
        except (MatReadError, ValueError, IndexError) as error:
            raise InputError(
                f"{url} is not a MATLAB .mat file, or is truncated within its header. "
                "In MATLAB or Octave, write one with save -v7."
            ) from error


class _FileStart(io.FileIO):
    """A file that seems to end early: SciPy fails on the stale bytes that some have after their variables."""

    def __init__(self, path: str, end: int) -> None:
        super().__init__(path)
        self._end = end

    def read(self, size: int | None = -1) -> bytes:
        left = max(self._end - self.tell(), 0)
        return super().read(left if size is None or size < 0 else min(size, left))


def _from_classic(value: Any, name: str) -> Any:
    if sparse.issparse(value):
        if value.dtype.kind not in "biuf":
            return None
        require_plausible(name, value.shape[::-1], value.nnz)
        value = sparse.csc_array(value)
        return SparseMatrix(name, value.shape[::-1], _native(value.data), value.indices, value.indptr)
    if not isinstance(value, np.ndarray) or value.size == 0:
        return None
    if value.dtype.kind == "O" and value.size in value.shape:
        return [_from_classic(entry, name) for entry in value.flat]
    if value.dtype.kind == "U":
        return np.char.rstrip(value.ravel())  # MATLAB pads rows to one length
    return DenseMatrix(name, _native(value).T) if value.dtype.kind in "biuf" and value.ndim == 2 else None


def _native(values: np.ndarray) -> np.ndarray:
    return values.astype(values.dtype.newbyteorder("="), copy=False)


def _from_hdf5(node: Any, name: str) -> Any:
    if "MATLAB_sparse" in node.attrs:
        return _sparse_from_hdf5(node, name)
    if node.attrs.get("MATLAB_empty"):
        return None
    matlab_class = np.asarray(node.attrs.get("MATLAB_class", ""), dtype=str).item()
    if not matlab_class.startswith(("cell", "char", *_NUMBER_CLASSES)):
        return None
    array = Hdf5Array(node, name)
    if matlab_class == "cell":
        return [_from_hdf5(node.file[entry], name) for entry in array[:].flat] if node.size in node.shape else None
    if matlab_class == "char":
        return np.array([row.astype("<u2").tobytes().decode("utf-16-le").rstrip() for row in array[:].T])
    return DenseMatrix(name, array) if node.dtype.kind in "biuf" and node.ndim == 2 else None


def _sparse_from_hdf5(group: Any, name: str) -> Matrix | None:
    offsets = Hdf5Array(group["jc"], name)
    shape = len(offsets) - 1, int(group.attrs["MATLAB_sparse"])
    if "data" not in group:  # MATLAB writes neither values nor rows for a matrix of zeros.
        return SparseMatrix(name, shape, np.zeros(0), np.zeros(0, np.int32), offsets[:])
    values, rows = Hdf5Array(group["data"], name), Hdf5Array(group["ir"], name)
    return SparseMatrix(name, shape, values, rows, offsets) if values.dtype.kind in "biuf" else None
