"""Run contenders, each in a fresh process, and print their times, ratios and peak memory."""

import multiprocessing
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

# Returns its seconds, perhaps with a remark. It must pickle, as a `partial` of a module's function does.
Contender = Callable[[], float | tuple[float, str]]


@dataclass(frozen=True)
class Setting:
    folder: Path  # for generated data, which later runs use again
    public_data: Path | None
    scale: float
    seed: int

    def rows(self, n_rows: int) -> int:
        return int(n_rows * self.scale)


def compare(title: str, contenders: Mapping[str, Contender]) -> dict[str, float]:
    """Print each contender's seconds, speed against the first, and peak resident memory. Return the seconds."""
    return show(title, {label: apart(contender) for label, contender in contenders.items()})


def show(title: str, runs: Mapping[str, tuple[Any, int]]) -> dict[str, float]:
    """Print what `apart` returned for each contender."""
    print(title)
    times: dict[str, float] = {}
    for label, (result, peak) in runs.items():
        times[label], remark = result if isinstance(result, tuple) else (result, "")
        speed = next(iter(times.values())) / times[label]
        print(f"  {label:<42}{times[label]:9.4g} s {speed:7.2f}× {peak / 1e6:7,.0f} MB  {remark}".rstrip(), flush=True)
    return times


def apart(job: Callable[[], Any]) -> tuple[Any, int]:
    """Return the job's result, and the peak bytes of its process or of the largest one that it started."""
    # A child of this process would count this one's memory as its own. A child of the server does not.
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(_with_peak, job).result()


def seconds(job: Callable[[], object]) -> float:
    began = time.perf_counter()
    job()
    return time.perf_counter() - began


def median_seconds(job: Callable[[], object], repeats: int = 3) -> float:
    job()  # Load compiled code, and warm the caches.
    return statistics.median(seconds(job) for _ in range(repeats))


def command_seconds(*arguments: object, repeats: int = 3) -> float:
    """Time `python ARGUMENTS`, from start to exit."""
    command = [sys.executable, *map(str, arguments)]
    return median_seconds(lambda: subprocess.run(command, check=True, stdout=subprocess.DEVNULL), repeats)


def seconds_per_iteration(fit: Callable[[int], object], few: int, many: int, repeats: int = 3) -> float:
    """Time `fit(max_iter)` at two lengths, so that the start and the input checks cancel out."""
    fit(1)
    slopes = []
    for _ in range(repeats):
        short, long = seconds(lambda: fit(few)), seconds(lambda: fit(many))
        slopes.append((long - short) / (many - few))
    return statistics.median(slopes)


def watch(fit: Callable[[], object], probe: Callable[[], Any] = time.perf_counter, every: int = 1) -> list[Any]:
    """Run a dmvf fit, and return what `probe` says after every so many iterations."""
    seen = []

    def advance(_: object, n_done: int, objective: float) -> None:
        if n_done % every == 0:
            seen.append(probe())

    with mock.patch("dmvf.base.progress.Progress.advance", advance):
        fit()
    return seen


def _with_peak(job: Callable[[], Any]) -> tuple[Any, int]:
    result = job()
    peak = max(resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return result, peak * (1 if sys.platform == "darwin" else 1024)
