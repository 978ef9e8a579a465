"""A job's side of a Dask worker: its block store, and the line to the other workers' stores.

This is the one place that uses the worker's `handlers`, `rpc` and task states.
"""

import asyncio
import concurrent.futures
import os
import shutil
import tempfile
import threading
import weakref
from contextlib import ExitStack, suppress
from typing import Any

from dmvf.engine.allocator import reusing_despite_dask
from dmvf.engine.block_store import BlockStore
from dmvf.engine.packing import Packed, pack
from dmvf.errors import ClusterError, DmvfError

_POLL_SECONDS = 0.2
# What NumPy's own arrays have.
_ALIGNMENT = 16
# By job and address, since workers may share a process.
_open: dict[tuple[str, str], tuple[BlockStore, ExitStack]] = {}


class WorkerLost(ClusterError):
    """A worker is out of reach, or no longer has what it held."""


class Lease:
    """Holds a job's store open on one worker.

    It is a Dask actor, so it is never moved or spilled, and it ends when the driver drops it or dies.
    """

    def __init__(self, job: str) -> None:
        worker, cleanup = this_worker(), ExitStack()
        cleanup.enter_context(reusing_despite_dask())
        folder = os.path.abspath(tempfile.mkdtemp(prefix="dmvf-blocks-", dir=worker.local_directory))
        cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
        cleanup.callback((store := BlockStore(0, lambda: folder)).clear)
        _open[job, worker.address] = store, cleanup
        worker.handlers[job] = _handler_of(store)
        weakref.finalize(self, _close_soon, job, worker, store).atexit = False


def this_worker() -> Any:
    from distributed import get_worker

    return get_worker()


def is_in_task() -> bool:
    with suppress(ValueError):
        return this_worker() is not None
    return False


def has_store(job: str, dask_worker: Any) -> bool:
    return (job, dask_worker.address) in _open


def store_of(job: str, worker: Any) -> BlockStore:
    if not has_store(job, worker):
        raise WorkerLost(f"Worker {worker.address} was restarted.")
    return _open[job, worker.address][0]


async def close_store(job: str, dask_worker: Any) -> None:
    if has_store(job, dask_worker):
        # Removing many files would hold up the worker's event loop.
        await asyncio.to_thread(_detach(job, dask_worker).close)


def call_stores(job: str, calls: dict[str, tuple[Any, ...]]) -> list[Any]:
    """From a task, call a method of each of these workers' stores. A call is the method's name and its arguments."""
    worker = this_worker()
    remote = {
        address: asyncio.run_coroutine_threadsafe(_ask(worker, job, address, pack(call)), worker.loop.asyncio_loop)
        for address, call in calls.items()
        if address != worker.address
    }
    try:
        return [
            opened(wait_for(remote[address])) if address in remote else getattr(store_of(job, worker), name)(*arguments)
            for address, (name, *arguments) in calls.items()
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
    if isinstance(value := answer.unpack(_ALIGNMENT), DmvfError):
        raise value
    return value


def wait_for(future: concurrent.futures.Future) -> Any:
    """Wait in a task, but no longer than the task is wanted."""
    while not concurrent.futures.wait([future], _POLL_SECONDS).done:
        if is_cancelled():
            raise ClusterError("The task was cancelled.")
    return future.result()


def is_cancelled() -> bool:
    """Dask cannot stop a running task. It only notes that nobody waits for it."""
    worker = this_worker()
    task = worker.state.tasks.get(worker.get_current_task())
    return task is None or task.state == "cancelled" or worker.status.name in ("closing", "closed")


async def _ask(worker: Any, job: str, address: str, call: Packed) -> Packed:
    from distributed.protocol import to_serialize

    try:
        answer = await getattr(worker.rpc(address), job)(call=to_serialize(call))
    except OSError as error:
        raise WorkerLost(f"Worker {worker.address} cannot reach worker {address} ({error}).") from None
    if answer is None:  # It has no such handler.
        raise WorkerLost(f"Worker {address} was restarted.")
    return answer


def _handler_of(store: BlockStore) -> Any:
    from distributed.protocol import to_serialize

    async def answer_worker(call: Packed) -> Any:
        return to_serialize(await asyncio.to_thread(_serve, store, call))

    return answer_worker


def _serve(store: BlockStore, call: Packed) -> Packed:
    name, *arguments = call.unpack(_ALIGNMENT)
    try:
        return pack(getattr(store, name)(*arguments))
    except DmvfError as error:
        return pack(error)


def _close_soon(job: str, worker: Any, store: BlockStore) -> None:
    if has_store(job, worker) and store_of(job, worker) is store:
        threading.Thread(target=_detach(job, worker).close, name="dmvf-cleanup", daemon=True).start()


def _detach(job: str, worker: Any) -> ExitStack:
    del worker.handlers[job]
    return _open.pop((job, worker.address))[1]
