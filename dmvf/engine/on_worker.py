"""What runs on a Dask worker beside a job's passes: its block store, and the line to the other workers' stores.

This is the one place that uses a worker's `handlers`, `rpc`, `status` and task states.
"""

import asyncio
import concurrent.futures
import os
import shutil
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, NamedTuple, Self

from dmvf.engine.allocator import release_freed_memory, reusing_despite_dask
from dmvf.engine.block_store import BlockStore
from dmvf.engine.packing import Packed, pack
from dmvf.errors import ClusterError, DmvfError
from dmvf.storage import files

# A method of `BlockStore`, and its arguments.
Call = tuple[Any, ...]
_POLL_SECONDS = 0.2
# What NumPy's own arrays have.
_ALIGNMENT = 16
# By job and address, since workers may share a process.
_open: dict[tuple[str, str], "_OpenStore"] = {}


class _OpenStore(NamedTuple):
    store: BlockStore
    cleanup: ExitStack
    closed: threading.Event


class WorkerLost(ClusterError):
    """A worker no longer has what it held or, which is not as certain, is out of reach."""

    def __init__(self, message: str, is_certain: bool = True) -> None:
        super().__init__(message)
        self.is_certain = is_certain

    def without_frames(self) -> Self:
        """Return a copy. The traceback holds the arrays of the attempt that failed."""
        return type(self)(str(self), self.is_certain)


def this_worker() -> Any:
    from distributed import get_worker

    return get_worker()


def is_in_task() -> bool:
    with suppress(ValueError):
        return this_worker() is not None
    return False


def is_cancelled() -> bool:
    """Dask cannot stop a running task. It only notes that nobody waits for it."""
    worker = this_worker()
    task = worker.state.tasks.get(worker.get_current_task())
    return task is None or task.state == "cancelled" or worker.status.name in ("closing", "closed")


def wait_for(future: concurrent.futures.Future) -> Any:
    """Wait in a task, but no longer than the task is wanted."""
    while not concurrent.futures.wait([future], _POLL_SECONDS).done:
        if is_cancelled():
            raise ClusterError("The task was cancelled.")
    return future.result()


@contextmanager
def leaving_the_slot() -> Iterator[None]:
    """A job that is itself a task would otherwise hold a thread that its passes wait for."""
    from distributed import rejoin, secede

    with ExitStack() as stack:
        with suppress(ValueError, KeyError):  # It is no task, or it has left already.
            secede()
            stack.callback(rejoin)
        yield


def open_store(job: str, memory_bytes: int, overflow: str, dask_worker: Any) -> None:
    address = dask_worker.address
    if (job, address) in _open:
        return

    def held_by_other_jobs() -> int:
        return sum(x.store.memory_bytes for key, x in list(_open.items()) if key[1] == address and key[0] != job)

    cleanup, closed = ExitStack(), threading.Event()
    cleanup.callback(closed.set)
    cleanup.enter_context(reusing_despite_dask())
    folder = os.path.abspath(tempfile.mkdtemp(prefix="dmvf-blocks-", dir=dask_worker.local_directory))
    cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
    store = BlockStore(memory_bytes, lambda: folder, overflow, held_by_other_jobs)
    cleanup.callback(store.clear)
    dask_worker.handlers[job] = _handler_of(store)
    cleanup.callback(dask_worker.handlers.pop, job)
    _open[job, address] = _OpenStore(store, cleanup, closed)


def dmvf_lease(job: str) -> None:
    """A task that lasts as long as the job's store, and closes it if the driver dies. It takes no thread of Dask's.

    While it runs, an adaptive cluster keeps the worker.
    """
    from distributed import secede

    secede()
    worker = this_worker()
    while (entry := _open.get((job, worker.address))) and not is_cancelled():
        if worker.status.name == "paused" and entry.store.memory_bytes:
            # Something else has taken the memory, and Dask cannot spill this.
            with suppress(DmvfError):
                entry.store.shed()
            release_freed_memory()
        entry.closed.wait(_POLL_SECONDS)
    _close(job, worker)


async def close_store(job: str, dask_worker: Any) -> None:
    await asyncio.to_thread(_close, job, dask_worker)  # Removing many files would hold up the event loop.


def has_store(job: str, dask_worker: Any) -> bool:
    return (job, dask_worker.address) in _open


def store_of(job: str, worker: Any) -> BlockStore:
    if (entry := _open.get((job, worker.address))) is None:
        raise WorkerLost(f"Worker {worker.address} was restarted.")
    return entry.store


async def can_overwrite(url: str) -> bool:
    def overwrite() -> None:
        files.read(url)
        files.write(url, b"")

    try:
        await asyncio.to_thread(overwrite)
    except Exception:  # File systems raise many types, as for missing credentials.
        return False
    return True


def call_stores(job: str, calls: dict[str, Call]) -> list[Any]:
    """From a task, make a call on the store of each of these workers, all at once."""
    worker = this_worker()
    remote = {
        address: asyncio.run_coroutine_threadsafe(_ask(worker, job, address, pack(call)), worker.loop.asyncio_loop)
        for address, call in calls.items()
        if address != worker.address
    }
    try:
        return [
            opened(wait_for(remote[address])) if address in remote else method(store_of(job, worker), *arguments)
            for address, (method, *arguments) in calls.items()
        ]
    finally:
        for future in remote.values():
            future.cancel()


async def answer_driver(job: str, call: Packed, dask_worker: Any) -> Packed:
    try:
        return await asyncio.to_thread(_serve, store_of(job, dask_worker), call)
    except WorkerLost as error:
        return pack(error)


def opened(answer: Packed) -> Any:
    """dmvf's errors travel as values, since Dask would bury their messages under its own report."""
    if isinstance(value := answer.unpack(_ALIGNMENT), DmvfError):
        raise value
    return value


async def _ask(worker: Any, job: str, address: str, call: Packed) -> Packed:
    from distributed.protocol import to_serialize

    try:
        answer = await getattr(worker.rpc(address), job)(call=to_serialize(call))
    except OSError as error:
        raise WorkerLost(f"Worker {worker.address} cannot reach worker {address} ({error}).", False) from None
    if answer is None:  # It has no such handler.
        raise WorkerLost(f"Worker {address} was restarted.")
    return _received(answer)


def _handler_of(store: BlockStore) -> Any:
    from distributed.protocol import to_serialize

    async def answer_worker(call: Any) -> Any:
        return to_serialize(await asyncio.to_thread(_serve, store, _received(call)))

    return answer_worker


def _received(message: Any) -> Packed:
    """Between workers in one process, a message stays in its wrapper."""
    return message if isinstance(message, Packed) else message.data


def _serve(store: BlockStore, call: Packed) -> Packed:
    method, *arguments = call.unpack(_ALIGNMENT)
    try:
        return pack(method(store, *arguments))
    except DmvfError as error:
        return pack(error)


def _close(job: str, worker: Any) -> None:
    if entry := _open.pop((job, worker.address), None):
        entry.cleanup.close()
