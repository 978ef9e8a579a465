"""Where one process holds blocks: in memory up to a limit, and beyond it on disk."""

import enum
import itertools
import math
import pickle
import secrets
import shutil
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from dmvf.engine.packing import Packed, pack
from dmvf.kernels.blocks import aligned_empty
from dmvf.storage import files

# Copies of the input leave the lesser of these free, for other programs and for what cannot be read again.
_FREE_DISK_SHARE, _FREE_DISK_BYTES = 0.1, 10**10
_ALIGNMENT = 16
_PADDING = np.zeros(_ALIGNMENT, np.uint8)


class Priority(enum.IntEnum):
    """A value takes the memory of those with a lower priority."""

    SOURCE = 0  # exists nowhere else, but is seldom read
    INPUT = 1  # can be read again, so it is dropped if there is no disk to spare
    DERIVED = 2  # an input's block as passes use it; quick to make again, so it never goes to disk
    STATE = 3  # exists nowhere else

    @property
    def is_essential(self) -> bool:
        return self in (Priority.SOURCE, Priority.STATE)


@dataclass(eq=False)
class _Entry:
    priority: Priority
    value: Any  # None once it is on disk
    packed: Packed | None
    # On disk, the file has only the raw numbers.
    url: str = ""
    header: bytes = b""
    sizes: tuple[int, ...] = ()
    proven: dict[int, int] = field(default_factory=dict)


