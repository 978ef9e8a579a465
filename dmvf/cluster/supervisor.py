"""A scheduler inside the driver, and workers that are replaced when they end.

The scheduler dies with the driver, and workers stop when they lose it, so a killed driver leaves none behind.
Dask's own cluster classes are not used: they do not replace a worker whose job or connection is gone.
"""

import asyncio
import itertools
import logging
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any, Protocol

from distributed import Scheduler

from dmvf.cluster.config import Config
from dmvf.cluster.endpoint import Endpoint

logger = logging.getLogger(__name__)

# Dask always serves HTTP, without authentication even under TLS, so keep it to the host.
PRIVATE_HTTP: dict[str, Any] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
# With the dashboards off, nobody sees Dask's profiles or its event loops' ticks, which slow short passes by a tenth.
LESS_MONITORING = {"distributed.worker.profile.enabled": False, "distributed.admin.tick.interval": "500ms"}
# Seconds after which a worker that cannot reach its scheduler gives up.
DEATH_TIMEOUT = 60
# Seconds. A worker that lasted this long was healthy, and the pause between attempts grows to no more.
STEADY = 60
# By default sshd drops logins beyond ten at once.
PARALLEL_STARTS = 8


class Worker(Protocol):
    """One attempt at running a worker. A `distributed.Nanny` is one."""

    async def start(self) -> Any: ...

    async def finished(self) -> str | None:
        """Wait until the worker has ended, and return the reason if it is known."""

    async def close(self) -> Any: ...


# Makes a worker from the scheduler, its place in the cluster and its unique name.
WorkerFactory = Callable[[Scheduler, int, str], Worker]


@asynccontextmanager
async def supervise(
    config: Config, workers: int, new_worker: WorkerFactory, **scheduler_options: Any
) -> AsyncIterator[Endpoint]:
    """Run a scheduler and keep `workers` workers running for it."""
    starts = asyncio.Semaphore(PARALLEL_STARTS)

    async def keep_filled(place: int) -> None:
        short_lives = 0
        for attempt in itertools.count():
            name, began = f"dmvf-{place}-{attempt}", time.monotonic()
            try:
                reason = await run_once(new_worker(scheduler, place, name), starts) or "it stopped"
            except Exception as error:
                reason = endpoint.failure = config.describe(error)
            short_lives = short_lives + 1 if time.monotonic() - began < STEADY else 0
            if short_lives >= 3:
                endpoint.failure = reason
            await asyncio.sleep(min(2**short_lives / 2, STEADY))
            logger.warning("Replacing worker %s: %s", name, reason)

    async with Scheduler(**PRIVATE_HTTP, **scheduler_options) as scheduler:
        endpoint = Endpoint(scheduler.address, workers, scheduler.security, is_in_driver=True)
        async with asyncio.TaskGroup() as group:
            places = [group.create_task(keep_filled(place)) for place in range(workers)]
            try:
                yield endpoint
            finally:
                for task in places:
                    task.cancel()


async def run_once(worker: Worker, starts: asyncio.Semaphore) -> str | None:
    """Run a worker until it ends or this task is cancelled, and close it either way."""
    starting = None
    try:
        async with starts:
            starting = asyncio.ensure_future(worker.start())
            await asyncio.shield(starting)
        return await worker.finished()
    finally:
        if starting is not None:
            await close(worker, starting)


async def close(worker: Worker, starting: asyncio.Future[Any]) -> None:
    # A job that is still being submitted has no id to cancel yet.
    await asyncio.wait([starting], timeout=DEATH_TIMEOUT)
    try:
        await asyncio.wait_for(worker.close(), DEATH_TIMEOUT)
    except Exception as error:
        # Raising would replace a cancellation, and the worker would be started again.
        logger.warning("A worker did not close (%s). It will end with the scheduler.", type(error).__name__)
