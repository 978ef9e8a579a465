"""LCE's fit beside scikit-learn's NMF, and beside the authors' iteration in plain SciPy."""

import math
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse

import dmvf
from benchmarks import data
from benchmarks.harness import Setting, apart, compare, median_seconds, seconds, seconds_per_iteration, show, watch

# With these, LCE minimises what `_nmf` does: ½‖X − WH‖² + ½‖W‖² + ½‖H‖², where X joins the two matrices.
PLAIN = {"graph_weight": 0, "preprocess": None, "scoring": "clipped", "tol": 0}
N_STARTS = 3


def mu(setting: Setting) -> None:
    """An iteration of the multiplicative updates, on sparse data with entries at uniform places."""
    n_rows, rank = setting.rows(200_000), 64
    paths = data.write_uniform(setting, n_rows, (40_000, 10_000), 0.002)
    compare(
        f"{n_rows:,} × 50,000, 100 non-zeros a row, k = {rank}: an iteration",
        {
            "scikit-learn NMF, mu": partial(_nmf_iteration, paths, rank, "mu"),
            "plain SciPy, float64": partial(_scipy_iteration, paths, rank),
            "dmvf in memory": partial(_iteration, paths, rank, "mu"),
            "dmvf streaming from Zarr": partial(_iteration, paths, rank, "mu", max_memory="700MB"),
        },
    )


def time_to_loss(setting: Setting) -> None:
    """The default solver's time to the loss that scikit-learn's better solver has after 50 iterations."""
    n_rows = setting.rows(30_000)
    items, dense = data.write_items(setting, n_rows, (12_000, 4000), (90, 15)), data.write_mixtures(setting, n_rows)
    sets = {
        f"topics, {n_rows:,} × 16,000 sparse, tf-idf, k = 40": (partial(_weigh, partial(data.load, items)), 40),
        f"mixtures, {n_rows:,} × 800 dense, k = 40": (partial(data.load, dense), 40),
    }
    if setting.public_data:
        sets["CiteULike-t, tf-idf, k = 100"] = partial(_weigh, partial(_read_citeulike, setting.public_data)), 100
    for title, (load, rank) in sets.items():
        runs = {solver: apart(partial(_nmf_loss, load, rank, solver, setting.seed)) for solver in ("cd", "mu")}
        solver = min(runs, key=lambda name: runs[name][0][1])
        (elapsed, loss), peak = runs[solver]
        results = {f"scikit-learn NMF, {solver}": (elapsed, peak)}
        # Where both programs converge, each start ends in a local minimum of its own.
        for label, goal in ("dmvf", loss), ("dmvf, to within 0.1%", 1.001 * loss):
            results[label] = apart(partial(_time_to, load, rank, goal, setting.seed))
        show(f"{title}: time to a loss of {loss:.7g}", results)


def shapes(setting: Setting) -> None:
    """An iteration of coordinate descent at other ranks and shapes."""
    tall, short = setting.rows(100_000), setting.rows(10_000)
    sets = {
        f"tall, {tall:,} × 7,000 sparse": (data.write_items(setting, tall, (5000, 2000), (60, 10)), (10, 50, 100)),
        f"short, {short:,} × 7,000 sparse": (data.write_items(setting, short, (5000, 2000), (60, 10)), (500,)),
        f"wide, {short:,} × a million users": (data.write_items(setting, short, (20_000, 10**6), (50, 300)), (10, 50)),
        f"uneven rows, {tall:,} × 30,000 sparse": (data.write_uneven(setting, tall, (20_000, 10_000)), (50,)),
        f"dense, {short:,} × 800": (data.write_mixtures(setting, short), (10, 50, 100, 500)),
    }
    for title, (paths, ranks) in sets.items():
        for rank in ranks:
            contenders = {
                "scikit-learn NMF, cd": partial(_nmf_iteration, paths, rank, "cd"),
                "dmvf": partial(_iteration, paths, rank, "cd"),
            }
            compare(f"{title}, k = {rank}: an iteration", contenders)


def small(setting: Setting) -> None:
    """A whole fit of 2,000 items, with each program's defaults."""
    sets = {"1,500 sparse": data.write_items(setting, 2000, (1000, 500), (50, 10))}
    sets["800 dense"] = data.write_mixtures(setting, 2000)
    for title, paths in sets.items():
        for rank in (10, 50):
            contenders = {"scikit-learn NMF": partial(_nmf_fit, paths, rank), "dmvf": partial(_fit, paths, rank)}
            compare(f"2,000 × {title}, k = {rank}: a fit", contenders)


def _read_citeulike(folder: Path) -> list[Any]:
    folder = folder / "coldstart" / "citeulike-t"
    return [scipy.sparse.load_npz(folder / f"{name}.npz") for name in ("content", "interactions")]


