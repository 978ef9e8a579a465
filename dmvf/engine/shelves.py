"""One array's or shuffle's share of the block stores: this process's own, or those of a cluster's workers."""

from collections.abc import Hashable
from typing import Any

from dmvf.engine import on_worker
from dmvf.engine.block_store import BlockStore, Priority
from dmvf.engine.on_worker import Call, WorkerLost
from dmvf.storage.scratch import Scratch


class Shelf:
    """Its values go once the driver has dropped it. A `home` is the address of the worker that holds a value."""

    number = 0

    @property
    def store(self) -> BlockStore | None:
        """This process's store. A cluster's driver has none."""
        raise NotImplementedError

    def call(self, calls: dict[str, Call]) -> list[Any]:
        """Call a method of the store at each home."""
        raise NotImplementedError

    def put(self, key: Hashable, value: Any, priority: Priority = Priority.STATE, part: Any = 0) -> None:
        """Keep a value in this process."""
        if (store := self.store) is not None:
            store.put(self.number, key, value, priority, part)

    def get(self, key: Hashable) -> Any:
        """Return the value if this process has it, and None otherwise."""
        return None if (store := self.store) is None else store.get(self.number, key)

    def fetch(self, home: str, key: Hashable, part: Any = 0) -> Any:
        if (value := self.call({home: (BlockStore.get, self.number, key, part)})[0]) is None:
            raise WorkerLost(f"Worker {home} was restarted.")
        return value

    def parts(self, home: str, key: Hashable) -> list[Any]:
        return self.call({home: (BlockStore.parts, self.number, key)})[0]

    def deliver(self, by_home: dict[str, list[tuple[Any, Any, Any]]]) -> None:
        """Put values at their homes. Each is given as key, part and value."""
        self.call({home: (BlockStore.put_all, self.number, items) for home, items in by_home.items()})


class LocalShelf(Shelf):
    """For threads: a store of its own, with `memory_bytes` of memory and then scratch storage."""

    def __init__(self, memory_bytes: float, scratch: Scratch) -> None:
        # The store must not refer to this shelf, or only the collector would free them.
        owner = _Owner()

        def make_folder() -> str:
            scratch.tie(folder := scratch.new_folder(), owner)
            return folder

        self._store = BlockStore(memory_bytes, make_folder)

    @property
    def store(self) -> BlockStore:
        return self._store

    def call(self, calls: dict[str, Call]) -> list[Any]:
        return [method(self._store, *arguments) for method, *arguments in calls.values()]


class DriverShelf(Shelf):
    """On a cluster's driver. Tasks get a `WorkerShelf` in its place."""

    def __init__(self, workers: Any, number: int) -> None:
        self.workers, self.number = workers, number

    def __reduce__(self) -> tuple[Any, ...]:
        return WorkerShelf, (self.workers.job, self.number)

    @property
    def store(self) -> None:
        return None

    def call(self, calls: dict[str, Call]) -> list[Any]:
        return [self.workers.call_store(home, call) for home, call in calls.items()]


class WorkerShelf(Shelf):
    def __init__(self, job: str, number: int) -> None:
        self._job, self.number = job, number

    @property
    def store(self) -> BlockStore:
        return on_worker.store_of(self._job, on_worker.this_worker())

    def call(self, calls: dict[str, Call]) -> list[Any]:
        return on_worker.call_stores(self._job, calls)


class _Owner:
    """Lives as long as a store does."""
