"""Reading views that some samples lack."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dmvf.engine.engine import Engine
from dmvf.engine.views import Views
from dmvf.errors import InputError, listed
from dmvf.kernels.blocks import Block, Csr, to_dense
from dmvf.kernels.values.weighting import to_sparse
from dmvf.preprocess.survey import check_values
from dmvf.preprocess.weighting import Weighting
from dmvf.storage.matrices import Matrix
from dmvf.storage.missing import cleared, missing_rows
from dmvf.storage.pairing import require_same_ids


class Samples(Views):
    """Views in which a missing row reads as zeros, and counts read as weighted sparse rows.

    `mask[i, v]` is 1 if sample i has view v. `idf` holds each column's weight for a view of counts, else None.
    """

    def __init__(
        self,
        matrices: Sequence[Matrix],
        dtype: np.dtype,
        mask: Matrix | None,
        idf: Sequence[np.ndarray | None] | None = None,
    ) -> None:
        super().__init__(matrices, dtype)
        self.mask, self.idf = mask, idf or [None] * len(matrices)

    def read(self, rows: slice) -> list[Block]:
        return self.weigh(self.read_unweighted(rows)[0])

    def read_unweighted(self, rows: slice, check: bool = False) -> tuple[list[Block], np.ndarray]:
        """Return the blocks, and which views each row has. `check` refuses bad values."""
        blocks, present = super().read(rows), self._read_mask(rows)
        empty = np.zeros_like(present)
        for view, (matrix, idf) in enumerate(zip(self.matrices, self.idf, strict=True)):
            present[missing_rows(blocks[view]), view] = False
            blocks[view] = cleared(blocks[view], present[:, view])
            if check:
                check_values(matrix.name, blocks[view], rows.start, non_negative=False)
            if idf is not None:
                blocks[view] = counts = to_sparse(blocks[view])
                empty[:, view] = np.diff(counts.indptr) == 0
                if check:
                    _require_counts(matrix.name, counts, rows.start)
        if empty.any():
            # A row without counts says nothing about its sample, so it is used only if the sample has no other.
            present &= ~(empty & (present & ~empty).any(axis=1, keepdims=True))
        return blocks, present

    def weigh(self, blocks: Sequence[Block]) -> list[Block]:
        return weigh_counts(blocks, self.idf)

    def _read_mask(self, rows: slice) -> np.ndarray:
        if self.mask is None:
            return np.ones((rows.stop - rows.start, len(self.matrices)), bool)
        values = to_dense(self.mask.read(rows))
        if (wrong := (values != 0) & (values != 1)).any():
            raise InputError(
                f"{self.mask.name} has {values[wrong][0]:g} at row {rows.start + np.nonzero(wrong)[0][0]}. "
                "It must hold 1 or True where a sample has a view, and 0 or False where it has not."
            )
        return np.ascontiguousarray(values != 0)


def weigh_counts(blocks: Sequence[Block], idf: Sequence[np.ndarray | None]) -> list[Block]:
    pairs = zip(blocks, idf, strict=True)
    return [block if own is None else Weighting(own, "log1p", unit_rows=True).apply(block) for block, own in pairs]


def open_mask(engine: Engine, mask: Any, views: Sequence[Matrix], view_names: Sequence[str] | None) -> list[Matrix]:
    """Return a list of the mask, or an empty one."""
    if mask is None:
        return []
    opened = engine.open({"mask": mask})
    if opened[0].shape != (len(views[0]), len(views)):
        raise InputError(
            f"mask has shape {opened[0].shape}. It needs a row for each sample and a column for each view: "
            f"{(len(views[0]), len(views))}."
        )
    require_same_ids([*views, *opened])
    columns = [] if opened[0].column_ids is None else list(map(str, opened[0].column_ids[:]))
    if view_names and columns != list(view_names) and sorted(columns) == sorted(view_names):
        raise InputError(f"mask has the columns {listed(columns)}. Put them in the views' order: {listed(view_names)}.")
    return opened


def prepare_samples(
    engine: Engine,
    matrices: Sequence[Matrix],
    has_mask: bool,
    idf: Sequence[np.ndarray | None] | None = None,
    repeated: bool = False,
) -> Samples:
    """`matrices` are the planned views, and then the mask if there is one."""
    views = engine.prepare(matrices, repeated)
    mask = views.pop() if has_mask else None
    return Samples(views, np.dtype(engine.plan.dtype), mask, idf)


def _require_counts(name: str, block: Csr, first_row: int) -> None:
    if block.data.min(initial=0) < 0:
        row = first_row + np.searchsorted(block.indptr, np.argmax(block.data < 0), "right") - 1
        raise InputError(
            f"{name} has a negative value at row {row}, but the fit weighted it as counts. "
            "Clip it at 0, or fit with preprocess=None."
        )
