"""Workers on other hosts, started over SSH.

Dask's `SSHCluster` puts TLS keys and the whole Dask config on the remote command line, where every user of
the host can read them. Here they go through the worker's standard input.
"""

import json
import logging
import os
import shlex
import sys
from contextlib import AbstractAsyncContextManager
from typing import Any

import asyncssh
from distributed import Scheduler

from dmvf.cluster.config import Config, check_keys, keywords, names
from dmvf.cluster.endpoint import Endpoint
from dmvf.cluster.network import NETWORK_OPTIONS, tls_scheduler, worker_keys
from dmvf.cluster.supervisor import DEATH_TIMEOUT, PRIVATE_HTTP, supervise
from dmvf.errors import ClusterError, InputError

logger = logging.getLogger(__name__)

OPTIONS = ("hosts", "python", "connect_options", "forward_env", "local_directory", *NETWORK_OPTIONS)
# Without keep-alives, a host that loses power would never be noticed.
CONNECT_DEFAULTS = {"connect_timeout": 30, "keepalive_interval": 15}


def launch(config: Config) -> AbstractAsyncContextManager[Endpoint]:
    options = config.options
    check_keys(options, OPTIONS)
    hosts = names(options.get("hosts", []), "hosts")
    if not hosts:
        raise InputError("An ssh cluster needs the option `hosts`, a list of host names.")
    login = CONNECT_DEFAULTS | (options.get("connect_options") or {})
    check_keys(login, keywords(asyncssh.connect, asyncssh.SSHClientConnectionOptions.prepare) - {"self"})
    env = forwarded(names(options.get("forward_env", []), "forward_env"))

    def new_worker(scheduler: Scheduler, place: int, name: str) -> RemoteWorker:
        nanny = {
            "scheduler_ip": scheduler.address,
            "name": name,
            "nthreads": config.threads,
            "memory_limit": config.memory,
            "interface": options.get("interface"),
            "local_directory": options.get("local_directory"),
            "death_timeout": DEATH_TIMEOUT,
            "security": worker_keys(scheduler.security),
            "env": env,
            **PRIVATE_HTTP,
        }
        return RemoteWorker(hosts[place % len(hosts)], login, options.get("python", sys.executable), nanny)

    return supervise(config, config.workers or len(hosts), new_worker, **tls_scheduler(options))


def forwarded(variables: list[str]) -> dict[str, str]:
    for variable in variables:
        if variable not in os.environ:
            # Someone may have written NAME=value.
            raise InputError(f"`forward_env` names {variable.partition('=')[0]}, which is not set here.")
    return {variable: os.environ[variable] for variable in variables}


class RemoteWorker:
    """One SSH connection, which runs one worker for as long as it is open."""

    def __init__(self, host: str, login: dict[str, Any], python: str, nanny: dict[str, Any]) -> None:
        self.host, self.login, self.python, self.nanny = host, login, python, nanny
        self.connection: asyncssh.SSHClientConnection | None = None

    async def start(self) -> None:
        try:
            self.connection = await asyncssh.connect(self.host, **self.login)
        except (OSError, asyncssh.Error) as error:
            raise ClusterError(f"cannot log in to {self.host}: {str(error) or 'no answer'}") from None
        self.process = await self.connection.create_process(
            f"{shlex.quote(self.python)} -m {__package__}.ssh_worker",
            stderr=asyncssh.STDOUT,
            errors="replace",
        )
        self.process.stdin.write(json.dumps(self.nanny) + "\n")

    async def finished(self) -> str:
        last_words = "no output"
        async for line in self.process.stdout:
            if line.strip():
                last_words = line.strip()
                logger.debug("%s: %s", self.host, last_words)
        return f"it ended on {self.host} ({last_words})"

    async def close(self) -> None:
        if self.connection is not None:
            self.connection.close()
            await self.connection.wait_closed()
