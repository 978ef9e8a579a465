"""Tell the views, the labels and the IDs apart among the named arrays of an .npz, HDF5 or Zarr file."""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from dmvf.errors import InputError, listed, suggest
from dmvf.kernels.blocks import slices
from dmvf.readers.label_forms import is_one_hot, repeated_labels
from dmvf.readers.reading import Reading
from dmvf.readers.streams import in_natural_order
from dmvf.readers.views import View
from dmvf.readers.workspace import Workspace
from dmvf.storage.annotated import are_default_names
from dmvf.storage.ids import Ids
from dmvf.storage.matrices import Matrix

_ROW_NAMES = re.compile(r"(?i)ids?|index|barcodes|(row|obs|sample|cell|item|doc|movie)[_.]?(ids?|names?)")
_COLUMN_NAMES = re.compile(r"(?i)columns|genes|vocab(ulary)?|(col|column|var|feature|gene|user)[_.]?(ids?|names?)")
_NAMES_PER_READ = 1 << 14
_NAME_THEM = "Name the views= (--variables), or the labels= (--label-name)."


def read_arrays(
    work: Workspace, url: str, arrays: Mapping[str, Any], open_view: Callable[[str, bool], View], reading: Reading
) -> tuple[list[View], np.ndarray | None]:
    """`arrays` have a `shape` and a `dtype`, and are read by slices. None stands for a sparse matrix."""
    require_names(url, [*reading.views, *([reading.labels] if reading.labels else [])], arrays)
    names, flip = list(reading.views) or _find_matrices(url, arrays, reading), reading.samples == "columns"
    views = [open_view(name, flip) for name in names]
    if not reading.views and len(views) > 1:
        for view in views:  # As views, they would give the classes away.
            if isinstance(view.values, Matrix) and (
                is_one_hot(view.values) or repeated_labels(view.values) is not None
            ):
                raise InputError(f"{view.name} could be a view or labels. {_NAME_THEM}")
    vectors = {name: x for name, x in arrays.items() if x is not None and _is_vector(x) and name != reading.labels}
    views = [_named(work, view, name, vectors, flip) for name, view in zip(names, views, strict=True)]
    heights = {view.values.shape[0] for view in views}
    if len(heights) > 1 and any(view.row_ids is None for view in views):
        raise InputError(
            f"{listed(names)} in {url} have {listed(view.values.shape[0] for view in views)} samples. Name the views= "
            "(--variables) that belong together or, if they look transposed, where the samples= (--samples) are."
        )
    if not reading.labels:
        return views, None
    stored = arrays[reading.labels]
    values = np.asarray(open_view(reading.labels, False).stored(work)) if stored is None else stored[:]
    return views, as_labels(values, f"{reading.labels} in {url}", views[0])


def require_names(url: str, names: Any, known: Any) -> None:
    for name in names:
        if name not in known:
            raise InputError(f"{url} holds no {name!r}. {suggest(name, known)}")


def as_text(values: np.ndarray) -> np.ndarray:
    """Decode an array of bytes, and leave any other as it is."""
    if values.dtype.kind in "SO" and values.size and isinstance(values.flat[0], bytes):
        return np.fromiter(map(bytes.decode, values.ravel().tolist()), object, values.size).reshape(values.shape)
    return values


def store_names(work: Workspace, vector: Any) -> Ids:
    return work.store_ids(as_text(vector[rows]).ravel() for rows in slices(len(vector), _NAMES_PER_READ))


def with_names(view: View, rows: Ids | None, columns: Ids | None) -> View:
    """None leaves an axis as it is."""
    for ids, length in zip((rows, columns), view.values.shape, strict=True):
        if ids is not None and len(ids) != length:
            raise InputError(f"{view.name} has shape {view.values.shape}, but {len(ids):,} names. Save it again.")
    return replace(
        view, row_ids=view.row_ids if rows is None else rows, column_ids=view.column_ids if columns is None else columns
    )


def as_labels(values: np.ndarray, name: str, view: View) -> np.ndarray:
    """Return a label for each of the view's rows, from a vector or a matrix that repeats it."""
    values, n_samples = as_text(values), view.values.shape[0]
    if values.ndim == 2 and n_samples in values.shape:
        copies = values if len(values) == n_samples else values.T
        values = copies[:, 0] if copies.shape[1] == 1 or (copies == copies[:, :1]).all() else values
    if values.shape != (n_samples,):
        raise InputError(
            f"{name} has shape {values.shape}, but {view.name} has {n_samples:,} samples. Name a vector of labels= "
            "(--label-name) or, if the view is transposed, where the samples= (--samples) are."
        )
    return values


def _is_vector(array: Any) -> bool:
    return len(array.shape) == 1 or array.shape[1:] == (1,)


def _is_text(array: Any) -> bool:
    return array.dtype.kind in "OSUT"


def _find_matrices(url: str, arrays: Mapping[str, Any], reading: Reading) -> list[str]:
    def could_be_view(name: str, array: Any) -> bool:
        if array is None:
            return True
        is_id = _is_vector(array) and any(p.fullmatch(name.rpartition("/")[2]) for p in (_ROW_NAMES, _COLUMN_NAMES))
        return len(array.shape) == 2 and not _is_text(array) and not is_id

    names = [name for name, array in arrays.items() if name != reading.labels and could_be_view(name, array)]
    if not names:
        raise InputError(f"{url} holds no matrix, only: {listed(arrays) or 'nothing'}. Save one with two dimensions.")
    if len(names) > 1 and any(arrays[name] is not None and 1 in arrays[name].shape for name in names):
        raise InputError(f"One of {listed(names)} in {url} is a vector, and could be a view or labels. {_NAME_THEM}")
    return sorted(names, key=in_natural_order)


def _named(work: Workspace, view: View, path: str, vectors: Mapping[str, Any], flip: bool) -> View:
    """Take the IDs from the vectors in the matrix's own group, or in the nearest above it."""
    shape, groups = view.values.shape, {name: name.rpartition("/")[0] for name in vectors}
    near = [
        name
        for name, group in groups.items()
        if name != path and f"/{path}/".startswith(f"/{group}/".replace("//", "/"))
    ]
    patterns = (_ROW_NAMES, _COLUMN_NAMES)

    def find(axis: int) -> Ids | None:
        fitting = [name for name in near if vectors[name].shape[0] == shape[axis]]
        # In a square matrix, the names go by the axes as they are stored.
        allowed = [patterns[axis != flip]] if shape[0] == shape[1] else [patterns[axis], patterns[axis != flip]]
        found = [name for name in fitting if any(p.fullmatch(name.rpartition("/")[2]) for p in allowed)]
        if not found and axis == 0 and shape[0] != shape[1]:
            found = [name for name in fitting if _is_text(vectors[name])]
        found = [name for name in found if axis == 1 or _starts_distinct(vectors[name])]
        if not found:
            return None
        ids = store_names(work, vectors[max(sorted(found), key=lambda name: len(groups[name]))])
        return None if are_default_names(ids) else ids

    return replace(view, row_ids=find(0), column_ids=find(1))


def _starts_distinct(vector: Any) -> bool:
    first = vector[:_NAMES_PER_READ].ravel().tolist()
    return len(set(first)) == len(first)
