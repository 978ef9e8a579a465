"""Spherical k-means on float32 rows of unit length, to sort them into cells of similar rows."""

import numpy as np

from dmvf.base.lloyd import lloyd
from dmvf.kernels.algebra.graphs import sum_by_target
from dmvf.kernels.algebra.lengths import unit_rows
from dmvf.kernels.algebra.sparse import transpose
from dmvf.kernels.blocks import Block, Csr, take
from dmvf.kernels.search.pruned_sums import largest_of_sums
from dmvf.search.scores import Candidates, Queries
from dmvf.search.top_k import TopK

# A sparse centre keeps its largest values, so that few centres share a feature and finding the nearest is quick.
_CENTRE_VALUES = 512
# In this many dimensions, one can be spared.
_MANY_COLUMNS = 16
# The last steps split no cells, so that the centres end at their rows' means.
_SETTLING_STEPS = 3


def place_centres(rows: Block, n_centres: int, n_steps: int) -> Candidates:
    ones, indices = np.ones(len(rows), np.float32), np.arange(len(rows), dtype=np.int32)
    # Non-negative dense rows all point much the same way. Centres with most of that direction would draw most rows.
    common = None if isinstance(rows, Csr) or rows.shape[1] < _MANY_COLUMNS else unit_rows((ones @ rows)[None])

    def as_centres(sums: Block) -> Candidates:
        if common is not None and isinstance(sums, np.ndarray):
            sums = sums - sums @ common.T * common
        return Queries.of(unit_rows(sums)).as_candidates()

    def assign(centres: Candidates) -> np.ndarray:
        return nearest_centres(rows, centres, 1)[:, 0].astype(np.int32)

    def assign_evenly(centres: Candidates) -> np.ndarray:
        return _split_largest(assign(centres), n_centres)

    def move(_: Candidates, homes: np.ndarray) -> Candidates:
        if isinstance(rows, Csr):
            members = transpose(Csr(ones, homes, np.arange(len(rows) + 1), n_centres))
            return as_centres(largest_of_sums(members, rows, _CENTRE_VALUES))
        sums = np.zeros((n_centres, rows.shape[1]), np.float32)
        sum_by_target(indices, homes, ones, rows, sums)
        return as_centres(sums)

    seeds = np.random.default_rng(0).choice(len(rows), n_centres, replace=False)
    centres = as_centres(take(rows, seeds))
    if n_steps > _SETTLING_STEPS:
        centres, _ = lloyd(centres, assign_evenly, move, n_steps - _SETTLING_STEPS)
    return lloyd(centres, assign, move, min(n_steps, _SETTLING_STEPS))[0]


def nearest_centres(rows: Block, centres: Candidates, n: int) -> np.ndarray:
    return TopK(len(rows), n, np.float32).search(Queries.of(rows), centres).indices


def _split_largest(homes: np.ndarray, n_cells: int) -> np.ndarray:
    """Give half of each outsize cell to a small one. A cell that outgrows a part is cut blindly."""
    sizes = np.bincount(homes, minlength=n_cells)
    order = np.argsort(sizes, kind="stable")
    for small, large in zip(order, order[::-1], strict=True):
        if sizes[large] <= max(1.5 * sizes.mean(), 2 * sizes[small]):
            break
        members = np.flatnonzero(homes == large)
        homes[members[len(members) // 2 :]] = small
    return homes