def _weigh(load: Callable[[], list[Any]]) -> list[Any]:
    from sklearn.feature_extraction.text import TfidfTransformer

    rules = TfidfTransformer(sublinear_tf=True), TfidfTransformer(use_idf=False)
    return [rule.fit_transform(x).astype(np.float32) for rule, x in zip(rules, load(), strict=True)]


def _join(matrices: list[Any]) -> Any:
    return scipy.sparse.hstack(matrices, format="csr") if scipy.sparse.issparse(matrices[0]) else np.hstack(matrices)


def _nmf(x: Any, rank: int, solver: str, n_iter: int, seed: int = 0) -> Any:
    from sklearn.decomposition import NMF

    penalties = {"alpha_W": 1 / x.shape[1], "alpha_H": 1 / x.shape[0]}
    return NMF(rank, solver=solver, init="random", tol=0, max_iter=n_iter, random_state=seed, **penalties)


def _nmf_iteration(paths: list[Path], rank: int, solver: str) -> float:
    x = _join(data.load(paths))
    return seconds_per_iteration(lambda n_iter: _nmf(x, rank, solver, n_iter).fit(x), 1, 3, repeats=1)


def _nmf_loss(load: Callable[[], list[Any]], rank: int, solver: str, seed: int) -> tuple[float, float]:
    x = _join(load())
    model, began = _nmf(x, rank, solver, 50, seed), time.perf_counter()
    w = model.fit_transform(x)
    elapsed = time.perf_counter() - began
    w, h, x = w.astype(float), model.components_.astype(float), x.astype(float)
    squares = np.sum((x.data if scipy.sparse.issparse(x) else x) ** 2)
    error = squares - 2 * np.vdot(x @ h.T, w) + np.vdot(w.T @ w, h @ h.T)
    return elapsed, float(error + np.sum(w**2) + np.sum(h**2)) / 2


def _nmf_fit(paths: list[Path], rank: int) -> tuple[float, str]:
    from sklearn.decomposition import NMF

    x, model = _join(data.load(paths)), NMF(rank, random_state=0)
    return median_seconds(lambda: model.fit(x)), f"{model.n_iter_} iterations"


def _scipy_iteration(paths: list[Path], rank: int) -> float:
    """The updates and the objective as the paper states them, with α = λ = ½ and β = 0."""
    views, random = [x.astype(float) for x in data.load(paths)], np.random.default_rng(0)
    w, hs = random.random((views[0].shape[0], rank)), [random.random((rank, x.shape[1])) for x in views]
    squares, gram, projections = sum(np.sum(x.data**2) for x in views), w.T @ w, [w.T @ x for x in views]

    def iterate() -> float:
        nonlocal w, gram, projections
        for h, projection in zip(hs, projections, strict=True):
            h *= 0.5 * projection / np.maximum(0.5 * gram @ h + 0.5 * h, 1e-10)
        gain = sum(0.5 * (x @ h.T) for x, h in zip(views, hs, strict=True))
        w = w * gain / np.maximum(w @ sum(0.5 * h @ h.T for h in hs) + 0.5 * w, 1e-10)
        gram, projections = w.T @ w, [w.T @ x for x in views]
        terms = (np.sum(h * (gram @ h - 2 * p + h)) for h, p in zip(hs, projections, strict=True))
        return 0.5 * (squares + sum(terms) + np.trace(gram))

    return statistics.median(seconds(iterate) for _ in range(3))


def _iteration(paths: list[Path], rank: int, solver: str, max_memory: str | None = None) -> float:
    inputs = paths if max_memory else data.load(paths)
    model = dmvf.LCE(rank, solver=solver, max_iter=7, max_memory=max_memory, random_state=0, **PLAIN)
    return statistics.median(np.diff(watch(lambda: model.fit(*inputs))))


def _time_to(load: Callable[[], list[Any]], rank: int, loss: float, seed: int) -> tuple[float, str]:
    """Return the median time of whole fits from a few starts. One that ends in a worse minimum takes for ever."""
    inputs, times, counts = load(), [], []
    for start in range(seed, seed + N_STARTS):
        model = dmvf.LCE(rank, max_iter=50, random_state=start, **PLAIN)
        history = model.fit(*inputs).objective_history_
        if history[-1] <= loss:
            model.set_params(max_iter=1 + int(np.argmax(history <= loss)))
            times.append(seconds(partial(model.fit, *inputs)))
            counts.append(f"{model.n_iter_}")
        else:
            times.append(math.inf)
            counts.append(f"never ({history[-1] / loss - 1:.3%} above)")
    return statistics.median(times), f"iterations from each start: {', '.join(counts)}"


def _fit(paths: list[Path], rank: int) -> tuple[float, str]:
    inputs, model = data.load(paths), dmvf.LCE(rank, random_state=0)
    return median_seconds(lambda: model.fit(*inputs)), f"{model.n_iter_} iterations"


CASES = [mu, time_to_loss, shapes, small]
