"""The life of a client: launch the cluster, wait for its workers, run the caller's block, shut down."""

import logging
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import dask.config
from distributed import Client, KilledWorker, Scheduler
from distributed.client import FutureCancelledError
from distributed.comm import CommClosedError
from distributed.scheduler import NoWorkerError
from distributed.utils import silence_logging_cmgr

from dmvf.cluster.background import in_background
from dmvf.cluster.config import Config
from dmvf.cluster.endpoint import Endpoint
from dmvf.cluster.launchers import launcher
from dmvf.cluster.supervisor import LESS_MONITORING
from dmvf.errors import ClusterError, DmvfError

# Tasks are idempotent, so one that was on a dying worker may run again. The bound stops one that kills them.
ALLOWED_FAILURES = 20


@contextmanager
def open_client(config: Config) -> Iterator[Client]:
    """Yield the active client of the cluster that `config` describes, with all its workers ready."""
    cluster = launcher(config)
    with ExitStack() as stack:
        logger = logging.getLogger("distributed")
        stack.callback(logger.setLevel, logger.level)
        stack.enter_context(silence_logging_cmgr(logging.WARNING))
        stack.enter_context(dask.config.set(LESS_MONITORING))
        deadline = time.monotonic() + config.timeout
        with explained(config):
            endpoint = stack.enter_context(in_background(cluster, config.timeout))
            client = Client(
                endpoint.address,
                security=endpoint.security,
                timeout=config.timeout,
                direct_to_workers=endpoint.is_in_driver or None,
            )
            stack.enter_context(client)
            stack.enter_context(patient_scheduler(client, config.timeout))
            wait_for_workers(client, endpoint, config, deadline)
        try:
            yield client
        except NoWorkerError as error:
            raise ClusterError(
                f"The cluster lost all its workers, and none came back within {config.timeout:g} s."
            ) from error
        except (FutureCancelledError, CommClosedError) as error:
            raise ClusterError(
                "The connection to the scheduler was lost. Check that it runs, and run again."
            ) from error
        except (KeyboardInterrupt, SystemExit):
            # The signal may have reached the workers too, and their ending is no news.
            logger.setLevel(logging.CRITICAL)
            raise
        except KilledWorker as error:
            raise ClusterError(
                f"{error.allowed_failures + 1} workers died while running the task {error.task}. "
                "They may need more `memory`; see their logs."
            ) from error


@contextmanager
def explained(config: Config) -> Iterator[None]:
    """Turn the libraries' start-up errors into ours, dropping the originals, which may quote secrets."""
    try:
        yield
    except DmvfError:
        raise
    except TimeoutError:
        raise ClusterError(
            f"The cluster's scheduler was not ready within the `timeout` of {config.timeout:g} s."
        ) from None
    except Exception as error:
        raise ClusterError(f"Cannot connect to the cluster: {config.describe(error)}") from None


def wait_for_workers(client: Client, endpoint: Endpoint, config: Config, deadline: float) -> None:
    while (ready := len(client.nthreads())) < endpoint.workers:
        if endpoint.failure:
            raise ClusterError(f"A worker of the {config.kind} cluster did not start: {endpoint.failure}")
        if time.monotonic() > deadline:
            raise ClusterError(
                f"Only {ready} of {endpoint.workers} workers connected within {config.timeout:g} s. "
                "Raise `timeout`, ask for fewer `workers`, or check that they can reach the scheduler."
            )
        time.sleep(0.1)


@contextmanager
def patient_scheduler(client: Client, timeout: float) -> Iterator[None]:
    """Make the scheduler outlast dying workers without waiting for ever, then put its settings back."""
    settings = {"allowed_failures": ALLOWED_FAILURES, "no_workers_timeout": timeout}
    before = client.run_on_scheduler(swap_settings, settings)
    try:
        yield
    finally:
        if client.status == "running":
            with suppress(OSError):  # The scheduler has gone, and its settings with it.
                client.run_on_scheduler(swap_settings, before)


def swap_settings(settings: dict[str, Any], dask_scheduler: Scheduler) -> dict[str, Any]:
    before = {name: getattr(dask_scheduler, name) for name in settings}
    for name, value in settings.items():
        setattr(dask_scheduler, name, value)
    return before
