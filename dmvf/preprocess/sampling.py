"""Rows drawn from all over the data. Files are often sorted by class, so the first block is no sample."""

from functools import partial

import numpy as np

from dmvf.engine.engine import Engine
from dmvf.engine.views import Views
from dmvf.kernels.blocks import Block, stack, take

_SAMPLE_BYTES = 48 << 20


def sample_size(row_bytes: int, n_rows: int, n_clusters: int) -> int:
    """Return enough rows to place the clusters. It depends on no budget, so that the start does not."""
    return min(max(4096, 20 * n_clusters), max(_SAMPLE_BYTES // max(row_bytes, 1), 4 * n_clusters), n_rows)


def sample_values(n_values: int, n_rows: int, n_clusters: int) -> int:
    """Return the most float32 values in a sample whose rows have up to `n_values`."""
    wanted = max(min(max(4096, 20 * n_clusters) * n_values, _SAMPLE_BYTES // 4), 4 * n_clusters * n_values)
    return min(wanted, n_rows * n_values)


def draw_rows(engine: Engine, views: Views, size: int, random: np.random.Generator) -> list[Block]:
    return take_rows(engine, views, np.sort(random.choice(views.n_rows, size, replace=False)))


def take_rows(engine: Engine, views: Views, wanted: np.ndarray) -> list[Block]:
    """Return the rows with these ascending indices, for each view. Other blocks are not read."""
    parts = engine.collect(partial(_take_from_block, views, wanted))
    return [stack(blocks) for blocks in zip(*parts, strict=True)]


def _take_from_block(views: Views, wanted: np.ndarray, rows: slice) -> list[Block] | None:
    here = wanted[slice(*np.searchsorted(wanted, [rows.start, rows.stop]))] - rows.start
    return [take(block, here) for block in views.read(rows)] if len(here) else None
