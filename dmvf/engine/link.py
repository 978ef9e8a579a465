"""Wait for a cluster's answers. A task that is tied to a lost worker would never end, so this watches the workers."""

import asyncio
import concurrent.futures
import time
from collections.abc import Callable, Collection, Coroutine, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from dmvf.engine.on_worker import WorkerLost
from dmvf.errors import ClusterError

Result = TypeVar("Result")
_WAIT_SECONDS, _POLL_SECONDS = 1800, 0.25
# A worker that Dask has paused for this long, although its store has let go of all memory, counts as lost.
_PAUSE_SECONDS = 30


class Link:
    def __init__(self, client: Any) -> None:
        self.client = client
        # Workers that the scheduler lists, but that do not answer or do not run tasks.
        self.shunned: set[str] = set()
        self._finished: list[Any] = []

    def threads(self) -> dict[str, int]:
        """Return the number of threads of each worker that can be used."""
        with self.connected():
            known = self.client.nthreads()
        self.shunned &= known.keys()
        return {address: count for address, count in known.items() if address not in self.shunned}

    def ask(self, addresses: Sequence[str], function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        """Call a function on these workers, beside their tasks. Returns the answers by address."""
        with self.connected():
            asking = self.client.run(function, *arguments, workers=addresses, asynchronous=True, **options)
        return self.wait(asking, addresses)

    def gather(self, futures: list[Any], needed: Collection[str], others: Sequence[Any] = ()) -> list[Any]:
        """Return the results of futures that were just submitted. They and the `others` go at the next call.

        Dask's messages wait some milliseconds after each other, so letting go now would hold up the next pass.
        """
        self.release()
        self._finished = [*futures, *others]
        try:
            # Releasing the futures ends Dask's gather. Cancelled, it would log a traceback for each.
            return self.wait(self.client.gather(futures, asynchronous=True), needed, cancel=False)
        except BaseException:
            self.release()
            raise

    def release(self) -> None:
        while self._finished:
            self._finished.pop().release()

    def wait(self, coroutine: Coroutine[Any, Any, Result], needed: Collection[str], cancel: bool = True) -> Result:
        """Return the result, or raise `WorkerLost` once a `needed` worker is gone."""
        with self.connected():
            future = asyncio.run_coroutine_threadsafe(coroutine, self.client.loop.asyncio_loop)
        paused, next_look = set[str](), time.monotonic() + _PAUSE_SECONDS
        try:
            while not concurrent.futures.wait([future], _POLL_SECONDS).done:
                if time.monotonic() > next_look:
                    before, paused = paused, self._paused().intersection(needed)
                    self.shunned |= before & paused
                    next_look += _PAUSE_SECONDS
                require_among(needed, self.threads())
            if (error := future.exception()) is not None:
                require_among(needed, self.threads())
                if _is_about_connections(error):
                    raise WorkerLost(f"A worker does not answer ({error}).", is_certain=False)
            return future.result()
        finally:
            if cancel:
                future.cancel()

    @contextmanager
    def connected(self) -> Iterator[None]:
        """Explain the failure of a call to the client, if it has no scheduler."""
        try:
            yield
        except Exception as error:
            if self.client.status == "running" and not isinstance(error, OSError):
                raise
            raise ClusterError(
                "The connection to the scheduler was lost. Check that it runs, and run again."
            ) from error

    def _paused(self) -> set[str]:
        with self.connected():
            records = self.client.scheduler_info(n_workers=-1)["workers"]
        return {address for address, record in records.items() if record["status"] == "paused"}


def require_among(needed: Collection[str], living: Collection[str]) -> None:
    if gone := set(needed).difference(living):
        raise WorkerLost(f"Worker {min(gone)} was lost.")


def list_workers(client: Any) -> list[dict[str, Any]]:
    """Return the scheduler's record of each worker, waiting for the first if there is none."""
    while not (workers := client.scheduler_info(n_workers=-1)["workers"]):
        try:
            # A task, so that an adaptive cluster sees a reason to grow.
            client.submit(int, pure=False).result(timeout=_WAIT_SECONDS)
        except TimeoutError:
            raise ClusterError(f"The cluster had no worker for {_WAIT_SECONDS} seconds. Start some.") from None
    return list(workers.values())


def _is_about_connections(error: BaseException) -> bool:
    from distributed import KilledWorker
    from distributed.comm import CommClosedError

    is_timeout = type(error) is OSError and "Timed out" in str(error)
    return is_timeout or isinstance(error, CommClosedError | KilledWorker)
