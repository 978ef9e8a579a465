"""Fits on local clusters of one-thread workers. Linux only."""

import statistics
from functools import partial
from typing import Any

import dask
import numpy as np
import psutil

import dmvf
from benchmarks import data
from benchmarks.harness import Setting, compare, watch

RANK, N_CLUSTERS = 32, 16
METHODS = ("LCE", "DeepMVC")


def speed(setting: Setting) -> None:
    """An iteration on one worker, on two, and on two threads."""
    n_rows = setting.rows(2_000_000)
    for method in METHODS:
        iterate = partial(_iteration, *_job(setting, method, n_rows, max_iter=4, max_memory="1400MB", n_jobs=2))
        setups = {"1 worker": partial(iterate, 1), "2 workers": partial(iterate, 2), "2 threads": partial(iterate, 0)}
        compare(f"{method}, {n_rows:,} rows: an iteration", setups)


def traffic(setting: Setting) -> None:
    """An iteration's tasks and bytes, beside the formulas in docs/scaling.md."""
    for n_workers in (2, 4, 8):
        with _local(n_workers) as client:
            for method in METHODS:
                model, inputs = _job(setting, method, setting.rows(200_000), max_iter=3)
                plan = model.plan(*inputs)
                *_, before, after = watch(partial(model.fit, *inputs), partial(_counters, client))
                expected = _formulas(method, plan, n_workers, inputs)
                parts = zip(("tasks", "network MB", "file MB"), after - before, expected, (1, 1e6, 1e6), strict=True)
                listed = ", ".join(f"{what} {m / unit:.4g} (formula {e / unit:.4g})" for what, m, e, unit in parts)
                print(f"{method}, {n_workers} workers, T = {len(plan.spans)}: {listed}")


def long_run(setting: Setting) -> None:
    """Memory and tasks held over 500 iterations."""
    with _local(2) as client, dask.config.set({"dmvf.block-rows": 1000}):

        def probe() -> str:
            sizes = client.run(lambda: psutil.Process().memory_info().rss).values()
            driver = psutil.Process().memory_info().rss
            tasks = client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks))
            return f"workers {max(sizes) / 1e6:.0f} MB, driver and scheduler {driver / 1e6:.0f} MB, {tasks} tasks"

        for method in METHODS:
            model, inputs = _job(setting, method, 4000, max_iter=500)
            for index, line in enumerate(watch(partial(model.fit, *inputs), probe, every=100), 1):
                print(f"{method}, iteration {100 * index}: {line}")


def _job(setting: Setting, method: str, n_rows: int, **settings: Any) -> tuple[Any, list[Any]]:
    """Return a model and its inputs."""
    settings |= {"tol": 0, "random_state": 0, "preprocess": None, "work_dir": setting.folder}
    if method == "LCE":
        inputs = [*data.write_items(setting, n_rows), data.write_random_graph(setting, n_rows)]
        return dmvf.LCE(RANK, scoring="clipped", **settings), inputs
    views, _ = data.write_clusters(setting, n_rows, (160, 96), N_CLUSTERS)
    return dmvf.DeepMVC(N_CLUSTERS, init=np.arange(n_rows) % N_CLUSTERS, **settings), [views]


def _local(n_workers: int) -> Any:
    return dmvf.connect({"kind": "local", "workers": n_workers, "threads": 1, "memory": "2GB"})


def _iteration(model: Any, inputs: list[Any], n_workers: int) -> float:
    with _local(n_workers) if n_workers else dask.config.set(scheduler="threads"):
        return statistics.median(np.diff(watch(partial(model.fit, *inputs))))


def _counters(client: Any) -> np.ndarray:
    """Dask's counts of tasks run and bytes sent between workers, and the system's of bytes through files."""

    def count(dask_worker: Any) -> tuple[int, int, int]:
        files = psutil.Process().io_counters()
        sent = dask_worker.transfer_outgoing_bytes_total
        return dask_worker.state.executed_count, sent, files.read_chars + files.write_chars

    return np.sum(list(client.run(count).values()), axis=0)


def _formulas(method: str, plan: Any, n_workers: int, inputs: list) -> tuple[int, int, int]:
    n, t = plan.n_rows, len(plan.spans)
    if method == "DeepMVC":
        return 2 * t - 1, t * N_CLUSTERS * 256 * 8, plan.input_bytes + n * (2 * 4 * 3 + 8)
    arrays = [array for path in inputs for array in dmvf.open_matrix(path).arrays]
    read = plan.input_bytes + t * sum(min(array.nbytes, 2 << 20) for array in arrays)
    row, edges, groups = RANK * 4, 2 * n, n_workers
    total = 50_000 * row
    exchange = 2 * (row + 4) * groups * n * (1 - np.exp(-edges / (groups * n)))
    return 2 * t - 1 + 2 * (2 * groups - 1), t * total, read + t * total + n * (6 * row + 8) + exchange


CASES = [speed, traffic, long_run]
