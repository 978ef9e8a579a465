"""Regroup rows: tasks address arrays to numbered groups, and later tasks each read one group's."""

import secrets
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self

import numpy as np

from dmvf.engine.engine import Engine
from dmvf.kernels.blocks import Arrays, Block, Csr, offsets_of, slices
from dmvf.storage import files

Message = tuple[int, Arrays]
# A task gathers this much before it writes, so that files are few.
BUFFER_BYTES = 24 << 20


@dataclass(frozen=True)
class _StoredArrays:
    url: str
    layout: list[tuple[str, tuple[int, ...], int]]  # each array's dtype, shape and bytes

    def __iter__(self) -> Iterator[np.ndarray]:
        parts = np.split(files.read_checked(self.url), np.cumsum([n_bytes for *_, n_bytes in self.layout]))
        return (part.view(dtype).reshape(shape) for part, (dtype, shape, _) in zip(parts, self.layout, strict=False))


@dataclass(frozen=True)
class Inbox:
    group: int
    parcels: list[Iterable[np.ndarray]] = field(default_factory=list)

    def read(self) -> Arrays:
        """Return the group's arrays, joined in the order in which they were sent."""
        return _join(self.parcels)


class Shuffle:
    """A context manager for about `n_bytes` of messages, which go through scratch storage unless they are few."""

    def __init__(self, engine: Engine, n_bytes: float) -> None:
        self._engine = engine
        self._inboxes: dict[int, Inbox] = {}
        fits = engine.plan.results_in_memory and n_bytes <= BUFFER_BYTES
        self._folder = None if fits else engine.scratch.new_folder()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._inboxes.clear()
        if self._folder:
            files.remove(self._folder)

    def send(self, produce: Callable[[Any], Iterable[Message]], items: Sequence[Any]) -> None:
        """Deliver the messages that `produce` makes of each item, such as a block's rows or another inbox."""
        runs = [items[run] for run in slices(len(items), max(-(-len(items) // self.n_tasks), 1))]
        for parcels in self._engine.map(partial(_post, self._folder, produce), runs):
            for group, parcel in parcels:
                self._inboxes.setdefault(group, Inbox(group)).parcels.append(parcel)

    @property
    def n_slots(self) -> int:
        """The number of tasks that run at once."""
        plan = self._engine.plan
        return min(plan.n_threads * max(plan.n_workers, 1), len(plan.spans))

    @property
    def n_tasks(self) -> int:
        """Enough to even out unequal items."""
        return 1 if self.n_slots == 1 else 4 * self.n_slots

    @property
    def inboxes(self) -> list[Inbox]:
        """The groups that got anything, in order."""
        return [self._inboxes[group] for group in sorted(self._inboxes)]


def pack(block: Block) -> Arrays:
    """Return arrays that still describe the rows when several blocks' are joined."""
    return (block.data, block.indices, np.diff(block.indptr)) if isinstance(block, Csr) else (block,)


def unpack(arrays: Sequence[np.ndarray], n_columns: int) -> Block:
    return arrays[0] if len(arrays) == 1 else Csr(arrays[0], arrays[1], offsets_of(arrays[2]), n_columns)


def _join(messages: Iterable[Iterable[np.ndarray]]) -> Arrays:
    return tuple(map(np.concatenate, zip(*messages, strict=True)))


def _post(
    folder: str | None, produce: Callable[[Any], Iterable[Message]], items: Sequence[Any]
) -> list[tuple[int, Iterable[np.ndarray]]]:
    parcels: list[tuple[int, Iterable[np.ndarray]]] = []
    waiting: dict[int, list[Arrays]] = defaultdict(list)
    n_bytes = 0

    def flush() -> None:
        while waiting:
            group, messages = waiting.popitem()
            parcels.append((group, _join(messages) if folder is None else _store(folder, _join(messages))))

    for item in items:
        for group, arrays in produce(item):
            waiting[group].append(arrays)
            n_bytes += sum(array.nbytes for array in arrays)
            if n_bytes > BUFFER_BYTES:
                flush()
                n_bytes = 0
    flush()
    return parcels


def _store(folder: str, arrays: Arrays) -> _StoredArrays:
    # A task that runs twice writes other files, and only one run's are read.
    url = f"{folder}/{secrets.token_hex(12)}"
    files.write_checked(url, *arrays)
    return _StoredArrays(url, [(array.dtype.str, array.shape, array.nbytes) for array in arrays])
