"""Turn whatever a user passes as a matrix into a `Matrix`, without changing or copying more than needed."""

import copy
import mmap
import os
from collections.abc import Iterator, Sequence, ValuesView
from typing import Any

import numpy as np
import scipy.sparse

from dmvf.errors import InputError
from dmvf.storage import files, metadata
from dmvf.storage.annotated import is_annotated, is_backed_sparse, names_as_ids, only_anndata
from dmvf.storage.chunks import ChunkedArray
from dmvf.storage.foreign import ForeignArray, foreign_array, open_zarr
from dmvf.storage.frames import as_pandas, is_frame, wrap_frame
from dmvf.storage.ids import open_array
from dmvf.storage.instances import is_instance
from dmvf.storage.matrices import DenseMatrix, MappedMatrix, Matrix, SparseMatrix, require_matrix

CSR_PARTS = ("data", "indices", "indptr")
ID_PARTS = ("row_ids", "column_ids")


def open_matrix(path: files.Location) -> Matrix:
    """Open a Zarr array or an AnnData-style CSR group for reading. No values are read yet.

    The result has `shape` and `dtype`, and `X[start:stop]` gives a NumPy array or a SciPy `csr_array`.
    """
    url = files.locate(path)
    return _open_store(url, url)


def as_matrix(source: Any, name: str) -> Matrix:
    """Wrap anything but a Dask collection, which has to be computed first (see `dask_blocks`)."""
    if isinstance(source, Matrix):
        renamed = copy.copy(source)
        renamed.name = f"{name} ({source.name})"
        return renamed.with_ids(source.row_ids, source.column_ids)
    if isinstance(source, str | os.PathLike):
        url = files.locate(source)
        return _open_store(url, f"{name} ({url})")
    if is_instance(source, "zarr", "Array") or is_instance(source, "zarr", "Group"):
        location = _location_of(source)
        return _wrap_zarr(source, None, name) if location is None else as_matrix(location, name)
    if is_frame(frame := as_pandas(source, name)):
        return wrap_frame(frame, name, as_matrix)
    if is_annotated(source):
        return _wrap_anndata(only_anndata(source, name), name)
    # Handing back the pages of a copy-on-write map would lose the user's changes.
    if isinstance(source, np.memmap) and source.mode in ("r", "r+", "w+") and hasattr(mmap, "MADV_DONTNEED"):
        return MappedMatrix(name, source)
    if isinstance(source, Iterator | ValuesView):
        raise InputError(
            f"{name} is a {type(source).__name__}. Pass views as a list; store row blocks with dmvf.write_matrix."
        )
    if scipy.sparse.issparse(source):
        return _wrap_scipy(source, name)
    _require_known_types(source, name)
    try:
        array = source.astype(float).filled(np.nan) if np.ma.is_masked(source) else np.asarray(source)
        if array.dtype == object and array.ndim == 2:
            array = array.astype(float)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"{name} is not a matrix of numbers ({error}). Convert it to one.") from error
    return DenseMatrix(name, array)


def lists_matrices(items: Sequence[Any]) -> bool:
    """Tell a list of matrices, or of their paths, from one matrix written as a list of rows."""
    if not items:
        return False
    if isinstance(first := items[0], str | os.PathLike):
        return True
    if isinstance(first, Sequence):  # `numpy.ndim` would take an object of an unknown type apart.
        return bool(first) and _is_row(first[0])
    return not np.isscalar(first) and len(getattr(first, "shape", (0, 0))) != 1


def _is_row(value: Any) -> bool:
    return hasattr(value, "__len__") and not isinstance(value, str) and getattr(value, "ndim", 1) > 0


def _require_known_types(source: Any, name: str) -> None:
    """NumPy takes whatever can be indexed for a nested list, and may fill the memory with its parts."""
    rows = source if isinstance(source, list | tuple) else ()
    for kind in type(source), *set(map(type, rows)):
        is_array = hasattr(kind, "__array__") or hasattr(kind, "__array_interface__")
        if not (is_array or issubclass(kind, Sequence | int | float)):
            raise InputError(
                f"{name} {'is' if kind is type(source) else 'holds'} an object of type {kind.__name__}, which is no "
                "matrix to dmvf. Pass a NumPy, SciPy, Dask or Zarr array, a data frame, or an AnnData or MuData object."
            )


