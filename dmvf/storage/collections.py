"""Dask collections as input. They are computed once, a little at a time, and never inside a task."""

import math
from collections.abc import Iterator
from typing import Any

import dask
import numpy as np
import scipy.sparse

from dmvf.errors import InputError
from dmvf.storage.frames import BATCH_BYTES
from dmvf.storage.instances import is_instance
from dmvf.storage.matrices import require_matrix
from dmvf.storage.opening import as_matrix


def is_dask(source: Any) -> bool:
    return dask.is_dask_collection(source)


def as_dask_array(source: Any, name: str) -> Any:
    """Return a Dask array of known shape."""
    from dask.array import asarray

    if not hasattr(type(source), "shape"):
        raise InputError(f"{name} is a Dask {type(source).__name__}. Make it a Dask array, or compute it.")
    if getattr(source, "indexes", None):  # xarray
        raise InputError(f"{name} would lose its coordinates. Pass its to_pandas(), or without names its data.")
    array = source.to_dask_array() if hasattr(source, "to_dask_array") else asarray(source)
    if math.isnan(array.size):
        array = array.copy().compute_chunk_sizes()
    require_matrix(name, array.shape, array.dtype)
    return array


def strips_of(array: Any) -> list[Any]:
    """Split the columns, between chunks, so that a band of each strip's rows is about one batch."""
    from dask.array.utils import meta_from_array

    chunk_bytes = max(array.chunks[0]) * max(array.chunks[1]) * array.dtype.itemsize
    if scipy.sparse.issparse(meta_from_array(array)):  # Their size is unknown, and usually far less.
        return [array]
    step = max(BATCH_BYTES // max(chunk_bytes, 1), 1)
    return [array.blocks[:, first : first + step] for first in range(0, array.numblocks[1], step)]


def bands_of(array: Any) -> Iterator[Any]:
    """Compute a Dask array's bands of rows."""
    bands = array.to_delayed().tolist()
    at_once = max(BATCH_BYTES // max(max(array.chunks[0]) * array.shape[1] * array.dtype.itemsize, 1), 1)
    for first in range(0, len(bands), at_once):
        yield from map(join_columns, dask.compute(*bands[first : first + at_once]))


def join_columns(parts: list[Any]) -> Any:
    if len(parts) == 1:
        return parts[0]
    return scipy.sparse.hstack(parts) if scipy.sparse.issparse(parts[0]) else np.ma.hstack(parts)


def verify_own_sources(array: Any) -> None:
    """`dask.array.from_zarr` would read a lost chunk of a dmvf store as the fill value, so check those first."""
    originals = (layer for name, layer in array.dask.layers.items() if name.startswith("original-"))
    for source in (source for layer in originals for source in layer.values()):
        if is_instance(source, "zarr", "Array") and "dmvf" in source.attrs and source.ndim == 2:
            for _ in as_matrix(source, "the Dask array's store").stream():
                pass
