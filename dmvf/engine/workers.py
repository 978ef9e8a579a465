"""The driver's side of a job on a cluster: which worker has which rows, running passes there, and lost workers."""

import asyncio
import concurrent.futures
import itertools
import secrets
import weakref
from collections import Counter
from collections.abc import Callable, Collection, Coroutine, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, TypeVar

import dask
from dask.highlevelgraph import HighLevelGraph

from dmvf import __version__
from dmvf.engine import worker
from dmvf.engine.blas import one_blas_thread
from dmvf.engine.graphs import Chunk, Job, Partial, Work, add_in_place, add_to_copy, pass_graph, sum_in_order
from dmvf.engine.packing import pack
from dmvf.engine.passes import size_of
from dmvf.engine.plan import DRIVER_TOTAL_BYTES, DRIVER_TOTALS
from dmvf.engine.shelves import DriverShelf
from dmvf.engine.signals import raise_if_stopped
from dmvf.engine.worker import WorkerLost
from dmvf.errors import ClusterError, DmvfError
from dmvf.storage import files

Result = TypeVar("Result")
# Losses in a row, after which the job itself is taken to kill the workers.
MAX_LOSSES = 20
# The same, if every worker still answers the scheduler.
_MAX_FALSE_ALARMS = 2
_WAIT_SECONDS, _CLOSING_SECONDS, _POLL_SECONDS = 1800, 10, 0.25
# More than this, summed over the tasks, goes to one worker and on from there.
_INLINE_BYTES = 256 << 10


class ShippedJob(Job):
    """Each task unpacks its own copy."""

    def __init__(self, work: Work, sources: Sequence[Any], workers: "Workers") -> None:
        self._parts = [pack(part) for part in (work, *sources)]
        self._job, self._shelves = workers.job, workers.live_shelves()
        self._limits = workers.room, workers.overflow
        self._was_stopped = False

    def __sizeof__(self) -> int:
        return size_of(self._parts)

    def part(self, index: int) -> Any:
        return self._parts[index].unpack()

    def is_stopped(self) -> bool:
        self._was_stopped |= worker.is_cancelled()
        return self._was_stopped

    def run(self, chunks: Sequence[Chunk]) -> Partial:
        try:
            store = worker.store_of(self._job, worker.this_worker())
            store.room, store.overflow = self._limits
            store.keep_only(*self._shelves)
            with one_blas_thread():
                result = super().run(chunks)
            # Dask may resume a cancelled task, which would then hand on the total of only some blocks.
            return Partial(None, WorkerLost("A task was cut short.")) if self._was_stopped else result
        except DmvfError as error:
            return Partial(None, error.with_traceback(None))


