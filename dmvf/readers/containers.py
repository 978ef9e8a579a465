"""Which reader takes a file, a folder or an object that holds arrays, and not a table."""

import errno
from collections.abc import Callable
from functools import partial
from typing import Any

from dmvf.errors import DmvfError, InputError
from dmvf.readers.arrays import anndata_trees, hierarchies, libsvm, market, numpy_files, single_cell
from dmvf.readers.matlab.structure import read_mat
from dmvf.readers.reading import Reading
from dmvf.readers.streams import decoding, open_bytes, suffix_of
from dmvf.readers.views import View
from dmvf.readers.workspace import Workspace
from dmvf.storage import files, metadata
from dmvf.storage.annotated import is_annotated

# Takes a URL or an object. Returns its views, and its labels or None.
Reader = Callable[[Workspace, Any, Reading], tuple[list[View], Any]]

_BY_ENDING: dict[str, Reader] = {
    ".npy": numpy_files.read_npy,
    ".npz": numpy_files.read_npz,
    ".mtx": market.read_matrix_market,
    ".mat": read_mat,
    **dict.fromkeys((".libsvm", ".svm", ".svmlight"), libsvm.read_libsvm),
    **dict.fromkeys((".h5", ".hdf5", ".hdf", ".h5ad", ".h5mu", ".loom"), hierarchies.read_hdf5),
}
_BY_START: dict[bytes, Reader] = {
    b"\x93NUMPY": numpy_files.read_npy,
    b"%%MatrixMarket": market.read_matrix_market,
    b"MATLAB 5.0 MAT-file": read_mat,
    b"MATLAB 7.3 MAT-file": read_mat,
    b"\x89HDF\r\n\x1a\n": hierarchies.read_hdf5,
}
_TABLES = (".csv", ".tsv", ".parquet", ".pq", ".xlsx")
_START_BYTES = 1 << 16


def find_reader(url: str) -> Reader | None:
    """Return None for what can only be a table."""
    read = _folder_reader(url) if files.is_folder(url) else _file_reader(url)
    return read and partial(_explaining, read)


def find_object_reader(source: Any) -> Reader | None:
    """Return None for an object that no reader takes."""
    return anndata_trees.read_object if is_annotated(source) else None


def _folder_reader(url: str) -> Reader | None:
    if suffix_of(url) == ".zarr" or metadata.is_store(url):
        return hierarchies.read_zarr
    return single_cell.read_tenx_folder if single_cell.matrices_in(url) else None


def _file_reader(url: str) -> Reader | None:
    if url.lower().endswith(".zarr.zip"):
        return hierarchies.read_zipped_zarr
    if single_cell.has_names_beside(url):
        return single_cell.read_tenx_matrix
    if (ending := suffix_of(url)) in (*_BY_ENDING, *_TABLES):
        return _BY_ENDING.get(ending)
    with decoding(url), open_bytes(url) as file:
        start = file.read(_START_BYTES).removeprefix(b"\xef\xbb\xbf")
    if libsvm.starts_like_libsvm(start.decode("latin-1")):
        return libsvm.read_libsvm
    return next((read for mark, read in _BY_START.items() if start.startswith(mark)), None)


def _explaining(read: Reader, work: Workspace, url: str, reading: Reading) -> tuple[list[View], Any]:
    """The formats' libraries report damage with many unrelated types, MemoryError for a wrong size among them."""
    with decoding(url):
        try:
            return read(work, url, reading)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            with files.writing(f"a temporary copy of {url}"):
                raise
        except (DmvfError, Warning):
            raise
        except Exception as error:
            raise InputError(f"{url} is truncated or damaged ({error!r}). Copy or save it again.") from error
