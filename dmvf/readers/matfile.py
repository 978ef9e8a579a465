"""Decode the variables of a MATLAB file, with the same result for every version of the format.

Numbers become an array in MATLAB's shape, a sparse matrix a `csr_array`, text a 1-D array with one string
a row, and a cell with one row or column a list. Anything else (structs, objects, complex numbers) is None.
"""

import io
import struct
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from dmvf.errors import InputError, MissingPathError

_HEADER_BYTES = 128
_TAG_BYTES = 8
_VARIABLE_TAGS = (14, 15)  # miMATRIX, miCOMPRESSED
_NUMBER_CLASSES = ("double", "single", "logical", "int", "uint")


def read_variables(path: Path) -> dict[str, Any]:
    """Return the file's variables by name."""
    if not path.exists():
        raise MissingPathError(f"{path} does not exist.")
    if path.is_dir():
        raise InputError(f"{path} is a folder, not a MATLAB .mat file.")
    version = _format_version(path)
    try:
        return _read_hdf5(path) if version == 2 else _read_classic(path, tagged=version == 1)
    except MemoryError:
        raise
    except Exception as error:  # the decoders report damage with many unrelated types
        raise InputError(f"{path} is truncated or damaged ({error}). Copy or save it again.") from error


def _format_version(path: Path) -> int:
    """Return 0 for MATLAB's -v4, 1 for -v6 and -v7, and 2 for -v7.3."""
    from scipy.io.matlab import MatReadError, matfile_version

    with path.open("rb") as file:
        try:
            return matfile_version(file)[0]
        except (MatReadError, ValueError, IndexError) as error:
            raise InputError(
                f"{path} is not a MATLAB .mat file, or is truncated within its header. "
                "In MATLAB or Octave, write one with save -v7."
            ) from error


def _read_classic(path: Path, tagged: bool) -> dict[str, Any]:
    from scipy.io import loadmat

    content = path.read_bytes()
    end = _end_of_variables(content) if tagged else len(content)
    variables = loadmat(io.BytesIO(content[:end]), spmatrix=False)
    if end < len(content):
        # Stale bytes are harmless, but a variable with a damaged tag looks the same.
        warnings.warn(
            f"Ignored the last {len(content) - end:,} bytes of {path}, which are not a MATLAB variable.",
            stacklevel=4,
        )
    return {name: _from_classic(value) for name, value in variables.items() if not name.startswith("__")}


def _end_of_variables(content: bytes) -> int:
    """Find where the variables end: SciPy fails on the stale bytes that some files have after them."""
    layout = "<II" if content[_HEADER_BYTES - 2 : _HEADER_BYTES] == b"IM" else ">II"
    end = _HEADER_BYTES
    while end + _TAG_BYTES <= len(content):
        tag, size = struct.unpack_from(layout, content, end)
        if tag not in _VARIABLE_TAGS:
            return end
        end += _TAG_BYTES + size
    if end != len(content):
        raise EOFError("it ends inside a variable")
    return end


def _from_classic(value: Any) -> Any:
    if sparse.issparse(value):
        return _checked_csr(sparse.csc_array(value))
    if not isinstance(value, np.ndarray) or value.size == 0:
        return None
    if value.dtype.kind == "O" and value.size in value.shape:
        return [_from_classic(entry) for entry in value.flat]
    if value.dtype.kind == "U":
        return np.char.rstrip(value.ravel())  # MATLAB pads rows to one length
    return value if value.dtype.kind in "biuf" else None


def _read_hdf5(path: Path) -> dict[str, Any]:
    import h5py

    with h5py.File(path, "r") as file:
        return {name: _from_hdf5(file[name]) for name in file if not name.startswith("#")}


def _from_hdf5(node: Any) -> Any:
    if "MATLAB_sparse" in node.attrs:
        return _sparse_from_hdf5(node)
    if node.attrs.get("MATLAB_empty"):
        return None
    matlab_class = np.asarray(node.attrs.get("MATLAB_class", ""), dtype=str).item()
    if not matlab_class.startswith(("cell", "char", *_NUMBER_CLASSES)):
        return None
    value = node[()].T  # MATLAB is column-major, so HDF5 sees the axes reversed
    if matlab_class == "cell":
        return [_from_hdf5(node.file[entry]) for entry in value.flat] if value.size in value.shape else None
    if matlab_class == "char":
        return np.array([row.astype("<u2").tobytes().decode("utf-16-le").rstrip() for row in value])
    return value if value.dtype.kind in "biuf" else None


def _sparse_from_hdf5(group: Any) -> sparse.csr_array | None:
    column_starts = group["jc"][()].astype(np.int64)
    shape = (int(group.attrs["MATLAB_sparse"]), len(column_starts) - 1)
    if column_starts[-1] == 0:  # MATLAB then writes neither values nor rows
        return sparse.csr_array(shape)
    values, rows = group["data"][()], group["ir"][()].astype(np.int64)
    if values.dtype.kind not in "biuf":
        return None
    return _checked_csr(sparse.csc_array((values, rows, column_starts), shape=shape))


def _checked_csr(matrix: sparse.csc_array) -> sparse.csr_array | None:
    if matrix.dtype.kind not in "biuf":
        return None
    matrix.check_format(full_check=True)  # an index out of range would crash the conversion
    matrix.sum_duplicates()
    return matrix.tocsr()
