"""Both methods on stores that they may not hold: beside reading the bytes, at ten times the rows, and beyond RAM.

Linux only, since files are dropped from the cache.
"""

import os
import statistics
import time
from functools import partial
from pathlib import Path
from typing import Any

import dask
import numpy as np
from dask.system import CPU_COUNT

import dmvf
from benchmarks import data
from benchmarks.harness import Setting, apart, compare, seconds, show, watch

RANK, N_CLUSTERS, WIDTHS = 32, 16, (160, 96)
# Rows in 1 GB.
ROWS = {"LCE": 1_180_000, "DeepMVC": 977_000}


def reading(setting: Setting) -> None:
    """An iteration from Zarr, beside reading the files' bytes plus an iteration in memory."""
    for method, rows in ROWS.items():
        paths = _write(setting, method, setting.rows(rows // 2))
        iterate = partial(_iteration, method, paths, setting.folder)
        in_memory = apart(partial(iterate, None))
        for cached in True, False:
            raw = apart(partial(_read_raw, paths, cached))[0]
            runs = {
                "reading, plus an iteration in memory": ((raw + in_memory[0], f"{raw:.3f} s is reading"), in_memory[1]),
                "streaming": apart(partial(iterate, "800MB", cached)),
            }
            show(f"{method}, {_describe(paths)}, {'in' if cached else 'not in'} the file cache: an iteration", runs)


def growth(setting: Setting) -> None:
    """Ten times the rows, under a budget of 1 GB, with the default start and weighting. LCE gets a random graph."""
    for method, rows in ROWS.items():
        contenders = {}
        for n_rows in setting.rows(rows * 7 // 10), setting.rows(rows * 7):
            graph = [data.write_random_graph(setting, n_rows)] if method == "LCE" else []
            paths = [*_write(setting, method, n_rows), *graph]
            contenders[_describe(paths)] = partial(_short_fit, method, paths, setting.folder)
        compare(f"{method}: a fit of three iterations, each from outside the file cache", contenders)


def beyond_ram_deepmvc(setting: Setting) -> None:
    """A default fit of 31 GB under a budget of 4 GB, and its accuracy."""
    views, labels = data.write_clusters(setting, setting.rows(31 * ROWS["DeepMVC"]), WIDTHS, N_CLUSTERS)
    compare("DeepMVC: a fit", {_describe(views): partial(_recover_clusters, views, labels, setting.folder)})


def beyond_ram_lce(setting: Setting) -> None:
    """A default fit of 30.7 GB under a budget of 4 GB, and how many items it gives their main topic."""
    paths = data.write_items(setting, setting.rows(9_400_000), draws=(500, 50))
    compare("LCE: a fit", {_describe(paths): partial(_recover_topics, paths, setting)})


def _write(setting: Setting, method: str, n_rows: int) -> list[Path]:
    if method == "LCE":
        return data.write_items(setting, n_rows)
    return data.write_clusters(setting, n_rows, WIDTHS, N_CLUSTERS)[0]


def _describe(paths: list[Path]) -> str:
    matrices = [dmvf.open_matrix(path) for path in paths]
    return f"{len(matrices[0]):,} rows, {sum(matrix.nbytes for matrix in matrices) / 1e9:.1f} GB"


def _chunk_files(paths: list[Path]) -> list[Path]:
    return [file for path in paths for file in path.rglob("c.*")]


def _uncache(paths: list[Path]) -> None:
    for path in _chunk_files(paths):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _read_raw(paths: list[Path], cached: bool) -> float:
    """Read every chunk into a new array, on every core, and check nothing."""

    def read(files: list[Path]) -> None:
        for file in files:
            np.fromfile(file, np.uint8)

    files, times = _chunk_files(paths), []
    tasks = [dask.delayed(partial(read, files[first::CPU_COUNT]))() for first in range(CPU_COUNT)]
    for _ in range(5):
        if not cached:
            _uncache(paths)
        times.append(seconds(partial(dask.compute, tasks)))
    return statistics.median(times)


def _timed_fit(model: Any, inputs: list[Any], uncached: list[Path]) -> tuple[float, np.ndarray]:
    """Return the seconds of the fit, and of each iteration after the first. Neither counts dropping the cache."""

    def pause() -> tuple[float, float]:
        ended = time.perf_counter()
        _uncache(uncached)
        return ended, time.perf_counter()

    began = pause()[1]
    ends, starts = np.transpose(watch(lambda: model.fit(*(inputs if isinstance(model, dmvf.LCE) else [inputs])), pause))
    return time.perf_counter() - began - np.sum(starts - ends), ends[1:] - starts[:-1]


def _model(method: str, folder: Path, max_memory: str | None, **settings: Any) -> Any:
    kind = partial(dmvf.LCE, RANK) if method == "LCE" else partial(dmvf.DeepMVC, N_CLUSTERS)
    return kind(max_memory=max_memory, work_dir=folder, random_state=0, **settings)


def _iteration(method: str, paths: list[Path], folder: Path, max_memory: str | None, cached: bool = True) -> float:
    settings = {"graph_weight": 0, "scoring": "clipped"} if method == "LCE" else {}
    model = _model(method, folder, max_memory, preprocess=None, tol=0, max_iter=7, **settings)
    return statistics.median(_timed_fit(model, paths if max_memory else data.load(paths), [] if cached else paths)[1])


def _short_fit(method: str, paths: list[Path], folder: Path) -> tuple[float, str]:
    total, iterations = _timed_fit(_model(method, folder, "1GB", tol=0, max_iter=3), paths, paths)
    return total, f"{iterations.mean():.3g} s an iteration"


def _whole_fit(method: str, paths: list[Path], folder: Path) -> tuple[Any, float, str]:
    model = _model(method, folder, "4GB", verbose=1)
    total, iterations = _timed_fit(model, paths, [])
    return model, total, f"{model.n_iter_} iterations of {statistics.median(iterations):.3g} s"


def _recover_clusters(views: list[Path], labels: Path, folder: Path) -> tuple[float, str]:
    model, total, remark = _whole_fit("DeepMVC", views, folder)
    return total, f"{remark}, accuracy {dmvf.metrics.accuracy(dmvf.open_matrix(labels), model.labels_):.2%}"


def _recover_topics(paths: list[Path], setting: Setting) -> tuple[float, str]:
    model, total, remark = _whole_fit("LCE", paths, setting.folder)
    strongest = model.embedding_.argmax(axis=1).compute()
    accuracy = dmvf.metrics.accuracy(data.main_topics(setting, len(strongest)), strongest)
    return total, f"{remark}, accuracy {accuracy:.2%}"


CASES = [reading, growth, beyond_ram_deepmvc, beyond_ram_lce]
