"""Fits on local clusters of one-thread workers. Linux only."""

import itertools
import statistics
from functools import cache, partial
from typing import Any

import dask
import dask.array
import numpy as np
import psutil
from distributed.comm.tcp import TCP

import dmvf
from benchmarks import data
from benchmarks.harness import Setting, apart, median_seconds, seconds, show, watch

RANK, N_CLUSTERS = 32, 16
METHODS = ("LCE", "DeepMVC")
COUNTED = ("tasks", "MB fetched by Dask", "MB sent by workers", "MB through files", "MB sent by the driver")


def speed(setting: Setting) -> None:
    """An iteration on one worker, on two, and on two threads, with and without room for the data."""
    n_rows = setting.rows(1_000_000)
    for method, budget in itertools.product(METHODS, ("6GB", "1400MB", "700MB")):
        iterate = partial(_iteration, *_job(setting, method, n_rows, max_iter=10, max_memory=budget, n_jobs=2))
        setups = {"1 worker": partial(iterate, 1), "2 workers": partial(iterate, 2), "2 threads": partial(iterate, 0)}
        # The machine's pace drifts by more than the differences, so the setups take turns.
        rounds = [{label: apart(setup) for label, setup in setups.items()} for _ in range(3)]
        medians = {label: sorted(runs[label] for runs in rounds)[1] for label in setups}
        show(f"{method}, {n_rows:,} rows in {budget} a process: an iteration", medians)


def small(setting: Setting) -> None:
    """A default fit of 2,000 samples, on threads and on a running cluster."""
    items = dmvf.datasets.make_items(2000, random_state=setting.seed)
    views, _ = dmvf.datasets.make_clusters(2000, random_state=setting.seed)
    for form, wrap in {"memory": lambda x: x, "Dask arrays": partial(dask.array.from_array, chunks=(500, -1))}.items():
        fits = {
            "LCE": partial(dmvf.LCE(random_state=0).fit, *map(wrap, items)),
            "DeepMVC": partial(dmvf.DeepMVC(random_state=0).fit, [*map(wrap, views)]),
        }
        on_threads = {method: median_seconds(fit) for method, fit in fits.items()}
        with _local(2):
            for method, fit in fits.items():
                first, later = seconds(fit), median_seconds(fit)
                print(
                    f"{method} from {form}: {on_threads[method]:.2f} s on threads, {later:.2f} s on the cluster "
                    f"({first:.2f} s the first time)"
                )


def traffic(setting: Setting) -> None:
    """An iteration's tasks and bytes, beside the formulas in docs/scaling.md."""
    n_rows = setting.rows(200_000)
    for n_workers in (2, 4, 8, 16):
        # These jobs are small enough to run on the driver, unless the blocks are given.
        with _local(n_workers) as client, dask.config.set({"dmvf.block-rows": n_rows // 32}):
            client.run(_count_sent_bytes)
            _count_sent_bytes()
            for method in METHODS:
                model, inputs = _job(setting, method, n_rows, max_iter=8)
                measured = np.median(np.diff(watch(partial(model.fit, *inputs), partial(_counters, client)), axis=0), 0)
                expected = _formulas(method, n_rows, n_workers)
                parts = zip(COUNTED, measured, expected, strict=True)
                print(f"{method}, {n_workers} workers:", ", ".join(f"{what} {m:.4g} ({e:.4g})" for what, m, e in parts))


def long_run(setting: Setting) -> None:
    """Memory and tasks held over 3,000 iterations."""
    with _local(2) as client, dask.config.set({"dmvf.block-rows": 1000}):

        def probe() -> str:
            sizes = client.run(lambda: psutil.Process().memory_info().rss).values()
            driver = psutil.Process().memory_info().rss
            tasks = client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks))
            return f"workers {max(sizes) / 1e6:.0f} MB, driver and scheduler {driver / 1e6:.0f} MB, {tasks} tasks"

        for method in METHODS:
            model, inputs = _job(setting, method, 4000, max_iter=3000)
            for index, line in enumerate(watch(partial(model.fit, *inputs), probe, every=500), 1):
                print(f"{method}, iteration {500 * index}: {line}")


def _job(setting: Setting, method: str, n_rows: int, **settings: Any) -> tuple[Any, list[Any]]:
    """Return a model and its inputs."""
    settings |= {"tol": 0, "random_state": 0, "preprocess": None, "work_dir": setting.folder}
    if method == "LCE":
        inputs = [*data.write_items(setting, n_rows), data.write_random_graph(setting, n_rows)]
        return dmvf.LCE(RANK, scoring="clipped", **settings), inputs
    views, _ = data.write_clusters(setting, n_rows, (160, 96), N_CLUSTERS)
    return dmvf.DeepMVC(N_CLUSTERS, init=np.arange(n_rows) % N_CLUSTERS, **settings), [views]


def _local(n_workers: int) -> Any:
    return dmvf.connect({"kind": "local", "workers": n_workers, "threads": 1, "memory": "10GB"})


def _iteration(model: Any, inputs: list[Any], n_workers: int) -> float:
    with _local(n_workers) if n_workers else dask.config.set(scheduler="threads"):
        return statistics.median(np.diff(watch(partial(model.fit, *inputs))))


@cache
def _count_sent_bytes() -> None:
    """Add up what Dask's connections in this process say that they have sent."""
    write = TCP.write

    async def counting(*arguments: Any, **keywords: Any) -> int:
        n_bytes = await write(*arguments, **keywords)
        TCP.n_sent += n_bytes
        return n_bytes

    TCP.write, TCP.n_sent = counting, 0


def _counters(client: Any) -> np.ndarray:
    """Return the counts so far, as `COUNTED` names them. The driver's process is the scheduler's too."""

    def count(dask_worker: Any) -> tuple[int, float, float, float]:
        files = psutil.Process().io_counters()
        fetched, sent = dask_worker.transfer_outgoing_bytes_total, TCP.n_sent
        return dask_worker.state.executed_count, fetched / 1e6, sent / 1e6, (files.read_chars + files.write_chars) / 1e6

    return np.append(np.sum(list(client.run(count).values()), axis=0), TCP.n_sent / 1e6)


def _formulas(method: str, n_rows: int, n_workers: int) -> tuple[float, ...]:
    """Each worker has one task and one group of the graph."""
    if method == "LCE":
        shared = total = 50_000 * RANK * 4
        n_passes, moved = 3, (n_workers - 1) * n_rows * (1 - np.exp(-2 / n_workers)) * (RANK * 4 + 4)
    else:
        shared, total, n_passes, moved = N_CLUSTERS * 256 * 4, N_CLUSTERS * 256 * 8, 1, 0
    is_inline = n_workers * shared < 256 << 10
    fetched = n_workers * total + (not is_inline) * (n_workers - 1) * shared
    by_driver = 2 * n_workers * shared if is_inline else shared
    return n_passes * (n_workers + max(n_workers - 4, 0)), *np.array([fetched, fetched + moved, 0, by_driver]) / 1e6


CASES = [speed, small, traffic, long_run]
