"""Several matrices about the same samples, read together block by block."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dmvf.kernels.blocks import Block, cast
from dmvf.storage.matrices import Matrix


class Views:
    def __init__(self, matrices: Sequence[Matrix], dtype: np.dtype) -> None:
        self.matrices, self.dtype = list(matrices), dtype
        self.n_rows = len(matrices[0])
        self.widths = [matrix.shape[1] for matrix in matrices]

    def read(self, rows: slice) -> list[Block]:
        with np.errstate(over="ignore"):  # The survey reports values too large for the dtype.
            return [cast(matrix.read(rows), self.dtype) for matrix in self.matrices]


class KeptViews(Views):
    """Views that fit in memory: each block is checked, converted and rearranged only once."""

    def __init__(self, views: Views) -> None:
        super().__init__(views.matrices, views.dtype)
        self._views = views
        self._blocks: dict[tuple[int, int], list[Any]] = {}

    def read(self, rows: slice) -> list[Any]:
        key = rows.start, rows.stop
        if key not in self._blocks:
            self._blocks[key] = self._views.read(rows)
        return self._blocks[key]
