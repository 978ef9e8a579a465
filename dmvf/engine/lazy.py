"""Per-sample results as Dask arrays, which any scheduler can compute."""

import uuid
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from dmvf.engine.layout import read_rows
from dmvf.engine.lending import Lent
from dmvf.storage.chunks import ChunkedArray, rows_per_chunk
from dmvf.storage.ids import TextArray, id_slices


def as_dask(rows: np.ndarray | ChunkedArray | TextArray) -> Any:
    """Wrap a per-sample array lazily. Its scratch files last as long as the result does."""
    stored = rows.chunk_rows if isinstance(rows, ChunkedArray) else 1
    height = stored * max(8 * rows_per_chunk(rows.shape[1:], rows.dtype) // stored, 1)
    heights = tuple(run.stop - run.start for run in id_slices(rows)) if isinstance(rows, TextArray) else height
    return lazy_rows(rows if isinstance(rows, np.ndarray) else Lent(rows), rows.shape, rows.dtype, heights)


def lazy_rows(
    source: Callable[[slice], np.ndarray] | Any, shape: tuple[int, ...], dtype: np.dtype, heights: Any
) -> Any:
    """Return a Dask array whose chunks are read from `source` when they are computed."""
    import dask.array

    return dask.array.map_blocks(
        partial(_read_chunk, source),
        chunks=dask.array.core.normalize_chunks((heights, *shape[1:]), shape),
        meta=np.empty((0,) * len(shape), dtype),
        dtype=dtype,
        name=f"dmvf-rows-{uuid.uuid4().hex}",
    )


def _read_chunk(source: Any, block_info: Any = None) -> np.ndarray:
    return read_rows(source, slice(*block_info[None]["array-location"][0]))
