"""Measure fits on local clusters: speed-up, traffic against the formulas in docs/scaling.md, and long runs.

Linux only. The stores stay in FOLDER for the next run.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import dask
import measuring
import numpy as np
import psutil

import dmvf
from dmvf.algorithms.progress import Progress

RANK, N_CLUSTERS = 32, 16


def jobs(options: argparse.Namespace, n_rows: int, **settings: Any) -> dict[str, tuple[Any, list]]:
    """Return a model and its inputs for each method."""
    folder, made = options.folder, {}
    settings |= {"tol": 0, "random_state": 0, "preprocess": None, "work_dir": folder}
    if options.method != "deepmvc":
        items = measuring.write_items(folder / f"lce-{n_rows}", n_rows)
        graph = measuring.write_random_graph(folder / f"lce-{n_rows}", n_rows)
        made["lce"] = dmvf.LCE(RANK, scoring="clipped", **settings), [*items, graph]
    if options.method != "lce":
        views = measuring.write_cluster_views(folder / f"deepmvc-{n_rows}", n_rows, (160, 96), N_CLUSTERS)
        made["deepmvc"] = dmvf.DeepMVC(N_CLUSTERS, init=np.arange(n_rows) % N_CLUSTERS, **settings), [views]
    return made


def watch(model: Any, inputs: list, probe: Callable[[], Any], every: int = 1) -> list:
    """Fit, and return what `probe` says after each iteration."""
    seen = []
    with mock.patch.object(Progress, "advance", lambda _, done, __: done % every or seen.append(probe())):
        model.fit(*inputs)
    return seen


def local(n_workers: int) -> Any:
    return dmvf.connect({"kind": "local", "workers": n_workers, "threads": 1, "memory": "2GB"})


def speed(options: argparse.Namespace, n_rows: int) -> None:
    cases, times = jobs(options, n_rows, max_iter=4, max_memory="1400MB"), {}
    setups = {"1 worker": local(1), "2 workers": local(2), "2 threads": dask.config.set(scheduler="threads")}
    for label, setup in setups.items():
        with setup:
            for name, (model, inputs) in cases.items():
                marks = watch(model.set_params(n_jobs=2), inputs, time.perf_counter)
                times[name, label] = statistics.median(np.diff(marks))
    for name in cases:
        one, two, threads = (times[name, label] for label in setups)
        print(
            f"{name}: an iteration takes {one:.2f} s on 1 worker, {two:.2f} s on 2 ({one / two:.2f}×), "
            f"and {threads:.2f} s on 2 threads (the workers take {two / threads:.2f}× that)"
        )


def traffic(options: argparse.Namespace, n_rows: int) -> None:
    for n_workers in (2, 4, 8):
        with local(n_workers) as client:
            for name, (model, inputs) in jobs(options, n_rows, max_iter=3).items():
                plan = model.plan(*inputs)
                *_, before, after = watch(model, inputs, lambda client=client: _counters(client))
                measured = after - before
                expected = _formulas(name, plan, n_workers, inputs)
                parts = zip(("tasks", "network MB", "file MB"), measured, expected, (1, 1e6, 1e6), strict=True)
                listed = ", ".join(f"{what} {m / unit:.4g} (formula {e / unit:.4g})" for what, m, e, unit in parts)
                print(f"{name}, {n_workers} workers, T = {len(plan.spans)}: {listed}")


def _counters(client: Any) -> np.ndarray:
    """Dask's counts of tasks run and bytes sent between workers, and the system's of bytes through files."""

    def count(dask_worker: Any) -> tuple[int, int, int]:
        files = psutil.Process().io_counters()
        sent = dask_worker.transfer_outgoing_bytes_total
        return dask_worker.state.executed_count, sent, files.read_chars + files.write_chars

    return np.sum(list(client.run(count).values()), axis=0)


def _formulas(name: str, plan: Any, n_workers: int, inputs: list) -> tuple[int, int, int]:
    n, t = plan.n_rows, len(plan.spans)
    arrays = [array for path in np.ravel(inputs) for array in dmvf.open_matrix(path).arrays]
    read = plan.input_bytes + t * sum(min(array.nbytes, 2 << 20) for array in arrays)
    if name == "deepmvc":
        return 2 * t - 1, t * N_CLUSTERS * 256 * 8, read + n * (2 * 8 * 2 + 4)
    row, edges, groups = RANK * 4, 2 * n, n_workers
    total = 50_000 * row
    exchange = 2 * (row + 4) * groups * n * (1 - np.exp(-edges / (groups * n)))
    return 2 * t - 1 + 2 * (2 * groups - 1), t * total, read + t * total + n * (6 * row + 8) + exchange


def long_run(options: argparse.Namespace, n_rows: int) -> None:
    with local(2) as client, dask.config.set({"dmvf.block-rows": n_rows // 4}):

        def probe() -> str:
            sizes = client.run(lambda: psutil.Process().memory_info().rss).values()
            driver = psutil.Process().memory_info().rss
            tasks = client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks))
            return f"workers {max(sizes) / 1e6:.0f} MB, driver and scheduler {driver / 1e6:.0f} MB, {tasks} tasks"

        for name, (model, inputs) in jobs(options, n_rows, max_iter=500).items():
            for index, line in enumerate(watch(model, inputs, probe, every=100), 1):
                print(f"{name}, iteration {100 * index}: {line}")


CASES = {"speed": (speed, 2_000_000), "traffic": (traffic, 200_000), "long-run": (long_run, 4000)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--case", action="append", choices=CASES, help="may repeat (default: all)")
    parser.add_argument("--rows", type=int, help="in place of each case's own number")
    parser.add_argument("--method", choices=["lce", "deepmvc"], help="default: both")
    arguments = parser.parse_args()
    for name in arguments.case or CASES:
        run, n_rows = CASES[name]
        run(arguments, arguments.rows or n_rows)


if __name__ == "__main__":
    main()
