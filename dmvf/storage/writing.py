"""Write matrices in a stream."""

import itertools
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from typing import Any

import numpy as np

from dmvf.errors import InputError
from dmvf.kernels.blocks import Block, Csr, slices
from dmvf.storage import files, metadata
from dmvf.storage.chunks import ArrayWriter
from dmvf.storage.collections import (
    as_dask_array,
    bands_of,
    is_dask,
    join_columns,
    strips_of,
    verify_own_sources,
)
from dmvf.storage.frames import column_names, frame_values, index_frames, is_dask_frame, partitions_of, reading_of
from dmvf.storage.ids import Ids, id_blocks, write_ids
from dmvf.storage.matrices import STREAM_BYTES, Matrix
from dmvf.storage.opening import ID_PARTS, as_matrix, lists_matrices, open_matrix
from dmvf.storage.pairing import only_count
from dmvf.storage.publishing import publish
from dmvf.storage.scratch import Scratch
from dmvf.storage.spelling import as_ids


def write_matrix(
    matrix: Any, path: files.Location, *, row_ids: Any = None, column_ids: Any = None, overwrite: bool = False
) -> Matrix:
    """Write a matrix as checksummed Zarr, and return it opened. The store appears whole or not at all.

    Parameters
    ----------
    matrix : NumPy, SciPy sparse, data frame, Dask or Zarr array, path of a store, or an iterable of row blocks
        Dense values become a Zarr array and sparse ones an AnnData-style CSR group, in their own dtype.
    path : path or URL
    row_ids, column_ids : whole numbers or text, or an iterator over arrays of them, optional
        The rows' and columns' own names. By default, those of a data frame or of a dmvf store.
    overwrite : bool
        Replace a store that dmvf wrote at `path`, once the new one is whole.
    """
    name = "the matrix"
    with publish(path, overwrite) as url, ExitStack() as stack:
        source, own = matrix if row_ids is not None else index_frames({name: matrix})[name], None
        if is_dask_frame(source):
            stack.callback((scratch := Scratch(url.rpartition("/")[0])).remove)
            own = store_frame(url, source, name, scratch)
        else:
            own = as_matrix(source, name) if _is_whole(source) else None
            write_blocks(url, blocks_of(source if own is None else own, name, url.rpartition("/")[0]))
        if own is not None:
            row_ids = own.row_ids if row_ids is None else row_ids
            column_ids = own.column_ids if column_ids is None else column_ids
        add_ids(url, row_ids, column_ids, None if own is None else own.reading)
    return open_matrix(path)


def add_ids(url: str, row_ids: Any, column_ids: Any, reading: dict[str, Any] | None = None) -> None:
    """Name the rows and columns of a matrix that is not published yet, and note how its file was read."""
    ids = {part: given for part, given in zip(ID_PARTS, (row_ids, column_ids), strict=True) if given is not None}
    for part, given in ids.items():
        write_ids(f"{url}/{part}", id_blocks(given))
    node, record = metadata.read_part(url)
    metadata.write(url, node, {**record, "ids": list(ids), **({"reading": reading} if reading else {})})
    as_matrix(url, "the matrix")  # Checks the number of IDs.


def store_frame(url: str, frame: Any, name: str, scratch: Scratch) -> Matrix:
    """Write a Dask frame's values at `url`, and its IDs to `scratch`.

    Both come from one computation, since another might give the rows in another order.
    """
    parts: list[Ids] = []

    def blocks() -> Iterator[Any]:
        for part in filter(len, partitions_of(frame)):
            parts.append(write_ids(scratch.new_folder(), id_blocks(as_ids(part.index))))
            yield frame_values(part, name)
        if not parts:
            raise InputError(f"{name} is empty: it has no rows.")

    matrix = store_blocks(url, blocks_of(blocks(), name), name)
    return named_as_frame(matrix, frame, itertools.chain.from_iterable(map(id_blocks, parts)), scratch)