class Workers:
    """The workers that hold one job's blocks. `homes` has the worker of each of the plan's tasks."""

    def __init__(self, client: Any, report: Callable[[str], object]) -> None:
        self.client, self.report, self.job = client, report, f"dmvf_{secrets.token_hex(8)}"
        # Each worker's memory for blocks, and a shared folder for state that its own disk has no room for.
        self.room, self.overflow = 0, ""
        self.homes: list[str] = []
        # Inputs that make their lost blocks again: each has `repair(lost)`.
        self.repairable: weakref.WeakSet[Any] = weakref.WeakSet()
        self._finished: list[Any] = []
        self._leases: dict[str, Any] = {}
        self._threads: dict[str, int] = {}
        self._unreachable: set[str] = set()
        self._unrepaired: set[str] = set()
        self._shelves: weakref.WeakValueDictionary[int, DriverShelf] = weakref.WeakValueDictionary()
        self._n_shelves = self._n_false_alarms = 0
        self._writable: dict[str, bool] = {}

    @cached_property
    def _loop(self) -> asyncio.AbstractEventLoop:
        return self.client.loop.asyncio_loop

    @property
    def addresses(self) -> list[str]:
        return sorted(self._leases)

    def close(self) -> None:
        """Empty the stores before the cluster may shut down. Where that fails, the end of the lease does it."""
        self._release_finished()
        if self._leases and self.client.status == "running":
            closing = self.client.run(
                worker.close_store, self.job, workers=self.addresses, on_error="ignore", asynchronous=True
            )
            with suppress(ClusterError, TimeoutError):
                self.watch(asyncio.wait_for(closing, _CLOSING_SECONDS), self._leases)
        for lease in self._leases.values():
            lease.release()
        self._leases.clear()

    def new_shelf(self) -> DriverShelf:
        self._shelves[self._n_shelves] = shelf = DriverShelf(self, self._n_shelves)
        self._n_shelves += 1
        return shelf

    def live_shelves(self) -> tuple[list[int], int]:
        return list(self._shelves), self._n_shelves

    def join(self) -> None:
        """Open a store on each worker that has none, waiting for the first worker if need be."""
        while not (threads := {a: n for a, n in self.client.nthreads().items() if a not in self._unreachable}):
            if self.client.nthreads():
                raise ClusterError(f"The scheduler cannot reach its workers, such as {min(self._unreachable)}.")
            list_workers(self.client)
        if new := sorted(threads.keys() - self._leases.keys()):
            _require_same_version(self.ask(new, _version_problem(__version__)))
            leases = {a: self.client.submit(worker.Lease, self.job, actor=True, workers=[a], pure=False) for a in new}
            self.watch(_all_done(list(leases.values())), new)
            self._leases |= leases
            self._threads |= threads

    def place(self, n_tasks: int, room: int) -> None:
        """Give neighbouring tasks to the same worker, by its share of the threads."""
        self.attempt(self.join)
        slots = [address for address in self.addresses for _ in range(self._threads[address])]
        self.homes, self.room = [slots[task * len(slots) // n_tasks] for task in range(n_tasks)], room

    def rebalance(self) -> None:
        """While any worker has more tasks than threads, hand tasks to those that have come since."""
        if any(n_tasks > self._threads[home] for home, n_tasks in Counter(self.homes).items()):
            before = set(self._leases)
            if self.client.nthreads().keys() - before - self._unreachable:
                self.join()
                for home in self._spread_tasks():
                    self.call_store(home, ("drop_inputs",))

    def run(self, work: Work, sources: Sequence[Any]) -> Any:
        """Return the pass's total."""
        # A shuffle or a layout may date from before a loss that an inner attempt has dealt with.
        self.require_living([*work.layout.homes, *(work.mail.groups.homes if work.mail else ())])
        job: Any = ShippedJob(work, sources, self)
        homes, scattered = work.layout.homes, []
        if job.__sizeof__() * len(homes) > _INLINE_BYTES:
            scatter = self.client.scatter([job], workers=[homes[0]], hash=False, asynchronous=True)
            (job,) = scattered = self.watch(scatter, self._leases)
        n_results = DRIVER_TOTALS if size_of(work.declared.sums) <= DRIVER_TOTAL_BYTES else 1
        graph, keys = pass_graph(work, len(sources), job, add_to_copy, n_results)
        # Given a plain dict, the client would hash every task, with the job in it.
        with dask.annotate(workers=lambda key: [homes[key[1]]]):
            futures = self.client.get(HighLevelGraph.from_collections(work.name, graph), keys, sync=False)
        return sum_in_order(self.gather(futures, *scattered), add_in_place).get()

    def gather(self, futures: list[Any], *others: Any) -> list[Any]:
        """Return the results of futures that were just submitted. They and the `others` go at the next call.

        Dask's messages wait some milliseconds after each other, so letting go now would hold up the next pass.
        """
        self._release_finished()
        self._finished = [*futures, *others]
        try:
            # Releasing the futures ends Dask's gather. Cancelled, it would log a traceback for each.
            return self.watch(self.client.gather(futures, asynchronous=True), self._leases, cancel=False)
        except BaseException:
            self._release_finished()
            raise

    def ask(self, addresses: Sequence[str], function: Callable[..., Any], *arguments: Any) -> dict[str, Any]:
        """Call a function on these workers, beside their tasks."""
        return self.watch(self.client.run(function, *arguments, workers=addresses, asynchronous=True), addresses)

    def call_store(self, home: str, call: tuple[Any, ...]) -> Any:
        self.require_living([home])
        return worker.opened(self.ask([home], worker.answer_driver, self.job, pack(call))[home])

    def can_write(self, folder: str, known_as: str) -> bool:
        """Tell whether all workers share this folder with the driver. The answer is remembered by `known_as`."""
        if known_as not in self._writable:
            files.write(probe := f"{folder}/probe-{secrets.token_hex(8)}", b"")
            try:
                self._writable[known_as] = all(self.ask(self.addresses, _can_overwrite, probe).values())
            finally:
                files.remove(probe)
            if not self._writable[known_as]:
                self.report(f"the workers cannot write to {known_as}, so the driver does")
        return self._writable[known_as]

    def require_living(self, addresses: Collection[str]) -> None:
        if gone := set(addresses) - self._leases.keys():
            raise self._certain_loss(gone)

    def watch(self, coroutine: Coroutine[Any, Any, Result], needed: Collection[str], cancel: bool = True) -> Result:
        """Wait for the result. A task that is tied to a lost worker would wait for ever."""
        future = asyncio.run_coroutine_threadsafe(coroutine, self._loop)
        try:
            while not concurrent.futures.wait([future], _POLL_SECONDS).done:
                raise_if_stopped()
                self._require_known(needed)
            try:
                return future.result()
            except Exception as error:
                self._require_known(needed)
                if _is_about_connections(error):
                    raise WorkerLost(f"A worker does not answer ({error}).") from None
                raise
        finally:
            if cancel:
                future.cancel()

    def attempt(self, function: Callable[[], Result]) -> Result:
        """Call a function again whenever a worker is lost. It must use no state that workers held before it."""
        for n_losses in itertools.count(1):
            try:
                return function()
            except WorkerLost as loss:
                message = str(loss)  # The traceback holds the lost attempt's arrays.
            self.recover(message, n_losses)
        raise AssertionError

    def recover(self, loss: str, n_losses: int) -> None:
        """Give the lost workers' tasks to others. `n_losses` counts the losses since the job last got anywhere."""
        self.report(f"{loss[0].lower()}{loss[1:-1]}; the others go on")
        while True:
            if n_losses > MAX_LOSSES:
                raise ClusterError(
                    f"Workers were lost {n_losses} times in a row. {loss} They may need more memory; see their logs."
                )
            try:
                return self._replace_lost(loss)
            except WorkerLost as again:
                loss, n_losses = str(again), n_losses + 1

    def _release_finished(self) -> None:
        while self._finished:
            self._finished.pop().release()

    def _replace_lost(self, loss: str) -> None:
        known = [address for address in self.client.nthreads() if address in self._leases]
        ping = self.client.run(worker.has_store, self.job, workers=known, on_error="return", asynchronous=True)
        answers = self.watch(ping, known)
        self._unreachable |= {address for address, answer in answers.items() if isinstance(answer, Exception)}
        lost = {address for address in self._leases if answers.get(address) is not True}
        self._n_false_alarms = 0 if lost else self._n_false_alarms + 1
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
        loads, relieved = Counter(self.homes), set()
        for task, home in reversed(list(enumerate(self.homes))):
            least = min(self._leases, key=lambda address: (loads[address] + 1) / self._threads[address])
            if (
                home not in self._leases
                or (loads[least] + 1) / self._threads[least] < loads[home] / self._threads[home]
            ):
                self.homes[task] = least
                loads.update({home: -1, least: 1})
                relieved.add(home)
        return relieved & self._leases.keys()

    def _require_known(self, addresses: Collection[str]) -> None:
        try:
            known = self.client.nthreads()
        except Exception as error:  # A closed client raises a plain Exception.
            raise ClusterError(
                "The connection to the scheduler was lost. Check that it runs, and run again."
            ) from error
        if gone := set(addresses) - known.keys():
            raise self._certain_loss(gone)

    def _certain_loss(self, gone: set[str]) -> WorkerLost:
        self._n_false_alarms = 0
        return WorkerLost(f"Worker {min(gone)} was lost.")


def list_workers(client: Any) -> list[dict[str, Any]]:
    """Return the scheduler's record of each worker, waiting for the first if there is none."""
    while not (workers := client.scheduler_info(n_workers=-1)["workers"]):
        try:
            # A task, so that an adaptive cluster sees a reason to grow.
            client.submit(int, pure=False).result(timeout=_WAIT_SECONDS)
        except TimeoutError:
            raise ClusterError(f"The cluster had no worker for {_WAIT_SECONDS} seconds. Start some.") from None
    return list(workers.values())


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


async def _can_overwrite(url: str) -> bool:
    def overwrite() -> None:
        files.read(url)
        files.write(url, b"")

    try:
        await asyncio.to_thread(overwrite)
    except Exception:  # File systems raise many types, as for missing credentials.
        return False
    return True


async def _all_done(futures: list[Any]) -> None:
    await asyncio.gather(*futures)


def _is_about_connections(error: Exception) -> bool:
    from distributed import KilledWorker
    from distributed.comm import CommClosedError

    is_timeout = type(error) is OSError and "Timed out" in str(error)
    return is_timeout or isinstance(error, CommClosedError | KilledWorker)