class BlockStore:
    """Values by shelf, key and part. A shelf is one array or shuffle. Threads may share the store.

    Its values and what is `held_elsewhere` take at most `limit` bytes of memory. `make_folder` is called when the
    first goes to disk. Essential values for which that disk has no room go to the folder `overflow`, if there is one.
    """

    def __init__(
        self, limit: float, make_folder: Callable[[], str], overflow: str = "", held_elsewhere: Callable[[], int] = int
    ) -> None:
        self.memory_bytes, self._limit, self._ceiling = 0, limit, math.inf
        self._make_folder, self._overflow, self._held_elsewhere = make_folder, overflow, held_elsewhere
        self._shelves: dict[int, dict[Hashable, dict[Any, _Entry]]] = defaultdict(dict)
        # In the order of their coming.
        self._in_memory: dict[Priority, dict[_Entry, None]] = {priority: {} for priority in Priority}
        # A derived block often shares arrays with its input, and they count once.
        self._uses: Counter[tuple[int, int]] = Counter()
        self._lock = threading.RLock()

    def put(self, shelf: int, key: Hashable, value: Any, priority: Priority, part: Any = 0) -> None:
        """The value must not change afterwards."""
        entry = _Entry(priority, value, pack(value))
        with self._lock:
            while not (fits := self._admit(entry)) and self._displace(below=priority):
                pass
        if not fits:
            self._write(entry)
            entry.value = entry.packed = None
        with self._lock:
            parts = self._shelves[shelf].setdefault(key, {})
            if part in parts:  # A task ran twice, or the value had been dropped.
                self._discard(parts[part])
            parts[part] = entry

    def put_all(self, shelf: int, items: list[tuple[Hashable, Any, Any]]) -> None:
        """Put state, given as key, part and value."""
        for key, part, value in items:
            self.put(shelf, key, value, Priority.STATE, part)

    def get(self, shelf: int, key: Hashable, part: Any = 0) -> Any:
        """Return None if there is no such value."""
        with self._lock:
            entry = self._shelves.get(shelf, {}).get(key, {}).get(part)
            if entry is None or not entry.url:
                return entry and entry.value
        starts = [0, *itertools.accumulate(map(_aligned, entry.sizes))]
        proven = entry.proven if entry.priority is Priority.INPUT else None
        content = files.read_checked(entry.url, aligned_empty(starts[-1]), proven=proven)
        buffers = [content[start : start + size] for start, size in zip(starts, entry.sizes, strict=False)]
        return pickle.loads(entry.header, buffers=buffers)

    def parts(self, shelf: int, key: Hashable) -> list[Any]:
        with self._lock:
            return sorted(self._shelves.get(shelf, {}).get(key, ()))

    def keep_only(self, shelves: Collection[int], below: float) -> None:
        """Drop the other shelves, but none from `below` on: the caller has not heard of those."""
        with self._lock:
            for shelf in [shelf for shelf in self._shelves if shelf < below and shelf not in shelves]:
                for parts in self._shelves.pop(shelf).values():
                    for entry in parts.values():
                        self._discard(entry)

    def limit_memory(self, limit: float) -> None:
        with self._lock:
            self._limit = min(limit, self._ceiling)
            while self.memory_bytes > self._limit and self._displace(below=math.inf):
                pass

    def shed(self) -> None:
        """Let go of all memory, and from now on take at most half of what was held."""
        with self._lock:
            self._ceiling = self.memory_bytes / 2
            self.limit_memory(0)

    def clear(self) -> None:
        self.keep_only((), math.inf)

    def drop_inputs(self) -> None:
        with self._lock:
            for parts in (parts for shelf in self._shelves.values() for parts in shelf.values()):
                for part in [part for part, entry in parts.items() if not entry.priority.is_essential]:
                    self._discard(parts.pop(part))

    @cached_property
    def _folder(self) -> str:
        return self._make_folder()

    @cached_property
    def _is_disk_memory(self) -> bool:
        return files.file_system_type(self._folder) in ("tmpfs", "ramfs")

    def _admit(self, entry: _Entry) -> bool:
        """Count the entry as in memory, if there is room."""
        places = _places_of(entry)
        added = sum(size for address, size in places if (address, size) not in self._uses)
        if self.memory_bytes + added + self._held_elsewhere() > self._limit:
            return False
        self.memory_bytes += added
        self._uses.update(places)
        self._in_memory[entry.priority][entry] = None
        return True

    def _displace(self, below: float) -> bool:
        """Take the latest entry of the lowest priority out of memory, if there is one."""
        for priority, entries in self._in_memory.items():
            if entries and priority < below:
                self._write(entry := next(reversed(entries)))
                self._let_go(entry)
                return True
        return False

    def _let_go(self, entry: _Entry) -> None:
        self._in_memory[entry.priority].pop(entry, None)
        for place in _places_of(entry):
            self._uses[place] -= 1
            if not self._uses[place]:
                del self._uses[place]
                self.memory_bytes -= place[1]
        entry.value = entry.packed = None

    def _write(self, entry: _Entry) -> None:
        """Copy the value to disk, if it is worth that. Only for an essential one is a failure an error."""
        if entry.priority is Priority.DERIVED:
            return
        with self._lock:
            folders = [self._folder] * self._has_disk_to_spare()
        if entry.priority.is_essential and self._overflow:
            folders.append(self._overflow)
        for folder in folders:
            try:
                return _write_to(folder, entry)
            except Exception:  # File systems raise many types, as for missing credentials.
                if folder == self._overflow:
                    self._overflow = ""
        if entry.priority.is_essential:
            _write_to(self._folder, entry)

    def _has_disk_to_spare(self) -> bool:
        if not files.is_local(self._folder):
            return True
        disk = shutil.disk_usage(self._folder)
        return not self._is_disk_memory and disk.free > min(_FREE_DISK_SHARE * disk.total, _FREE_DISK_BYTES)

    def _discard(self, entry: _Entry) -> None:
        self._let_go(entry)
        if entry.url:
            files.remove(entry.url)


def _write_to(folder: str, entry: _Entry) -> None:
    assert entry.packed is not None
    buffers, url = entry.packed.buffers, f"{folder}/{secrets.token_hex(12)}"
    padded = ((buffer, _PADDING[: _aligned(len(buffer)) - len(buffer)]) for buffer in buffers)
    files.write_checked(url, *filter(len, itertools.chain(*padded)))
    entry.url, entry.header, entry.sizes = url, entry.packed.header, tuple(map(len, buffers))


def _places_of(entry: _Entry) -> set[tuple[int, int]]:
    """Return the address and the size of each of its arrays that is in memory."""
    if entry.packed is None:
        return set()
    header = id(entry.packed.header), len(entry.packed.header)
    return {header, *((buffer.__array_interface__["data"][0], buffer.nbytes) for buffer in entry.packed.buffers)}


def _aligned(size: int) -> int:
    return -(-size // _ALIGNMENT) * _ALIGNMENT