def named_as_frame(matrix: Matrix, frame: Any, index: Iterator[np.ndarray], scratch: Scratch) -> Matrix:
    """Give a Dask frame's values its names. The parts of its `index` are written to `scratch`."""
    ids = write_ids(scratch.new_folder(), index)
    counts = frame.index.name is None and only_count(ids)
    matrix.has_default_index = counts
    return matrix.with_ids(None if counts else ids, column_names(frame)).with_reading(reading_of(frame))


def blocks_of(source: Any, name: str, work_dir: files.Location | None = None) -> Iterator[Block]:
    if _is_whole(source):
        yield from (source if isinstance(source, Matrix) else as_matrix(source, name)).stream()
        return
    parts = _computed(as_dask_array(source, name), name, work_dir) if is_dask(source) else source
    for index, part in enumerate(parts):
        yield from as_matrix(part, f"block {index} of {name}").stream()


def _computed(array: Any, name: str, work_dir: files.Location | None) -> Iterator[Any]:
    """Yield a Dask array's rows. If a band of its chunks is large, they are first stored strip by strip."""
    verify_own_sources(array)
    strips = strips_of(array)
    if len(strips) == 1:
        yield from bands_of(array)
        return
    scratch, stored = Scratch(work_dir), []
    try:
        for strip in strips:
            stored.append(store_blocks(scratch.new_folder(), blocks_of(bands_of(strip), name), name))
        for rows in slices(len(array), max(STREAM_BYTES // (array.shape[1] * array.dtype.itemsize), 1)):
            yield join_columns([matrix[rows] for matrix in stored])
    finally:
        scratch.remove()


def _is_whole(source: Any) -> bool:
    """Tell one matrix from a Dask collection or a series of blocks."""
    if isinstance(source, list | tuple):
        return not lists_matrices(source)
    is_array = hasattr(source, "shape") or hasattr(source, "attrs") or isinstance(source, str)
    return not is_dask(source) and (is_array or not isinstance(source, Iterable))


def store_blocks(url: str, blocks: Iterator[Block], name: str) -> Matrix:
    """Write a temporary matrix, and return it under the name that messages should use."""
    write_blocks(url, blocks)
    matrix = open_matrix(url)
    matrix.name = name
    return matrix


def write_blocks(url: str, blocks: Iterator[Block]) -> None:
    first = next(blocks, None)
    if first is None:
        raise InputError("There are no row blocks to write. Was the iterator used up already?")
    is_sparse, n_columns = isinstance(first, Csr), first.shape[1]
    blocks = _alike(itertools.chain([first], blocks), is_sparse, n_columns, first.dtype)
    if not is_sparse:
        dense = ArrayWriter(url, (n_columns,), first.dtype)
        for block in blocks:
            assert isinstance(block, np.ndarray)
            dense.append(block)
        dense.finish()
        return
    data = ArrayWriter(f"{url}/data", (), first.dtype)
    indices = ArrayWriter(f"{url}/indices", (), np.int32)
    indptr = ArrayWriter(f"{url}/indptr", (), np.int64)
    indptr.append(np.zeros(1, np.int64))
    n_values = 0
    for block in blocks:
        assert isinstance(block, Csr)
        data.append(block.data)
        indices.append(block.indices)
        indptr.append(block.indptr[1:] + n_values)
        n_values += len(block.data)
    data.finish()
    indices.finish()
    shape = [len(indptr.finish()) - 1, n_columns]
    anndata = {"encoding-type": "csr_matrix", "encoding-version": "0.1.0", "shape": shape}
    metadata.write(url, {"node_type": "group", "attributes": anndata}, {"kind": "csr", "shape": shape})


def _alike(blocks: Iterable[Block], is_sparse: bool, n_columns: int, dtype: np.dtype) -> Iterator[Block]:
    row = 0
    for block in blocks:
        problem = None
        if isinstance(block, Csr) != is_sparse:
            problem = "dense and sparse blocks are mixed"
        elif block.shape[1] != n_columns:
            problem = f"a block has {block.shape[1]} columns, and the first had {n_columns}"
        elif not np.can_cast(block.dtype, dtype):
            problem = f"a block holds {block.dtype}, which the first block's {dtype} cannot"
        if problem:
            raise InputError(f"At row {row}, {problem}. Make all blocks alike.")
        row += len(block)
        yield block
