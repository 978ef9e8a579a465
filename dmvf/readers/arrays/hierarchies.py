"""HDF5 files and Zarr stores: open them, and tell whose conventions they follow."""

import os
import posixpath
import zipfile
from dataclasses import replace
from typing import Any

import numpy as np

from dmvf.errors import InputError
from dmvf.readers.arrays.anndata_trees import holds_annotated, read_annotated
from dmvf.readers.arrays.nodes import Node
from dmvf.readers.arrays.selecting import read_arrays, require_names, with_names
from dmvf.readers.arrays.single_cell import holds_loom, read_loom, read_tenx_groups, tenx_groups
from dmvf.readers.reading import Reading
from dmvf.readers.streams import plain_file
from dmvf.readers.views import View
from dmvf.readers.workspace import Workspace
from dmvf.storage import metadata
from dmvf.storage.foreign import open_hdf5, open_zarr
from dmvf.storage.ids import open_array
from dmvf.storage.opening import open_matrix
from dmvf.storage.remote import ZARR_FILES
from dmvf.storage.sliced import SlicedArray


def read_hdf5(work: Workspace, url: str, reading: Reading) -> tuple[list[View], np.ndarray | None]:
    return _read_tree(work, Node(work.cleanup.enter_context(open_hdf5(plain_file(work, url), url)), url), reading)


def read_zarr(work: Workspace, url: str, reading: Reading) -> tuple[list[View], np.ndarray | None]:
    labels, own = None, metadata.read(url)
    if own is None:
        return _read_tree(work, Node(open_zarr(url, url), url, is_at_source=True), reading)
    if own[1]["kind"] == "views":
        require_names(url, reading.views, own[1]["views"])
        matrices = [open_matrix(f"{url}/{name}") for name in reading.views or own[1]["views"]]
        labels = open_array(f"{url}/labels")[:] if own[1]["labels"] and reading.labels is not False else None
    else:
        matrices = [open_matrix(url)]
    views = [View(matrix.name, matrix, matrix.row_ids, matrix.column_ids) for matrix in matrices]
    return [view.transposed(work) for view in views] if reading.samples == "columns" else views, labels


def read_zipped_zarr(work: Workspace, url: str, reading: Reading) -> tuple[list[View], np.ndarray | None]:
    from zarr.storage import ZipStore

    archive = work.cleanup.enter_context(zipfile.ZipFile(path := plain_file(work, url)))
    folders = {posixpath.dirname(name) for name in archive.namelist() if posixpath.basename(name) in ZARR_FILES}
    top = min(folders, key=len, default="")  # An archive of a folder starts with the folder's name.
    if top not in folders or not all(f"{folder}/".startswith(f"{top}/".lstrip("/")) for folder in folders):
        raise InputError(f"{url} does not hold one Zarr store. Unpack it, and name the store.")
    root = open_zarr(work.cleanup.enter_context(ZipStore(path, mode="r")), url, top)
    if "dmvf" not in root.attrs:
        return _read_tree(work, Node(root, url), reading)
    # Only dmvf's own reader checks the chunks, and the files that it reads go when the conversion ends.
    archive.extractall(unpacked := work.new_file())
    views, labels = read_zarr(work, os.path.join(unpacked, top).rstrip("/"), reading)
    return [_copied(work, view, f"view {place} of {url}") for place, view in enumerate(views)], labels


def _copied(work: Workspace, view: View, name: str) -> View:
    ids = (None if ids is None else work.store_ids(ids) for ids in (view.row_ids, view.column_ids))
    values = work.store(view.blocks(work), name).with_reading(getattr(view.values, "reading", None))
    return with_names(View(name, values), *ids)


def _read_tree(work: Workspace, root: Node, reading: Reading) -> tuple[list[View], np.ndarray | None]:
    if root.is_array or root.is_sparse:
        return [root.view(work, reading.samples == "columns")], None
    if holds_annotated(root):
        return read_annotated(work, root.source, root, reading)
    if holds_loom(root):
        return read_loom(work, root, reading)
    if groups := tenx_groups(root):
        return read_tenx_groups(work, groups, reading), None
    nodes = {node.path: node for node in _leaves(root, reading)}
    for path in (*reading.views, reading.labels):  # A server may not list its folders.
        if path and path not in nodes and (node := root.get(path)) is not None:
            nodes[path] = node
    inner = [path for path, node in nodes.items() if holds_annotated(node)]
    if any(f"{path}/".startswith(f"{owner}/") for owner in inner for path in reading.views or inner):
        if not reading.views and len(nodes) > 1:
            raise InputError(f"{root.name} holds AnnData at {inner[0]!r}, and more. Name the views= (--variables).")
        return read_annotated(work, root.source, root, replace(reading, views=reading.views or inner))
    arrays: dict[str, Any] = {path: _LazyArray(node) if node.is_array else None for path, node in nodes.items()}
    return read_arrays(work, root.source, arrays, lambda path, flip: nodes[path].view(work, flip), reading)


def _leaves(node: Node, reading: Reading) -> list[Node]:
    """Return the arrays, the sparse matrices and the AnnData groups."""
    if node.attribute("pandas_type") is not None:
        # Its blocks hold the columns of one type each, and pandas unpickles their description.
        if any(path.startswith(f"{node.path}/") for path in reading.views):
            return []
        raise InputError(
            f"{node.name} is a table of pandas' HDFStore. Load it with pandas.read_hdf, and pass the data frame or "
            "save it as Parquet."
        )
    if node.is_array or node.is_sparse or holds_annotated(node):
        return [node]
    return [leaf for child in node.children(must_open=not reading.views) for leaf in _leaves(child, reading)]


class _LazyArray(SlicedArray):
    """An array that is checked only if it is read."""

    def __init__(self, node: Node) -> None:
        self._node, self.shape, self.dtype = node, tuple(node.raw.shape or ()), node.raw.dtype

    def __getitem__(self, rows: slice) -> np.ndarray:
        return self._node.array()[rows]
