"""AnnData's matrices and tables. Each is a `Node` of a file, or what an object holds in its place."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from dmvf.errors import InputError
from dmvf.readers.arrays.nodes import Node
from dmvf.readers.arrays.selecting import as_text, store_names
from dmvf.readers.views import View
from dmvf.readers.workspace import Workspace
from dmvf.storage.annotated import is_backed_sparse
from dmvf.storage.collections import is_dask
from dmvf.storage.ids import Ids
from dmvf.storage.matrices import DenseMatrix
from dmvf.storage.opening import as_matrix
from dmvf.storage.sliced import SlicedArray

_SLOTS = ("X", "raw", "layers", "obs", "obsm", "obsp", "var", "varm", "varp", "uns", "mod")


class _Field(SlicedArray):
    """One field of an array of records, as which anndata before 0.7 stored its tables and `obsm`."""

    def __init__(self, records: Any, key: str) -> None:
        self._records, self._key = records, key
        self.shape, self.dtype = (len(records), *records.dtype[key].shape), records.dtype[key].base

    def __getitem__(self, rows: slice) -> np.ndarray:
        return np.ascontiguousarray(self._records[rows][self._key])


def member(element: Any, key: str) -> Any:
    """Return None if there is none."""
    if isinstance(element, Node) and element.is_array:
        return _Field(element.array(), key) if key in members_of(element) else None
    if isinstance(element, Node):
        child = element.get(key)
        return None if child is None or child.attribute("encoding-type") == "null" else child
    if isinstance(element, Mapping):
        return element.get(key)
    return getattr(element, key, None) if key in _SLOTS else None


def members_of(element: Any) -> list[str]:
    if isinstance(element, Node):
        return list(element.raw.dtype.names or ()) if element.is_array else element.keys()
    return [key for key in element or () if key is not None]


def index_of(work: Workspace, table: Any) -> Ids:
    if not isinstance(table, Node):
        return work.store_ids(np.asarray(table.index))
    if table.is_array:
        return store_names(work, member(table, members_of(table)[0]))
    index = table[table.attribute("_index")]
    # Text is streamed: anndata would hold all the names at once.
    if index.attribute("encoding-type") == "nullable-string-array":
        index = index["values"]
    return store_names(work, index.array() if index.is_array else np.asarray(index.decoded()))


def columns_of(table: Any) -> list[str]:
    if not isinstance(table, Node):
        return list(map(str, table.columns))
    return members_of(table)[1:] if table.is_array else table.names("column-order")


def column_of(table: Any, name: str, categories: Node | None = None) -> Any:
    """Return a Series. Before anndata 0.8, a column held only codes, and its `categories` were kept apart.

    anndata joins the two only when it loads the whole table.
    """
    import pandas as pd

    if not isinstance(table, Node):
        return pd.Series(table[table.columns[columns_of(table).index(name)]])
    if table.is_array:
        values = as_text(member(table, name)[:])
    else:
        values = table[name].decoded()
        if (link := table[name].attribute("categories")) is not None:
            categories = replace(table, raw=table.raw[link], path=f"{table.path}/__categories/{name}")
    if categories is not None:
        values = pd.Categorical.from_codes(values, as_text(np.atleast_1d(categories.decoded())))
    return pd.Series(values)


def view_of(work: Workspace, name: str, element: Any, flip: bool) -> View:
    if is_backed_sparse(element):
        element = Node(element.group, name)
    elif hasattr(element, "attrs") and (hasattr(element, "store") or hasattr(element, "file")):
        element = Node(element, name)
    if _is_table(element):
        view, flip = _transposed_table(work, name, element), not flip
    elif isinstance(element, Node):
        return element.view(work, flip)
    elif isinstance(element, _Field):
        view = View(name, DenseMatrix(name, element))
    else:
        view = View(name, work.store(element, name) if is_dask(element) else as_matrix(element, name))
    return view.transposed(work) if flip else view


def _is_table(element: Any) -> bool:
    return element.attribute("_index") is not None if isinstance(element, Node) else hasattr(element, "columns")


def _transposed_table(work: Workspace, name: str, table: Any) -> View:
    """Hold one column at a time."""
    columns = columns_of(table)
    if not columns or len(set(columns)) < len(columns):
        raise InputError(f"{name} has no columns, or two of one name. Name other views= (--variables).")
    stored = (
        (getattr(table[column].raw, "dtype", None) for column in columns) if isinstance(table, Node) else table.dtypes
    )
    dtype = np.float32 if all(kind == np.float32 for kind in stored) else np.float64

    def rows() -> Iterator[np.ndarray]:
        for column in columns:
            if (values := column_of(table, column)).dtype.kind not in "biuf":
                raise InputError(f"{name} has {values.dtype} values in column {column!r}. Drop or encode that column.")
            yield values.to_numpy(dtype, na_value=np.nan)[None]

    return View(name, work.store(rows(), name), work.store_ids(np.array(columns, object)))
