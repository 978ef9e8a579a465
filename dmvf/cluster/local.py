"""Worker processes on this machine, on loopback only."""

import logging
from contextlib import AbstractAsyncContextManager

from dask.system import CPU_COUNT
from distributed import Nanny, Scheduler

from dmvf.cluster.config import Config, check_keys
from dmvf.cluster.endpoint import Endpoint
from dmvf.cluster.supervisor import DEATH_TIMEOUT, PRIVATE_HTTP, supervise
from dmvf.engine.resources import memory_limit

# The parameters of `Nanny` that cannot open the cluster to the network.
OPTIONS = ("config", "env", "local_directory", "preload", "resources")


_LEAVE_CTRL_C_TO_THE_DRIVER = "import signal\nsignal.signal(signal.SIGINT, signal.SIG_IGN)\n"


def launch(config: Config) -> AbstractAsyncContextManager[Endpoint]:
    check_keys(config.options, OPTIONS)
    workers = config.workers or max(1, CPU_COUNT // config.threads)

    def new_worker(scheduler: Scheduler, place: int, name: str) -> Nanny:
        return Nanny(
            scheduler.address,
            name=name,
            host="127.0.0.1",
            nthreads=config.threads,
            memory_limit=config.memory or memory_limit() // workers,
            death_timeout=DEATH_TIMEOUT,
            silence_logs=logging.WARNING,
            **PRIVATE_HTTP,
            **{**config.options, "preload": [*config.options.get("preload", ()), _LEAVE_CTRL_C_TO_THE_DRIVER]},
        )

    return supervise(config, workers, new_worker, host="127.0.0.1", port=0)
