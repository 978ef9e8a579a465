"""The workers of one job, as its driver knows them: which has which rows, and what happens when one is lost."""

import asyncio
import itertools
import secrets
import weakref
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any, TypeVar

from dmvf import __version__
from dmvf.engine import on_worker
from dmvf.engine.block_store import BlockStore
from dmvf.engine.link import Link, list_workers, require_among
from dmvf.engine.on_worker import Call, WorkerLost
from dmvf.engine.packing import pack
from dmvf.engine.shelves import DriverShelf
from dmvf.errors import ClusterError
from dmvf.storage import files

Result = TypeVar("Result")
# Losses in a row, after which the job itself is taken to kill the workers.
_MAX_LOSSES = 20
# The same, if every worker still answers the scheduler.
_MAX_FALSE_ALARMS = 2
_CLOSING_SECONDS, _LEASE_POLLS = 10, 50


class Workers:
    """A context manager that gives each worker a `BlockStore`.

    `store_bytes` is a store's memory until `place` gives the plan's. `overflow` is a folder for what a worker's own
    disk has no room for, if it can reach that.
    """

    def __init__(self, client: Any, store_bytes: int, overflow: str, report: Callable[[str], object]) -> None:
        self.link, self.job = Link(client), f"dmvf_{secrets.token_hex(8)}"
        self.store_bytes, self._overflow, self._report = store_bytes, overflow, report
        self.homes: list[str] = []  # the worker of each of the plan's tasks
        # Inputs that make their lost blocks again: each has `repair(lost)`.
        self.repairable: weakref.WeakSet[Any] = weakref.WeakSet()
        self._leases: dict[str, Any] = {}
        self._threads: dict[str, int] = {}
        self._unrepaired: set[str] = set()
        self._shelves: weakref.WeakValueDictionary[int, DriverShelf] = weakref.WeakValueDictionary()
        self._n_shelves = self._n_false_alarms = 0
        self._writable: dict[str, bool] = {}
        self._cleanup = ExitStack()

    def __enter__(self) -> "Workers":
        self._cleanup.enter_context(on_worker.leaving_the_slot())
        self._cleanup.callback(self._release)
        return self

    def __exit__(self, *_: object) -> None:
        """Empty the stores before the cluster may shut down. Where that fails, the end of each lease does it."""
        with self._cleanup, suppress(ClusterError, TimeoutError):
            if self._leases and self.link.client.status == "running":
                self.link.wait(asyncio.wait_for(self._close_stores(), _CLOSING_SECONDS), self._leases)

    @property
    def addresses(self) -> list[str]:
        return sorted(self._leases)

    def new_shelf(self) -> DriverShelf:
        self._shelves[self._n_shelves] = shelf = DriverShelf(self, self._n_shelves)
        self._n_shelves += 1
        return shelf

    def live_shelves(self) -> tuple[list[int], int]:
        return list(self._shelves), self._n_shelves

    def call_store(self, home: str, call: Call) -> Any:
        require_among([home], self._leases)
        return on_worker.opened(self.link.ask([home], on_worker.answer_driver, self.job, pack(call))[home])

    def can_write(self, folder: str, known_as: str) -> bool:
        """Tell whether all workers share this folder with the driver. The answer is remembered by `known_as`."""
        if known_as not in self._writable:
            files.write(probe := f"{folder}/probe-{secrets.token_hex(8)}", b"")
            try:
                self._writable[known_as] = all(self.link.ask(self.addresses, on_worker.can_overwrite, probe).values())
            finally:
                files.remove(probe)
            if not self._writable[known_as]:
                self._report(f"the workers cannot write to {known_as}, so the driver does")
        return self._writable[known_as]

    def join(self) -> None:
        """Open a store on each worker that has none, waiting for the first worker if need be."""
        while not (threads := self.link.threads()):
            if self.link.shunned:
                raise ClusterError(
                    f"No worker is left but such as {min(self.link.shunned)}, which does not answer or stays paused. "
                    "Check its memory and its connection, and run again."
                )
            list_workers(self.link.client)
        if new := sorted(threads.keys() - self._leases.keys()):
            _require_same_version(self.link.ask(new, _version_problem(__version__)))
            self.link.ask(new, on_worker.open_store, self.job, self.store_bytes, self._overflow)
            for address in new:
                # It goes ahead of the job's tasks.
                options = {"workers": [address], "pure": False, "priority": 1}
                self._leases[address] = self.link.client.submit(on_worker.dmvf_lease, self.job, **options)
            self._threads |= threads

    def place(self, n_tasks: int, store_bytes: int) -> None:
        """Give neighbouring tasks to the same worker, by its share of the threads."""
        self.attempt(self.join)
        slots = [address for address in self.addresses for _ in range(self._threads[address])]
        self.homes, self.store_bytes = [slots[task * len(slots) // n_tasks] for task in range(n_tasks)], store_bytes

    def rebalance(self) -> None:
        """While any worker has more tasks than threads, hand tasks to those that have come since."""
        is_crowded = any(n_tasks > self._threads[home] for home, n_tasks in Counter(self.homes).items())
        if is_crowded and self.link.threads().keys() - self._leases.keys():
            self.join()
            for home in self._spread_tasks():
                self.call_store(home, (BlockStore.drop_inputs,))

    def attempt(self, function: Callable[[], Result]) -> Result:
        """Call a function again whenever a worker is lost. It must use no state that workers held before it."""
        for n_losses in itertools.count(1):
            try:
                return function()
            except WorkerLost as error:
                loss = error.without_frames()
            self.recover(loss, n_losses)
        raise AssertionError

    def recover(self, loss: WorkerLost, n_losses: int) -> None:
        """Give the lost workers' tasks to others. `n_losses` counts the losses since the job last got anywhere."""
        self._report(f"{str(loss)[0].lower()}{str(loss)[1:-1]}; the others go on")
        while n_losses <= _MAX_LOSSES:
            try:
                return self._replace_lost(loss)
            except WorkerLost as again:
                loss, n_losses = again, n_losses + 1
        raise ClusterError(
            f"Workers were lost {n_losses} times in a row. {loss} They may need more memory; see their logs."
        )

    def _replace_lost(self, loss: WorkerLost) -> None:
        known = [address for address in self.link.threads() if address in self._leases]
        answers = self.link.ask(known, on_worker.has_store, self.job, on_error="return")
        self.link.shunned |= {address for address, answer in answers.items() if isinstance(answer, Exception)}
        lost = {address for address in self._leases if answers.get(address) is not True}
        self._n_false_alarms = 0 if lost or loss.is_certain else self._n_false_alarms + 1
        if self._n_false_alarms > _MAX_FALSE_ALARMS:
            raise ClusterError(f"{loss} Check that the workers can connect to each other, and run again.")
        for address in lost:
            self._leases.pop(address).release()
        self._unrepaired |= lost
        self.join()
        self._spread_tasks()
        for source in self.repairable:
            source.repair(self._unrepaired)
        self._unrepaired = set()

    def _spread_tasks(self) -> set[str]:
        """Move as few tasks as evens out the load, and return the living workers that gave some up."""
        counts, relieved = Counter(self.homes), set()

        def load(address: str, more: int = 0) -> float:
            return (counts[address] + more) / self._threads[address]

        for task, home in reversed(list(enumerate(self.homes))):
            least = min(self._leases, key=lambda address: load(address, 1))
            if home not in self._leases or load(least, 1) < load(home):
                self.homes[task] = least
                counts.update({home: -1, least: 1})
                relieved.add(home)
        return relieved & self._leases.keys()

    async def _close_stores(self) -> None:
        await self.link.client.run(
            on_worker.close_store, self.job, workers=self.addresses, on_error="ignore", asynchronous=True
        )
        # A worker that shuts down with a task still running warns of it. One that is busy has not begun its lease.
        for _ in range(_LEASE_POLLS):
            if not all(lease.done() for lease in self._leases.values()):
                await asyncio.sleep(0.005)

    def _release(self) -> None:
        self.link.release()
        while self._leases:
            self._leases.popitem()[1].release()


def _version_problem(version: str) -> Callable[[], str | None]:
    # Defined here, so that it is sent whole and runs where dmvf is missing or different.
    def find_problem() -> str | None:
        try:
            import dmvf
        except ImportError:
            return f"has no dmvf; install version {version} there"
        if dmvf.__version__ != version:
            return f"has dmvf {dmvf.__version__}, and the driver {version}; install the same on both"
        return None

    return find_problem


def _require_same_version(answers: dict[str, str | None]) -> None:
    if problems := [f"Worker {address} {problem}." for address, problem in sorted(answers.items()) if problem]:
        more = [f"So do {len(problems) - 10} more workers."] if len(problems) > 10 else []
        raise ClusterError("\n".join(problems[:10] + more))
