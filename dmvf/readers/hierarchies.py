"""HDF5 files and Zarr groups, with AnnData's conventions where they follow them."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from dmvf.errors import InputError, suggest
from dmvf.readers.arrays import compressed_view
from dmvf.readers.options import Reading
from dmvf.readers.selecting import choose_arrays
from dmvf.readers.streams import decoding, plain_file
from dmvf.readers.views import View
from dmvf.readers.workspace import Workspace
from dmvf.storage import metadata
from dmvf.storage.foreign import ForeignArray
from dmvf.storage.ids import Ids, id_blocks, open_array
from dmvf.storage.matrices import DenseMatrix, Matrix
from dmvf.storage.opening import CSR_PARTS, open_matrix

_SPARSE = ("csr_matrix", "csc_matrix")
# No compressor comes near this ratio: such a dataset was declared, but never written.
_MAX_RATIO, _SMALL_BYTES = 10**4, 10**9


def read_hdf5(work: Workspace, url: str, reading: Reading) -> tuple[list[View], np.ndarray | None]:
    import h5py

    with decoding(url):
        return _Tree(work, url, work.cleanup.enter_context(h5py.File(plain_file(work, url), "r"))).read(reading)


def read_zarr(work: Workspace, url: str, reading: Reading) -> tuple[list[View], np.ndarray | None]:
    labels, own = None, metadata.read(url)
    if own is None:
        import zarr

        root = zarr.open(url, mode="r")
        if isinstance(root, zarr.Group):
            return _Tree(work, url, root).read(reading)
    if own is not None and own[1]["kind"] == "views":
        names, _ = choose_arrays(url, dict.fromkeys(own[1]["views"], (0, 0)), replace(reading, labels=None))
        matrices = [open_matrix(f"{url}/{name}") for name in names]
        labels = open_array(f"{url}/labels")[:] if own[1]["labels"] and reading.labels is not False else None
    else:
        matrices = [open_matrix(url)]
    views = [View(matrix.name, matrix, matrix.row_ids, matrix.column_ids) for matrix in matrices]
    return [view.transposed(work) for view in views] if reading.samples == "columns" else views, labels


class _Tree:
    """h5py's and Zarr's groups behave alike, so one class reads both."""

    def __init__(self, work: Workspace, url: str, root: Any) -> None:
        self._work, self._url, self._root = work, url, root

    def read(self, reading: Reading) -> tuple[list[View], np.ndarray | None]:
        nodes, flip = dict(_leaves(self._root, "")), reading.samples == "columns"
        shapes = {path: tuple(node.attrs.get("shape", getattr(node, "shape", ()))) for path, node in nodes.items()}
        is_anndata = "obs" in self._root and "_index" in self._root["obs"].attrs
        if is_anndata:
            reading = replace(reading, views=reading.views or ["X"])
            if reading.labels and (column := f"obs/{reading.labels}") in nodes:
                reading = replace(reading, labels=column)
        paths, labels = choose_arrays(self._url, shapes, reading)
        views = [self._view(path, nodes[path], flip) for path in paths]
        if is_anndata:
            samples, features = self._index("obs"), self._index("var")
            for place, path in enumerate(paths):
                ids = samples, features if path == "X" or path.startswith("layers/") else None
                views[place] = replace(views[place], row_ids=ids[flip], column_ids=ids[not flip])
        return views, None if labels is None else self._column(labels, nodes[labels])[:].ravel()

    def _view(self, path: str, node: Any, flip: bool) -> View:
        name = f"{path} in {self._url}" if path else self._url
        if hasattr(node, "shape"):
            matrix: Matrix = DenseMatrix(name, self._array(path, node))
            return View(name, matrix).transposed(self._work) if flip else View(name, matrix)
        if node.attrs["encoding-type"] not in _SPARSE or "shape" not in node.attrs or not set(CSR_PARTS) <= set(node):
            raise InputError(f"{name} is not a whole matrix. Name another with views= (--variables).")
        parts = [self._array(f"{path}/{part}".lstrip("/"), node[part]) for part in CSR_PARTS]
        by_columns = node.attrs["encoding-type"] == "csc_matrix"
        return compressed_view(self._work, name, node.attrs["shape"], parts, by_columns, flip)

    def _array(self, path: str, node: Any) -> Any:
        if hasattr(node, "store"):
            return ForeignArray(node, f"{self._url}/{path}")
        if node.nbytes > max(_MAX_RATIO * node.id.get_storage_size(), _SMALL_BYTES) and not node.is_virtual:
            raise InputError(
                f"{path} in {self._url} claims the shape {node.shape}, but holds {node.id.get_storage_size():,} "
                "bytes. Write it again, as a sparse matrix if it is mostly zeros."
            )
        return node.asstr() if node.dtype.kind in "OS" and node.ndim == 1 else node

    def _column(self, path: str, node: Any) -> Any:
        if hasattr(node, "shape"):
            return self._array(path, node)
        if "codes" in node:
            categories = self._column(f"{path}/categories", node["categories"])[:].astype(object)
            return np.append(categories, "")[self._array(f"{path}/codes", node["codes"])[:]]  # -1 is no category.
        return self._array(f"{path}/values", node["values"])

    def _index(self, axis: str) -> Ids | None:
        group = self._root[axis]
        if (name := group.attrs["_index"]) not in group:
            raise InputError(f"{self._url} lacks its index {axis}/{name}. {suggest(name, group)}")
        ids = self._work.store_ids(self._column(f"{axis}/{name}", group[name]))
        # AnnData numbers the rows that nobody named.
        numbers = (str(value) for block in id_blocks(ids) for value in block)
        return None if all(text == str(number) for number, text in enumerate(numbers)) else ids


def _leaves(node: Any, path: str) -> Iterator[tuple[str, Any]]:
    encoding = node.attrs.get("encoding-type", "")
    if hasattr(node, "shape") or encoding in (*_SPARSE, "categorical") or encoding.startswith("nullable"):
        yield path, node
    elif path.count("/") < 8:  # HDF5 links may form a circle.
        for name in node:
            if (child := node.get(name)) is not None:
                yield from _leaves(child, f"{path}/{name}".lstrip("/"))
