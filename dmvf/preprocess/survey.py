"""The first pass over the data: refuse bad values, and measure the rest."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from dmvf.engine.engine import Engine
from dmvf.engine.passes import Pass, spec
from dmvf.engine.views import Views
from dmvf.errors import InputError
from dmvf.kernels.blocks import Block, Csr, cast, take, to_dense
from dmvf.kernels.values.checks import summarize
from dmvf.kernels.values.hashing import fingerprint
from dmvf.preprocess.weighting import add_nonzero_counts
from dmvf.storage.matrices import Matrix, to_scipy

# Each view's block, and which views each row has, or None if it has all. A missing row is zeros.
PresentBlocks = tuple[list[Block], np.ndarray | None]
_SPARSE_SHARE = 0.1


@dataclass
class Summary:
    """What the first pass learns of one view."""

    n_rows: int = 0  # that have the view
    total: float = 0.0
    squares: float = 0.0
    n_negative: int = 0
    n_positive: int = 0
    digest: int = 0
    # Only of the views that are counted: the rows that use each column, and fingerprints that differ if any rows do.
    column_counts: np.ndarray | None = None
    distinct: list[int] = field(default_factory=list)

    @property
    def counts(self) -> np.ndarray:
        assert self.column_counts is not None
        return self.column_counts

    @property
    def is_sparse(self) -> bool:
        """Whether few values are non-zero, however they are stored."""
        return self.n_negative + self.n_positive < _SPARSE_SHARE * self.n_rows * len(self.counts)

    @property
    def varies(self) -> bool:
        return len(set(self.distinct)) > 1

    def identity(self, shape: tuple[int, ...]) -> str:
        """Describe the matrix for a checkpoint, in a way that changes with any of its values."""
        return f"{shape[0]} × {shape[1]} with fingerprint {self.digest % 2**64:016x}"

    def add(
        self, name: str, block: Block, present: np.ndarray | None, first_row: int, non_negative: bool, with_digest: bool
    ) -> None:
        total, squares, n_negative, n_positive = check_values(name, block, first_row, non_negative)
        self.total += total
        self.squares += squares
        self.n_negative += n_negative
        self.n_positive += n_positive
        if with_digest:
            self.digest += fingerprint(block, first_row)
            if present is not None and not present.all():
                self.digest += fingerprint((~present[:, None]).astype(float), first_row)
        block = block if present is None else present_rows(block, present)
        self.n_rows += len(block)
        if self.column_counts is not None and len(block):
            add_nonzero_counts(self.column_counts, block)
            self._look_for_variety(block)

    def _look_for_variety(self, block: Block) -> None:
        if not self.varies:
            self._note([to_dense(block[:1]), to_dense(block[len(block) - 1 :])])
        if not self.varies:
            extremes = to_scipy(block).min(axis=0), to_scipy(block).max(axis=0)
            self._note([row.toarray() if isinstance(block, Csr) else row for row in extremes])

    def _note(self, rows: Sequence[np.ndarray]) -> None:
        # Adding 0 makes −0 the same as 0.
        self.distinct = [*{fingerprint(row.reshape(1, -1) + 0, 0) for row in rows}.union(self.distinct)]


@dataclass
class Survey:
    views: tuple[Summary, ...]
    n_usable: int = 0  # rows that have any view


def survey(
    engine: Engine,
    views: Views,
    *,
    non_negative: bool,
    with_digest: bool,
    n_counted: int = 0,
    read: Callable[[slice], PresentBlocks] | None = None,
) -> Survey:
    """The first `n_counted` views also get their columns counted. `read` is for views that some rows lack."""
    rows = read or partial(_read_complete, views), range(views.n_rows)
    names = [matrix.name for matrix in views.matrices]
    return engine.run(surveying(views.widths, n_counted), rows, [names, non_negative, with_digest])


def surveying(widths: Sequence[int], n_counted: int) -> Pass:
    counts = (spec(width, dtype=np.int64) if view < n_counted else None for view, width in enumerate(widths))
    return Pass(summarize_views, sums=Survey(tuple(Summary(column_counts=own) for own in counts)))


def summarize_views(
    data: PresentBlocks, rows: range, names: Sequence[str], non_negative: bool, with_digest: bool, found: Survey
) -> None:
    blocks, present = data
    found.n_usable += len(rows) if present is None or present.all() else int(np.count_nonzero(present.any(axis=1)))
    for view, (name, block, summary) in enumerate(zip(names, blocks, found.views, strict=True)):
        summary.add(name, block, None if present is None else present[:, view], rows.start, non_negative, with_digest)


def present_rows(block: Block, present: np.ndarray) -> Block:
    return block if present.all() else take(block, np.flatnonzero(present))


def survey_here(matrix: Matrix, dtype: np.dtype) -> Summary:
    """Survey a non-negative matrix on the driver."""
    summary, row = Summary(), 0
    for block in matrix.stream():
        summary.add(matrix.name, cast(block, dtype), None, row, non_negative=True, with_digest=True)
        row += len(block)
    return summary


def read_valid(views: Views, rows: slice, non_negative: bool) -> list[Block]:
    """Read blocks that have not been surveyed."""
    blocks = views.read(rows)
    for matrix, block in zip(views.matrices, blocks, strict=True):
        check_values(matrix.name, block, rows.start, non_negative)
    return blocks


def check_values(name: str, block: Block, first_row: int, non_negative: bool) -> tuple[float, float, int, int]:
    """Return the block's sum, sum of squares and counts of negative and positive values, or name a bad value."""
    values = block.data if isinstance(block, Csr) else block.reshape(-1)
    total, squares, n_negative, n_positive = summarize(values)
    # Squares are summed over many rows, and must not overflow.
    largest = float(np.finfo(values.dtype).max) ** 0.5 / 1e6
    if squares <= largest**2 and not (non_negative and n_negative):
        return total, squares, n_negative, n_positive
    bad = ~(np.abs(values) <= largest) | (non_negative & (values < 0))
    if not bad.any():
        return total, squares, n_negative, n_positive
    entry = int(np.argmax(bad))
    if isinstance(block, Csr):
        row, column = int(np.searchsorted(block.indptr, entry, "right")) - 1, int(block.indices[entry])
    else:
        row, column = divmod(entry, block.shape[1])
    value, place = values[entry], f"at row {first_row + row}, column {column} (counting from 0)"
    if np.isnan(value):
        raise InputError(f"{name} has NaN {place}. Fill in the missing values, or drop their rows.")
    if np.isinf(value):
        raise InputError(f"{name} has infinity, or a value too large for {values.dtype}, {place}. Replace it.")
    if abs(value) > largest:
        mend = 'Rescale the data, or use dtype="float64".' if values.dtype == np.float32 else "Rescale the data."
        raise InputError(f"{name} has {value:g} {place}; the limit in {values.dtype} is {largest:.0e}. {mend}")
    raise InputError(
        f"Negative values in data: {name} has {value:g} {place}. LCE needs non-negative input: shift or clip it."
    )


def _read_complete(views: Views, rows: slice) -> PresentBlocks:
    return views.read(rows), None
