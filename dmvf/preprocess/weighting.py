"""Weigh a view's values as its blocks are read, so that no weighted copy is stored. Zeros stay zeros."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from dmvf.engine.views import Views
from dmvf.kernels.blocks import Block, Csr, slices
from dmvf.kernels.values import weighting

_DAMPINGS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "log1p": np.log1p,
    "1+log": lambda x: x if x.max() <= 1 else np.log(np.maximum(x, 1)) + np.minimum(x, 1),
}
_PART_VALUES = 1 << 15


@dataclass(frozen=True)
class Weighting:
    """x ← damping(x)·scales, then rows of unit length if asked. "1+log" is 1 + ln x above 1, and x below."""

    scales: np.ndarray  # one for each column, in the blocks' dtype
    damping: str = "none"
    unit_rows: bool = False

    def apply(self, block: Block) -> Block:
        values = block.data if isinstance(block, Csr) else block
        out = np.empty(values.shape, values.dtype)
        if self.damping != "none":
            _damp(self.damping, values, out)
            values = out
        if isinstance(block, Csr):
            weighting.scale_sparse(values, block.indices, block.indptr, self.scales, self.unit_rows, out)
            return Csr(out, block.indices, block.indptr, block.n_columns)
        weighting.scale_dense(values, self.scales, self.unit_rows, out)
        return out


class WeightedViews(Views):
    """A weighted block is a new array: plan for it with `Needs(weighted=True)`."""

    def __init__(self, views: Views, weightings: Sequence[Weighting | None]) -> None:
        super().__init__(views.matrices, views.dtype)
        self._views, self._weightings = views, weightings

    def read(self, rows: slice) -> list[Block]:
        pairs = zip(self._views.read(rows), self._weightings, strict=True)
        return [block if rule is None else rule.apply(block) for block, rule in pairs]


def add_nonzero_counts(counts: np.ndarray, block: Block) -> None:
    if isinstance(block, Csr):
        weighting.count_sparse(counts, block.data, block.indices)
    else:
        weighting.count_dense(counts, block)


def _damp(damping: str, values: np.ndarray, out: np.ndarray) -> None:
    """Small counts, the usual values, are faster to look up than to take the logarithm of."""
    values, out, table = values.reshape(-1), out.reshape(-1), _damped_counts(damping, values.dtype)
    for part in slices(len(values), _PART_VALUES):
        if not weighting.look_up(values[part], table, out[part]):
            out[part] = _DAMPINGS[damping](values[part])


@cache
def _damped_counts(damping: str, dtype: np.dtype) -> np.ndarray:
    return _DAMPINGS[damping](np.arange(1024, dtype=dtype))
