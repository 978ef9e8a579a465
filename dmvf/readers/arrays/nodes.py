"""The arrays and groups of HDF5 and Zarr, whose libraries behave alike."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dmvf.errors import InputError
from dmvf.readers.arrays.numpy_files import compressed_view
from dmvf.readers.arrays.selecting import as_text
from dmvf.readers.views import View
from dmvf.readers.workspace import Workspace
from dmvf.storage.foreign import foreign_array, open_zarr
from dmvf.storage.matrices import DenseMatrix
from dmvf.storage.opening import CSR_PARTS

_MAX_DEPTH = 8  # HDF5 links may form a circle.


@dataclass(frozen=True)
class Node:
    """An array or a group. Nothing is read, or even listed, until it is asked for."""

    raw: Any  # as h5py or Zarr gives it
    source: str
    path: str = ""
    is_at_source: bool = False  # whether other processes can read it there

    @property
    def name(self) -> str:
        return f"{self.path} in {self.source}" if self.path else self.source

    @property
    def is_array(self) -> bool:
        return hasattr(self.raw, "shape")

    @property
    def is_sparse(self) -> bool:
        return not self.is_array and "indptr" in self.raw

    def attribute(self, name: str) -> Any:
        """Return None if there is none. Other languages write text of a fixed length, which h5py leaves as bytes."""
        value = self.raw.attrs.get(name)
        return value.decode() if isinstance(value, bytes) else value

    def names(self, attribute: str) -> list[str]:
        """Return an attribute that lists names."""
        value = self.attribute(attribute)
        return [] if value is None else as_text(np.atleast_1d(value)).tolist()

    def get(self, key: str) -> "Node | None":
        if self.is_array or (raw := self.raw.get(key)) is None:
            return None
        path = f"{self.path}/{key}".lstrip("/")
        if getattr(getattr(raw, "metadata", None), "consolidated_metadata", None) is not None:
            raw = open_zarr(raw.store, f"{path} in {self.source}", raw.path)
        return Node(raw, self.source, path, self.is_at_source)

    def __getitem__(self, key: str) -> "Node":
        if (child := self.get(key)) is None:
            raise InputError(f"{self.name} lacks {key!r}, so it is not whole. Copy or save it again.")
        return child

    def keys(self) -> list[str]:
        return [] if self.is_array else sorted(self.raw)

    def children(self, must_open: bool = True) -> list["Node"]:
        """A link may lead to a file that is gone."""
        keys = self.keys() if self.path.count("/") < _MAX_DEPTH else []
        return [self[key] for key in keys if must_open or self.get(key) is not None]

    def array(self) -> Any:
        """Return the values, to be read by slices of rows."""
        if not self.is_array:
            raise InputError(f"{self.name} is a group, not an array. Name another, or save the file again.")
        url = f"{self.source}/{self.path}".rstrip("/") if self.is_at_source else None
        return foreign_array(self.raw, self.name, url)

    def decoded(self) -> Any:
        """Read an element whole, with anndata."""
        from anndata.io import read_elem

        self._require_readable()
        if self.is_array and self.attribute("encoding-type") is None:  # anndata would warn of an old file.
            return as_text(np.asarray(self.raw[()]))
        return read_elem(self.raw)

    def _require_readable(self) -> None:
        """Refuse pickles, and explain a missing filter."""
        if self.is_array and (array := self.array()).shape:
            array[:1]
        for child in self.children():
            child._require_readable()

    def view(self, work: Workspace, flip: bool) -> View:
        """Return a dense matrix, or a sparse one in any of AnnData's layouts."""
        if self.is_array:
            view = View(self.name, DenseMatrix(self.name, self.array()))
            return view.transposed(work) if flip else view
        from anndata.io import sparse_dataset

        try:
            stored = sparse_dataset(self.raw)
        except (KeyError, ValueError):
            raise InputError(
                f"{self.name} is no matrix in a known layout. Name another with views= (--variables)."
            ) from None
        # The rows are read here, since its slices hand on indices that lie outside the matrix.
        return self.sparse_view(work, stored.shape, stored.format == "csc", flip)

    def sparse_view(self, work: Workspace, shape: Any, by_columns: bool, flip: bool) -> View:
        return compressed_view(work, self.name, shape, [self[part].array() for part in CSR_PARTS], by_columns, flip)
