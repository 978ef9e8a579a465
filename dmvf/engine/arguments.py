"""Name, check and describe the matrices that a user passes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from dmvf.errors import InputError
from dmvf.storage.annotated import is_mudata, modalities_of, require_same_cells
from dmvf.storage.matrices import Matrix
from dmvf.storage.opening import lists_matrices


def name_views(views: Any, noun: str) -> dict[str, Any]:
    """Label one matrix, a list of them or a dict of them, for use in messages."""
    views = spread_modalities(views)
    if not is_several(views):
        return {noun: views}
    if not len(views):
        raise InputError(f"There is no {noun}: the list is empty. Pass at least one matrix.")
    keys = views.items() if is_named(views) else enumerate(views)
    named = {f"{noun} {key!r}": view for key, view in keys}
    require_same_cells(named)
    return named


def spread_modalities(views: Any) -> Any:
    """Replace each MuData by its modalities. Alone, it stands for a dict of them."""
    if is_mudata(views):
        return modalities_of(views)
    if is_named(views) and any(map(is_mudata, views.values())):
        return {
            f"{key}/{name}" if name else key: part
            for key, view in views.items()
            for name, part in (modalities_of(view) if is_mudata(view) else {"": view}).items()
        }
    if isinstance(views, list | tuple) and is_several(views):
        return [part for view in views for part in (modalities_of(view).values() if is_mudata(view) else [view])]
    return views


def is_named(views: Any) -> bool:
    """Tell a dict of matrices from SciPy's `dok_array`, which is a dict too."""
    return isinstance(views, Mapping) and not hasattr(views, "shape")


def is_several(views: Any) -> bool:
    """Tell a collection of matrices from one matrix written as a list of rows."""
    if not isinstance(views, list | tuple):
        return is_named(views) or is_mudata(views)
    return not views or lists_matrices(views)


def require_same_rows(shapes: Mapping[str, tuple[int, ...]]) -> None:
    (first, (n_rows, n_columns)), *_ = shapes.items()
    for name, shape in shapes.items():
        if 0 in shape:
            lacking = "sample(s)" if shape[0] == 0 else "feature(s)"
            raise InputError(f"{name} is empty: it has 0 {lacking} (shape={shape}) while a minimum of 1 is required.")
        if shape[0] != n_rows:
            if n_rows == shape[1] or n_columns in shape:
                suspect = name if n_rows == shape[1] else first if n_columns == shape[0] else "each"
                mend = f"It looks as if {suspect} is transposed: samples must be in rows."
            else:
                mend = "Give every matrix one row for each sample, in the same order, as dmvf.open_files does by ID."
            raise InputError(
                f"{first} has {n_rows} rows and {name} has {shape[0]} (shapes {(n_rows, n_columns)} and {shape}). "
                + mend
            )


def choose_dtype(requested: Any, matrices: Sequence[Matrix]) -> np.dtype:
    """Unless one is requested: float32 if the inputs' only floats are that narrow, otherwise float64."""
    if requested is not None:
        return np.dtype(requested)
    sizes = [matrix.dtype.itemsize for matrix in matrices if matrix.dtype.kind == "f"]
    return np.dtype(np.float32 if sizes and max(sizes) <= 4 else np.float64)


def is_lazy(matrices: Sequence[Matrix]) -> bool:
    return not all(matrix.in_memory for matrix in matrices)
