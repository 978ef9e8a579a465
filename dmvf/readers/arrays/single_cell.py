"""Cell Ranger's (10x) folders and HDF5 files, and loom files. All store features × cells, and cells are the samples."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from dmvf.errors import InputError, listed
from dmvf.readers.arrays import market
from dmvf.readers.arrays.lines import batches_of_lines
from dmvf.readers.arrays.nodes import Node
from dmvf.readers.arrays.selecting import as_labels, as_text, require_names, store_names, with_names
from dmvf.readers.reading import Reading
from dmvf.readers.streams import open_text
from dmvf.readers.views import View
from dmvf.readers.workspace import Workspace
from dmvf.storage import files
from dmvf.storage.ids import Ids
from dmvf.storage.matrices import Matrix, to_scipy

# GEO puts a sample's name in front.
_MATRIX = re.compile(r"(?![._])(.*)matrix\.mtx(\.gz)?")
_LOOM_NAMES = {"col_attrs": ("CellID", "obs_names"), "row_attrs": ("Accession", "Gene", "var_names")}


def matrices_in(folder: str) -> list[str]:
    return list(filter(_MATRIX.fullmatch, files.names_in(folder)))


def has_names_beside(url: str) -> bool:
    return _MATRIX.fullmatch(url.rpartition("/")[2]) is not None and all(_name_files(url))


def read_tenx_folder(work: Workspace, folder: str, reading: Reading) -> tuple[list[View], None]:
    names = matrices_in(folder)
    if len({name.removesuffix(".gz") for name in names}) > 1:
        raise InputError(f"{folder} holds several matrices: {listed(names)}. Give the path of one.")
    return read_tenx_matrix(work, f"{folder}/{names[0]}", reading)


def read_tenx_matrix(work: Workspace, url: str, reading: Reading) -> tuple[list[View], None]:
    barcodes, features = _name_files(url)
    if barcodes is None or features is None:
        lacking = "barcodes.tsv" if barcodes is None else "features.tsv or genes.tsv"
        raise InputError(f"{url} has no {lacking} beside it. Add that, or give the matrix's path to read it unnamed.")
    cells = work.store_ids(np.array([row[0] for row in rows], object) for rows in _rows(barcodes, reading))
    described = [(row[0], row[2] if len(row) > 2 else "") for rows in _rows(features, reading) for row in rows]
    shape, expected = market.read_shape(url, reading), (len(described), len(cells))
    if shape not in (expected, expected[::-1]):
        raise InputError(
            f"{url} has shape {shape}, but {features} has {expected[0]:,} lines and {barcodes} {expected[1]:,}. "
            "Give them one line for each feature and cell, and no header."
        )
    (view,), _ = market.read_matrix_market(
        work, url, replace(reading, samples="columns" if shape == expected else "rows")
    )
    names, types = np.array(described, object).reshape(-1, 2).T
    return _chosen(work, url, _by_type(work, view, cells, names, types), reading), None


def tenx_groups(root: Node) -> list[Node]:
    """Version 3 has one group, and version 2 one for each genome."""
    groups = root.children(must_open=False)
    return [group for group in groups if group.is_sparse and group.get("barcodes") and group.get("shape")]


def read_tenx_groups(work: Workspace, groups: Sequence[Node], reading: Reading) -> list[View]:
    views: dict[str, View] = {}
    for group in groups:
        view = group.sparse_view(work, group["shape"].array()[:], by_columns=True, flip=True)
        names = as_text((group.get("genes") or group.get("features/id") or group["features/name"]).array()[:])
        stored = group.get("features/feature_type")
        types = np.full(len(names), group.path) if stored is None else as_text(stored.array()[:])
        views |= _by_type(work, view, store_names(work, group["barcodes"].array()), names, types)
    return _chosen(work, groups[0].source, views, reading)


def holds_loom(root: Node) -> bool:
    return all(root.get(key) for key in ("matrix", *_LOOM_NAMES))


def read_loom(work: Workspace, root: Node, reading: Reading) -> tuple[list[View], np.ndarray | None]:
    layers = root.get("layers")
    require_names(
        root.source, reading.views, ["matrix", *(node.path for node in (layers.children() if layers else ()))]
    )
    sides = ((root.get(f"{side}/{key}") for key in keys) for side, keys in _LOOM_NAMES.items())
    vectors = (next(filter(None, nodes), None) for nodes in sides)
    cells, genes = (None if vector is None else store_names(work, vector.array()) for vector in vectors)
    views = [with_names(root[path].view(work, flip=True), cells, genes) for path in reading.views or ["matrix"]]
    if reading.samples == "rows":
        views = [view.transposed(work) for view in views]
    if not reading.labels:
        return views, None
    side = root["row_attrs" if reading.samples == "rows" else "col_attrs"]
    require_names(side.name, [name := reading.labels.removeprefix(f"{side.path}/")], side.keys())
    return views, as_labels(side[name].array()[:], side[name].name, views[0])


def _name_files(url: str) -> tuple[str | None, str | None]:
    """Return the files of barcodes and of features that go with a matrix."""
    start = url.rpartition("matrix.mtx")[0]

    def find(*stems: str) -> str | None:
        return next(filter(files.exists, (f"{start}{stem}.tsv{end}" for stem in stems for end in ("", ".gz"))), None)

    return find("barcodes"), find("features", "genes")


def _rows(url: str, reading: Reading) -> Iterator[list[list[str]]]:
    with open_text(url, reading.encoding) as file:
        for lines in batches_of_lines(file):
            yield [line.strip().split("\t") for line in lines if line.strip()]


def _by_type(work: Workspace, view: View, cells: Ids, names: np.ndarray, types: np.ndarray) -> dict[str, View]:
    """Genes, antibodies and peaks are counted on different scales, so each type is a view."""
    view, kinds = with_names(view, cells, work.store_ids(names)), list(dict.fromkeys(types.tolist()))
    if len(kinds) < 2:
        return {"".join(kinds): view}
    assert isinstance(view.values, Matrix)
    views = {}
    for kind in kinds:
        columns, name = np.flatnonzero(types == kind), f"{kind} in {view.name}"
        matrix = work.store((to_scipy(block)[:, columns] for block in view.values.stream()), name)
        views[kind] = View(name, matrix, cells, work.store_ids(names[columns]))
    return views


def _chosen(work: Workspace, url: str, views: dict[str, View], reading: Reading) -> list[View]:
    require_names(url, reading.views, views)
    chosen = [views[name] for name in reading.views or views]
    return [view.transposed(work) for view in chosen] if reading.samples == "rows" else chosen
