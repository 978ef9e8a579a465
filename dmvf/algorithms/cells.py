"""Spherical k-means on float32 rows of unit length, to sort them into cells of similar rows."""

import numpy as np

from dmvf.algorithms.ranking import Best, Candidates, Queries, unit_rows
from dmvf.kernels.blocks import Block, Csr, take
from dmvf.kernels.graphs import sum_by_target
from dmvf.kernels.largest import largest_of_sums
from dmvf.kernels.products import transpose

# A sparse centre keeps its largest values, so that few centres share a feature and finding the nearest is quick.
_CENTRE_VALUES = 256
# In this many dimensions, one can be spared.
_MANY_COLUMNS = 16


def place_centres(rows: Block, n_centres: int, n_steps: int) -> Candidates:
    ones, numbers = np.ones(len(rows), np.float32), np.arange(len(rows), dtype=np.int32)
    # Non-negative dense rows all point much the same way. Centres with most of that direction would draw most rows.
    common = None if isinstance(rows, Csr) or rows.shape[1] < _MANY_COLUMNS else unit_rows((ones @ rows)[None])

    def as_centres(sums: Block) -> Candidates:
        if common is not None and isinstance(sums, np.ndarray):
            sums = sums - sums @ common.T * common
        return Queries.of(unit_rows(sums)).as_candidates()

    centres = as_centres(take(rows, np.random.default_rng(0).choice(len(rows), n_centres, replace=False)))
    for _ in range(n_steps):
        homes = nearest_centres(rows, centres, 1)[:, 0].astype(np.int32)
        if isinstance(rows, Csr):
            members = transpose(Csr(ones, homes, np.arange(len(rows) + 1), n_centres))
            centres = as_centres(largest_of_sums(members, rows, _CENTRE_VALUES))
        else:
            sum_by_target(numbers, homes, ones, rows, sums := np.zeros((n_centres, rows.shape[1]), np.float32))
            centres = as_centres(sums)
    return centres


def nearest_centres(rows: Block, centres: Candidates, n: int) -> np.ndarray:
    return Best(len(rows), n, np.float32).search(Queries.of(rows), centres).numbers
