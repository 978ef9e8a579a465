"""Rows drawn from all over the data. Files are often sorted by class, so the first block is no sample."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from dmvf.engine.engine import Engine
from dmvf.engine.views import Views
from dmvf.kernels.blocks import Block, stack, take
from dmvf.storage.matrices import Matrix

_SAMPLE_BYTES = 48 << 20


def sample_size(matrices: Sequence[Matrix], n_clusters: int) -> int:
    """Return enough rows to place the clusters. It depends on no budget, so that the start does not."""
    wanted = min(max(4096, 20 * n_clusters), max(_SAMPLE_BYTES // _row_bytes(matrices, 4), 4 * n_clusters))
    return min(wanted, len(matrices[0]))


def sample_bytes(matrices: Sequence[Matrix], n_clusters: int, dtype: np.dtype) -> int:
    """Return the memory for gathering a sample."""
    return 2 * sample_size(matrices, n_clusters) * _row_bytes(matrices, dtype.itemsize)


def draw_rows(engine: Engine, views: Views, size: int, random: np.random.Generator) -> list[Block]:
    return take_rows(engine, views, np.sort(random.choice(views.n_rows, size, replace=False)))


def take_rows(engine: Engine, views: Views, wanted: np.ndarray) -> list[Block]:
    """Return the rows with these ascending numbers, for each view. Other blocks are not read."""
    parts = engine.collect(partial(_take_from_block, views, wanted))
    return [stack(blocks) for blocks in zip(*parts, strict=True)]


def _take_from_block(views: Views, wanted: np.ndarray, rows: slice) -> list[Block] | None:
    here = wanted[slice(*np.searchsorted(wanted, [rows.start, rows.stop]))] - rows.start
    return [take(block, here) for block in views.read(rows)] if len(here) else None


def _row_bytes(matrices: Sequence[Matrix], itemsize: int) -> int:
    return sum(m.n_values * (itemsize + 4 * m.is_sparse) // len(m) + 8 for m in matrices)
