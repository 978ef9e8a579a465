"""Several matrices about the same samples, read together block by block."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dmvf.engine.block_store import Priority
from dmvf.engine.placed import Kept
from dmvf.engine.shelves import Shelf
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
    """Views whose blocks are checked, converted and rearranged only once, as far as memory allows."""

    def __init__(self, views: Views, shelf: Shelf) -> None:
        super().__init__(views.matrices, views.dtype)
        self._kept = Kept(views, shelf, Priority.DERIVED)

    def read(self, rows: slice) -> list[Any]:
        return self._kept.read(rows)
