"""Workers as SLURM or PBS jobs, one worker a job. dask-jobqueue writes, submits and cancels them."""

import asyncio
import re
import shlex
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from subprocess import PIPE
from tempfile import TemporaryDirectory
from typing import Any

from dask_jobqueue.core import Job
from dask_jobqueue.pbs import PBSJob
from dask_jobqueue.slurm import SLURMJob
from distributed import Scheduler, Security

from dmvf.cluster.config import Config, check_keys, keywords, names
from dmvf.cluster.endpoint import Endpoint
from dmvf.cluster.network import NETWORK_OPTIONS, tls_scheduler, worker_keys
from dmvf.cluster.supervisor import DEATH_TIMEOUT, PRIVATE_HTTP, supervise
from dmvf.errors import InputError

JOBS = {"slurm": SLURMJob, "pbs": PBSJob}
# Given a job's id, these succeed and print something while the job waits or runs.
STATUS_COMMANDS = {
    "slurm": ["squeue", "--noheader", "--states=PENDING,CONFIGURING,RUNNING,SUSPENDED", "--jobs"],
    "pbs": ["qstat"],
}
# How they say that they have forgotten a job. Any other failure is their server's, and says nothing of the job.
FORGOTTEN = re.compile(rb"invalid job id|unknown job id|job has finished", re.IGNORECASE)
OWN_OPTIONS = {"shared_temp_directory", *NETWORK_OPTIONS}
# These follow from the common keys, or keep the cluster private.
RESERVED = {"scheduler", "name", "cores", "memory", "processes", "protocol", "security"}


@asynccontextmanager
async def launch(config: Config) -> AsyncIterator[Endpoint]:
    check_options(config)
    listening = tls_scheduler(config.options)
    shared = Path(config.options.get("shared_temp_directory", "~")).expanduser().absolute()
    if not shared.is_dir():
        raise InputError(f"The cluster's `shared_temp_directory`, {shared}, is not a folder.")

    with TemporaryDirectory(prefix=".dmvf-keys-", dir=shared) as folder:
        arguments = job_arguments(config, listening["security"], Path(folder))

        def new_worker(scheduler: Scheduler, place: int, name: str) -> QueuedWorker:
            job = JOBS[config.kind](scheduler.address, name=name, **arguments)
            return QueuedWorker(job, scheduler, STATUS_COMMANDS[config.kind])

        async with supervise(config, config.workers or 1, new_worker, **listening) as endpoint:
            yield endpoint


def check_options(config: Config) -> None:
    check_keys(config.options, (keywords(Job, JOBS[config.kind]) - RESERVED) | OWN_OPTIONS)
    for option in ("job_script_prologue", "job_extra_directives", "job_directives_skip", "worker_extra_args"):
        names(config.options.get(option, []), option)
    if not isinstance(config.options.get("walltime", ""), str):
        raise InputError('Put `walltime` in quotes, as in "10:00:00": YAML reads it as a number otherwise.')


def job_arguments(config: Config, security: Security, folder: Path) -> dict[str, Any]:
    """Write the workers' secrets into `folder`, and return the arguments of a job that reads them there."""

    def private_file(name: str, text: str) -> str:
        (folder / name).touch(mode=0o600)
        (folder / name).write_text(text)
        return shlex.quote(str(folder / name))

    keys = {name: private_file(name, text) for name, text in worker_keys(security).items()}
    # The prologue may export passwords, and job scripts are logged and kept by the queue.
    prologue = private_file("prologue", "\n".join(config.options.get("job_script_prologue", [])) + "\n")
    given = {key: value for key, value in config.options.items() if key not in OWN_OPTIONS}
    return {
        "job_name": "dmvf-worker",
        "death_timeout": DEATH_TIMEOUT,
        **given,
        "cores": config.threads,
        "memory": config.memory,
        "processes": 1,
        "interface": config.options.get("interface"),
        "protocol": "tls",
        "security": Security(**keys),
        "job_script_prologue": [f". {prologue}"],
        "worker_extra_args": [
            f"--memory-limit {config.memory}",  # dask-jobqueue rounds its own.
            f"--no-dashboard --dashboard-address {PRIVATE_HTTP['dashboard_address']}",
            *config.options.get("worker_extra_args", []),
        ],
    }


class QueuedWorker:
    """One job, from its submission until it leaves the queue."""

    def __init__(self, job: Job, scheduler: Scheduler, status_command: list[str]) -> None:
        self.job, self.scheduler, self.status_command = job, scheduler, status_command

    async def start(self) -> None:
        await self.job.start()

    async def finished(self) -> str:
        # Spare the queue's server: ask only about jobs with no worker connected, and ever less often.
        pause = 1.0
        while True:
            await asyncio.sleep(pause)
            if self.job.name in self.scheduler.aliases:
                pause = 1.0
            elif await self.may_be_queued():
                pause = min(1.5 * pause, 60)
            else:
                return f"job {self.job.job_id} left the queue; its log may say why"

    async def may_be_queued(self) -> bool:
        command = [*self.status_command, self.job.job_id]
        process = await asyncio.create_subprocess_exec(*command, stdout=PIPE, stderr=PIPE)
        listing, complaint = await process.communicate()
        return bool(listing.strip()) if process.returncode == 0 else not FORGOTTEN.search(complaint)

    async def close(self) -> None:
        await self.job.close()
