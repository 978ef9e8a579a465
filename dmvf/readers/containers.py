"""Which reader takes a file, a folder or an object that holds arrays, and not a table."""

from collections.abc import Callable
from typing import Any

import numpy as np

from dmvf.readers import arrays, hierarchies, market, matlab
from dmvf.readers.options import Reading
from dmvf.readers.streams import plain_file, suffix_of
from dmvf.readers.views import View
from dmvf.readers.workspace import Workspace
from dmvf.storage import files, metadata
from dmvf.storage.opening import as_matrix

# Takes a URL or an object. Returns its views, and its labels or None.
Reader = Callable[[Workspace, Any, Reading], tuple[list[View], Any]]


def _read_matlab(work: Workspace, url: str, reading: Reading) -> tuple[list[View], np.ndarray | None]:
    matrices, labels = matlab.read_mat(
        plain_file(work, url), views=reading.views, labels=reading.labels, samples=reading.samples
    )
    names = [f"view {place} of {url}" for place in range(len(matrices))] if len(matrices) > 1 else [url]
    return [View(name, as_matrix(matrix, name)) for name, matrix in zip(names, matrices, strict=True)], labels


_READERS = {
    ".npy": arrays.read_npy,
    ".npz": arrays.read_npz,
    ".mtx": market.read_matrix_market,
    ".mat": _read_matlab,
    **dict.fromkeys((".h5", ".hdf5", ".hdf", ".h5ad"), hierarchies.read_hdf5),
}


def find_reader(url: str) -> Reader | None:
    """Return None for what can only be a table."""
    if not files.filesystem(url).isdir(url):
        return _READERS.get(suffix_of(url))
    return hierarchies.read_zarr if suffix_of(url) == ".zarr" or metadata.is_store(url) else None


def find_object_reader(source: Any) -> Reader | None:
    """Return None for an object that no reader takes."""
    return None
