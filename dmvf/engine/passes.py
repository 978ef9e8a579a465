"""How a pass over the rows is declared, and the memory that follows from declarations."""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from dmvf.kernels.blocks import padded_width, padded_zeros


@dataclass(frozen=True)
class Spec:
    """An array that does not exist yet, or one row of a per-sample array."""

    shape: tuple[int, ...]
    dtype: np.dtype
    padded: bool  # whether rows fill whole cache lines, as the products need
    fill: float

    @property
    def nbytes(self) -> int:
        shape = (*self.shape[:-1], padded_width(self.shape[-1], self.dtype)) if self.padded else self.shape
        return math.prod(shape) * self.dtype.itemsize


def spec(*shape: int, dtype: DTypeLike = float, padded: bool = False, fill: float = 0) -> Any:
    """Describe an array. The result can stand wherever the array will, such as in a dataclass of sums."""
    return Spec(tuple(map(int, shape)), np.dtype(dtype), padded, fill)


@dataclass(frozen=True)
class Pass:
    """What to do with each block of rows: `step(*blocks, *shared, total)`.

    The step gets a block of each of the run's `rows`, then the run's `shared` values, and changes none of them.
    It returns a block for each of `writes`, and adds its share to `total`, which is one task's copy of `sums`.
    If there are no `sums`, it gets no `total`. If there are no `writes` either, its results are listed in order.
    A step that `fills` gets an empty block of its one result as its last argument, which spares a wide result a copy.

    The other fields are for the plan alone. Memory is given as specs, arrays or counts of bytes, also in tuples.
    """

    step: Callable[..., Any]
    reads: tuple[Spec, ...] = ()  # a row of each per-sample array; the engine knows the input matrices
    shares: Any = ()
    writes: tuple[Spec, ...] = ()  # a row of each
    sums: Any = None  # specs and numbers, in tuples and dataclasses; or a list, to which the step appends
    fills: bool = False
    row_temporaries: Any = ()
    task_temporaries: Any = ()
    rank: int = 0  # multiply-adds for each value of the input
    row_work: int = 0  # further multiply-adds for each row


@dataclass(frozen=True)
class Needs:
    """What a job needs beside its input. Sizes are in bytes."""

    row_bytes: int = 0  # for each row of a block
    sample_bytes: int = 0  # per-sample arrays that exist at one time, for each row of the data
    shared_bytes: int = 0  # what every task reads
    total_bytes: int = 0  # a task's sums
    task_bytes: int = 0  # those, and its temporaries
    driver_bytes: int = 0  # what is shared, one total, and what only the driver holds
    rank: int = 0
    row_work: int = 0
    shuffle_bytes: int = 0  # the rows that are on their way between tasks
    reserved_bytes: int = 0  # for what follows the passes, if their results stay in memory
    weighted: bool = False  # whether each block is copied to weigh it
    passes: str = ""  # their number, in words

    @classmethod
    def of(cls, *passes: Pass, driver: Any = (), **more: Any) -> "Needs":
        """Derive the needs of passes whose results exist together, beside what the `driver` holds."""

        def most(*fields: str) -> int:
            return max(size_of([getattr(one, field) for field in fields]) for one in passes)

        return cls(
            row_bytes=most("reads", "writes", "row_temporaries"),
            sample_bytes=most("reads") + size_of([one.writes for one in passes]),
            shared_bytes=most("shares"),
            total_bytes=most("sums"),
            task_bytes=most("sums", "task_temporaries"),
            driver_bytes=most("shares", "sums") + size_of(driver),
            rank=most("rank"),
            row_work=most("row_work"),
            **more,
        )

    def __or__(self, other: "Needs") -> "Needs":
        """Return the needs of two stages, of which one follows the other."""
        return Needs(**{name: max(value, getattr(other, name)) for name, value in vars(self).items()})

    def holding(self, driver: Any) -> "Needs":
        """Add what the driver holds through all stages."""
        return dataclasses.replace(self, driver_bytes=self.driver_bytes + size_of(driver))


def size_of(memory: Any) -> int:
    """Add up specs, arrays and counts of bytes."""
    if hasattr(memory, "nbytes") and not isinstance(memory, np.integer):
        return memory.nbytes
    if dataclasses.is_dataclass(memory):
        return size_of([value for value in vars(memory).values() if not isinstance(value, int)])
    if isinstance(memory, tuple | list):
        return sum(map(size_of, memory))
    return int(memory) if isinstance(memory, int | np.integer) else 0


def allocate(sums: Any) -> Any:
    """Return a copy with an array in place of each spec."""
    if isinstance(sums, Spec):
        if sums.padded:
            return padded_zeros(sums.shape[0], sums.shape[1], sums.dtype)
        return np.full(sums.shape, sums.fill, sums.dtype) if sums.fill else np.zeros(sums.shape, sums.dtype)
    if dataclasses.is_dataclass(sums):
        copy = object.__new__(type(sums))
        vars(copy).update({name: allocate(value) for name, value in vars(sums).items()})
        return copy
    return type(sums)(map(allocate, sums)) if isinstance(sums, tuple | list) else sums


def add_totals(left: Any, right: Any) -> Any:
    """Add `right` to `left`, in place where possible. Lists are joined."""
    if left is None or right is None:
        return None
    if isinstance(left, tuple):
        return tuple(map(add_totals, left, right))
    if dataclasses.is_dataclass(left) and not hasattr(left, "__iadd__"):
        for name, value in vars(right).items():
            setattr(left, name, add_totals(getattr(left, name), value))
        return left
    left += right
    return left
