"""The memory and threads that a job may use."""

import functools
import os
import sys
import threading
from contextlib import suppress
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import Any

import dask
import psutil
from dask.system import CPU_COUNT
from dask.utils import parse_bytes

from dmvf.errors import InputError

# Dask pauses a worker at 80% of its limit.
_WORKER_SHARE = 0.7
# By default, leave half for the caller's own data and the file cache, unless that leaves too little to run.
_DEFAULT_SHARE, _SMALL_SHARE, _SMALL_BUDGET = 0.5, 0.9, 10**9
_LIBRARY_BYTES = 240 * 10**6
# Set when the whole process is one of dmvf's commands.
is_command = threading.Event()


@dataclass(frozen=True)
class Resources:
    driver_memory: int
    driver_threads: int
    n_workers: int = 0
    worker_memory: int = 0
    worker_threads: int = 0


def active_client() -> Any:
    """Return the `distributed.Client` that Dask would use, or None."""
    if "distributed" not in sys.modules:
        return None
    client = getattr(dask.base.get_scheduler(), "__self__", None)
    return client if isinstance(client, sys.modules["distributed"].Client) else None


def find_resources(max_memory: str | int | None, n_jobs: int | None, workers: list[dict[str, Any]]) -> Resources:
    """Resolve the user's settings. `workers` are the scheduler's records of its workers, if any."""
    limit = memory_limit()
    default = int(max(limit * _DEFAULT_SHARE, min(limit * _SMALL_SHARE, _SMALL_BUDGET)))
    budget = default if max_memory is None else _parse_size(max_memory)
    threads = CPU_COUNT if n_jobs is None else n_jobs if n_jobs > 0 else max(CPU_COUNT + 1 + n_jobs, 1)
    if not workers:
        return Resources(min(budget, limit), threads)
    allowed = [int(w["memory_limit"] * _WORKER_SHARE) if w["memory_limit"] else budget for w in workers]
    worker_memory = min(allowed if max_memory is None else [*allowed, budget])
    return Resources(min(budget, limit), threads, len(workers), worker_memory, max(w["nthreads"] for w in workers))


def bytes_held_by_command() -> int:
    """Return what a command holds beyond its libraries, such as a model. A program's own objects do not count."""
    return max(resident_bytes() - _LIBRARY_BYTES, 0) if is_command.is_set() else 0


def resident_bytes() -> int:
    return _process(os.getpid()).memory_info().rss


def memory_limit() -> int:
    """Return the least of the machine's memory and this process's container, batch and `ulimit` limits."""
    limits = [psutil.virtual_memory().total, *cgroup_limits()]
    if sys.platform != "win32":
        import resource

        limits += [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_RSS, resource.RLIMIT_DATA)]
        # Libraries reserve much address space that they never touch.
        limits.append(resource.getrlimit(resource.RLIMIT_AS)[0] // 2)
    # SLURM may enforce its limit by polling, with no cgroup.
    per_cpu = int(os.environ.get("SLURM_MEM_PER_CPU", 0)) * int(os.environ.get("SLURM_CPUS_ON_NODE", 1))
    limits.append((int(os.environ.get("SLURM_MEM_PER_NODE", 0)) or per_cpu) << 20)
    return min(limit for limit in limits if limit > 0)


@functools.cache
def cgroup_limits(root: Path = Path("/")) -> list[int]:
    """Return the limits of this process's control group and those above it. Dask looks at the top one only."""
    limits = []
    membership = root / "proc/self/cgroup"
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controllers, group = line.split(":", 2)
        if controllers == "":
            mount, names = "", ["memory.max", "memory.high"]
        elif "memory" in controllers.split(","):
            mount, names = "memory", ["memory.limit_in_bytes"]
        else:
            continue
        relative = Path(group.lstrip("/"))
        for folder in (relative, *relative.parents):
            for name in names:
                with suppress(OSError, ValueError):  # Not visible from here, or "max".
                    limits.append(int((root / "sys/fs/cgroup" / mount / folder / name).read_text()))
    return limits


_process = functools.lru_cache(1)(psutil.Process)  # Finding it again would take a tenth of a single query.


def _parse_size(size: Any) -> int:
    with suppress(ValueError, OverflowError):
        if isinstance(size, str | Real) and (n_bytes := parse_bytes(str(size))) > 0:
            return n_bytes
    raise InputError(f'max_memory is {size!r}. Give a size such as "2GB", or a number of bytes.')
