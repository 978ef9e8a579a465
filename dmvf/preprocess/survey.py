"""The first pass over the data: refuse bad values, and measure the rest."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from dmvf.engine.engine import Engine
from dmvf.engine.views import Views
from dmvf.errors import InputError
from dmvf.kernels.blocks import Block, Csr, cast
from dmvf.kernels.values.checks import summarize
from dmvf.kernels.values.hashing import fingerprint
from dmvf.preprocess.weighting import add_nonzero_counts
from dmvf.storage.matrices import Matrix


@dataclass
class Summary:
    """Sums over one matrix."""

    total: float = 0.0
    squares: float = 0.0
    n_positive: int = 0
    digest: int = 0
    column_counts: np.ndarray | None = None  # the rows that use each column, if asked for

    def add(self, name: str, block: Block, first_row: int, non_negative: bool, with_digest: bool) -> None:
        total, squares, n_positive = check_values(name, block, first_row, non_negative)
        self.total += total
        self.squares += squares
        self.n_positive += n_positive
        self.digest += fingerprint(block, first_row) if with_digest else 0
        if self.column_counts is not None:
            add_nonzero_counts(self.column_counts, block)

    def identity(self, shape: tuple[int, ...]) -> str:
        """Describe the matrix for a checkpoint, in a way that changes with any of its values."""
        return f"{shape[0]} × {shape[1]} with fingerprint {self.digest % 2**64:016x}"


def survey(
    engine: Engine, views: Views, *, non_negative: bool, with_digest: bool, n_counted: int = 0
) -> tuple[Summary, ...]:
    """The first `n_counted` views also get their columns counted."""
    step = partial(_survey_block, views, non_negative, with_digest)
    return engine.map_reduce(step, partial(_new_summaries, views.widths, n_counted))


def survey_here(matrix: Matrix, dtype: np.dtype) -> Summary:
    """Survey a non-negative matrix on the driver."""
    summary, row = Summary(), 0
    for block in matrix.stream():
        summary.add(matrix.name, cast(block, dtype), row, non_negative=True, with_digest=True)
        row += len(block)
    return summary


def read_valid(views: Views, rows: slice, non_negative: bool) -> list[Block]:
    """Read blocks that have not been surveyed."""
    blocks = views.read(rows)
    for matrix, block in zip(views.matrices, blocks, strict=True):
        check_values(matrix.name, block, rows.start, non_negative)
    return blocks


def check_values(name: str, block: Block, first_row: int, non_negative: bool) -> tuple[float, float, int]:
    """Return the block's sum, sum of squares and count of positive values, or name its first bad value."""
    values = block.data if isinstance(block, Csr) else block.reshape(-1)
    total, squares, n_negative, n_positive = summarize(values)
    # Squares are summed over many rows, and must not overflow.
    largest = float(np.finfo(values.dtype).max) ** 0.5 / 1e6
    if squares <= largest**2 and not (non_negative and n_negative):
        return total, squares, n_positive
    bad = ~(np.abs(values) <= largest) | (non_negative & (values < 0))
    if not bad.any():
        return total, squares, n_positive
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


def _new_summaries(widths: Sequence[int], n_counted: int) -> tuple[Summary, ...]:
    counts = (np.zeros(width, np.int64) if view < n_counted else None for view, width in enumerate(widths))
    return tuple(Summary(column_counts=view_counts) for view_counts in counts)


def _survey_block(
    views: Views, non_negative: bool, with_digest: bool, rows: slice, summaries: tuple[Summary, ...]
) -> None:
    for matrix, block, summary in zip(views.matrices, views.read(rows), summaries, strict=True):
        summary.add(matrix.name, block, rows.start, non_negative, with_digest)