def _wrap_anndata(data: Any, name: str) -> Matrix:
    values = data.X
    if values is None:
        raise InputError(f"{name} has no X. Pass one of its layers, or name it in views= of dmvf.open_files.")
    if hasattr(values, "dask") or (is_backed_sparse(values) and values.format != "csr"):
        raise InputError(f"X of {name} cannot be read by rows where it is. Pass the object through dmvf.open_files.")
    if is_backed_sparse(values):
        matrix: Matrix = SparseMatrix(name, values.shape, *(foreign_array(values.group[p], name) for p in CSR_PARTS))
    elif is_instance(values, "h5py", "Dataset"):
        matrix = DenseMatrix(name, foreign_array(values, name))
    else:
        matrix = as_matrix(values, name)
    matrix.with_ids(names_as_ids(data.obs_names), names_as_ids(data.var_names))
    matrix.has_default_index = matrix.row_ids is None
    return matrix


def _location_of(node: Any) -> str | None:
    """Return where to open a Zarr node afresh, if it is on disk or is one of dmvf's own.

    Other nodes stay on the driver: their stores may hold secrets, which must not travel with tasks.
    """
    if is_instance(node.store, "zarr.storage", "LocalStore"):
        return f"{node.store.root}/{node.path}"
    if is_instance(node.store, "zarr.storage", "FsspecStore"):
        store = getattr(node.store.fs, "sync_fs", node.store.fs)
        if "file" in store.protocol or "dmvf" in node.attrs:
            return store.unstrip_protocol(f"{node.store.path}/{node.path}")
    return None


def _open_store(url: str, name: str) -> Matrix:
    own = metadata.read(url)
    if own is None:
        return _wrap_zarr(open_zarr(url, name), url, name)
    record = own[1]
    ids = [open_array(f"{url}/{axis}") if axis in record.get("ids", ()) else None for axis in ID_PARTS]
    if record["kind"] == "array":
        return DenseMatrix(name, ChunkedArray.open(url)).with_ids(*ids).with_reading(record.get("reading"))
    if record["kind"] == "csr":
        parts = (ChunkedArray.open(f"{url}/{part}") for part in CSR_PARTS)
        return SparseMatrix(name, record["shape"], *parts).with_ids(*ids).with_reading(record.get("reading"))
    if record["kind"] == "views":
        raise InputError(f"{name} holds several views. Name one, such as {url}/view0, or use dmvf.open_files.")
    raise InputError(f"{name} is a {record['kind']}, not a matrix. Open a model with dmvf.load.")


def _wrap_zarr(node: Any, url: str | None, name: str) -> Matrix:
    if "dmvf" in node.attrs or (not hasattr(node, "shape") and any("dmvf" in a.attrs for a in node.array_values())):
        # The Zarr library would read its lost chunks as zeros.
        raise InputError(f"{name} was written by dmvf, but cannot be checked in this form. Pass its path or URL.")
    if hasattr(node, "shape"):
        return DenseMatrix(name, ForeignArray(node, url))
    # Importing anndata for these two attributes would take longer than opening the store.
    encoding = node.attrs.get("encoding-type")
    if encoding == "csr_matrix" and "shape" in node.attrs and all(part in node for part in CSR_PARTS):
        parts = (ForeignArray(node[part], url and f"{url}/{part}") for part in CSR_PARTS)
        return SparseMatrix(name, tuple(node.attrs["shape"]), *parts)
    if encoding == "csc_matrix":
        raise InputError(f"{name} is stored by columns (CSC). Store it by rows (CSR), as dmvf.write_matrix does.")
    raise InputError(
        f"{name} is a Zarr group, not a matrix. Give the path of an array or a CSR group in it; "
        f"it holds: {', '.join(sorted(node)) or 'nothing'}."
    )


def _wrap_scipy(matrix: Any, name: str) -> Matrix:
    require_matrix(name, matrix.shape, matrix.dtype)
    if matrix.format != "csr":
        # SciPy's conversions crash on indices that are out of range.
        try:
            if matrix.format == "coo":
                scipy.sparse.coo_array((matrix.data, matrix.coords), shape=matrix.shape)
            elif hasattr(matrix, "check_format"):
                copy.copy(matrix).check_format(full_check=True)
        except ValueError as error:
            raise InputError(
                f"{name} is not a valid sparse matrix: {error}. Build it again from its entries."
            ) from error
        matrix = matrix.tocsr()
    return SparseMatrix(name, matrix.shape, matrix.data, matrix.indices, matrix.indptr)
