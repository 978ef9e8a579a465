"""Regroup rows: tasks address arrays to numbered groups, and later tasks each read one group's.

On a cluster, the arrays go straight to the worker that will read them. The driver learns only which groups got any.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from dmvf.engine.engine import Engine
from dmvf.engine.layout import Layout
from dmvf.engine.passes import Pass
from dmvf.engine.shelves import Shelf
from dmvf.kernels.blocks import Arrays, Block, Csr, offsets_of

Message = tuple[int, Arrays]
# A task gathers this much before it sends, so that messages and files are few.
BUFFER_BYTES = 24 << 20


@dataclass(frozen=True)
class Inbox:
    shelf: Shelf
    home: str
    group: int

    def parcels(self) -> Iterator[Arrays]:
        """Yield the group's arrays in the order of their senders, which no timing changes."""
        return (self.shelf.fetch(self.home, self.group, part) for part in self.shelf.parts(self.home, self.group))

    def read(self) -> Arrays:
        return _join(list(self.parcels()))


@dataclass(frozen=True)
class _Mail:
    """What tasks know of a shuffle."""

    shelf: Shelf
    groups: Layout
    buffer_bytes: int
    turn: int  # counts the passes that have sent

    def outbox(self, span: slice) -> "Outbox":
        return Outbox(self, span.start)


class Outbox:
    """One task's messages."""

    def __init__(self, mail: _Mail, sender: int) -> None:
        self._mail, self._sender = mail, sender
        self._waiting: dict[int, list[Arrays]] = defaultdict(list)
        self._addressed = np.zeros(mail.groups.spans[-1].stop, bool)
        self._n_bytes = self._n_flushes = 0

    def send(self, group: int, *arrays: np.ndarray) -> None:
        self._waiting[int(group)].append(arrays)
        self._n_bytes += sum(array.nbytes for array in arrays)
        if self._n_bytes > self._mail.buffer_bytes:
            self._flush()

    def close(self) -> np.ndarray:
        """Return which groups were sent anything."""
        self._flush()
        return self._addressed

    def _flush(self) -> None:
        # A task that runs twice sends the same parcels under the same names.
        part, by_home = (self._mail.turn, self._sender, self._n_flushes), defaultdict(list)
        while self._waiting:
            group, messages = self._waiting.popitem()
            by_home[self._mail.groups.home_of(group)].append((group, part, _join(messages)))
            self._addressed[group] = True
        self._mail.shelf.deliver(by_home)
        self._n_bytes, self._n_flushes = 0, self._n_flushes + 1


class Shuffle:
    """Messages to some `groups`, given as their number or their layout. They last as long as this or an inbox does.

    On threads they go through scratch storage, unless `n_bytes`, their expected size, is small.
    """

    def __init__(self, engine: Engine, groups: int | Layout, n_bytes: float, buffer_bytes: int = BUFFER_BYTES) -> None:
        self._engine, self._buffer_bytes, self._n_turns = engine, buffer_bytes, 0
        self._groups = groups if isinstance(groups, Layout) else engine.layout_of(groups)
        self._shelf = engine.new_shelf(math.inf if engine.plan.results_in_memory and n_bytes <= BUFFER_BYTES else 0)
        self._addressed = np.zeros(self._groups.spans[-1].stop, bool)

    def send(
        self, declared: Pass, rows: Sequence[Any], shared: Sequence[Any] = (), over: Layout | None = None
    ) -> list[Any]:
        """Run a pass whose step gets an `Outbox` in place of a total. Returns a list of the arrays that it writes."""
        mail = _Mail(self._shelf, self._groups, self._buffer_bytes, self._n_turns)
        self._n_turns += 1
        results = self._engine.run_over(over or self._engine.layout(), declared, rows, shared, mail=mail)
        *written, addressed = results if declared.writes else [results]
        self._addressed |= addressed
        return written

    def send_for_each(self, produce: Callable[[Any], Iterable[Message]], items: Sequence[Any]) -> None:
        """Deliver the messages that `produce` makes of each item, such as another shuffle's inboxes."""
        if items:
            self.send(Pass(partial(_send_messages, produce)), [items], over=self._engine.layout_of(len(items)))

    def inbox(self, group: int) -> Inbox:
        return Inbox(self._shelf, self._groups.home_of(group), group)

    @property
    def inboxes(self) -> list[Inbox]:
        """The groups that got anything, in order."""
        return [self.inbox(group) for group in np.flatnonzero(self._addressed).tolist()]


def to_arrays(block: Block) -> Arrays:
    """Return arrays that still describe the rows when several blocks' are joined."""
    return (block.data, block.indices, np.diff(block.indptr)) if isinstance(block, Csr) else (block,)


def from_arrays(arrays: Sequence[np.ndarray], n_columns: int) -> Block:
    return arrays[0] if len(arrays) == 1 else Csr(arrays[0], arrays[1], offsets_of(arrays[2]), n_columns)


def _send_messages(produce: Callable[[Any], Iterable[Message]], items: Sequence[Any], outbox: Outbox) -> None:
    for group, arrays in produce(items[0]):
        outbox.send(group, *arrays)


def _join(messages: Sequence[Arrays]) -> Arrays:
    # A view is copied even alone, since it would keep all of a larger array in memory.
    return tuple(
        parts[0] if len(parts) == 1 and parts[0].base is None else np.concatenate(parts)
        for parts in zip(*messages, strict=True)
    )
