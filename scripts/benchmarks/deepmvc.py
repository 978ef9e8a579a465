"""DeepMVC beside k-means and spectral clustering."""

import statistics
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import scipy.sparse

import dmvf
from benchmarks import data
from benchmarks.harness import Setting, compare, median_seconds, seconds

MAX_ITER = 40
# Too little to hold the 410 MB of `from_zarr`.
STREAMING_MEMORY = "700MB"


@dataclass(frozen=True)
class Problem:
    title: str
    stores: list[Path]
    n_clusters: int
    dtype: str = "float32"

    def views(self) -> list[Any]:
        return [view.astype(self.dtype, copy=False) for view in data.load(self.stores)]

    def joined(self) -> Any:
        views = self.views()
        if not scipy.sparse.issparse(views[0]):
            return np.hstack(views)
        joined = scipy.sparse.hstack(views, "csr")
        joined.indices, joined.indptr = joined.indices.astype(np.int32), joined.indptr.astype(np.int32)
        return joined

    def first_centres(self) -> np.ndarray:
        """Every method starts from the same rows."""
        step = len(dmvf.open_matrix(self.stores[0])) // self.n_clusters
        rows = [
            [view[i * step : i * step + 1] for i in range(self.n_clusters)]
            for view in map(dmvf.open_matrix, self.stores)
        ]
        stacked = [scipy.sparse.vstack(list(map(scipy.sparse.csr_array, own))).toarray() for own in rows]
        return np.hstack(stacked).astype(self.dtype)

    def first_labels(self) -> np.ndarray:
        centres, views = self.first_centres(), list(map(dmvf.open_matrix, self.stores))
        parts = np.split(centres, np.cumsum([view.shape[1] for view in views])[:-1], axis=1)
        labels = []
        for start in range(0, len(views[0]), 10_000):
            products = sum(view[start : start + 10_000] @ part.T for view, part in zip(views, parts, strict=True))
            labels.append(((centres**2).sum(axis=1) - 2 * products).argmin(axis=1))
        return np.concatenate(labels)


def planted(
    setting: Setting, n_rows: int, widths: tuple[int, ...], n_clusters: int, noise: float, dtype: str = "float32"
) -> Problem:
    n_rows = max(setting.rows(n_rows), 2 * n_clusters)
    title = f"{n_rows:,} × {'+'.join(map(str, widths))}, {n_clusters} clusters, noise {noise}, {dtype}"
    return Problem(title, data.write_clusters(setting, n_rows, widths, n_clusters, noise)[0], n_clusters, dtype)


def our_iteration(problem: Problem, streaming: bool = False, preprocess: str | None = None) -> tuple[float, str]:
    """Average all the iterations of a fit, the first one too, which no bound shortens."""
    from dmvf.deepmvc.solver import Solver

    times, iterate = [], Solver.iterate

    def timed(*arguments: Any) -> Any:
        results = []
        times.append(seconds(lambda: results.append(iterate(*arguments))))
        return results[0]

    views, memory = (problem.stores, STREAMING_MEMORY) if streaming else (problem.views(), None)
    model = dmvf.DeepMVC(problem.n_clusters, init=problem.first_labels(), preprocess=preprocess, max_memory=memory)
    model.set_params(max_iter=2).fit(views)
    with mock.patch.object(Solver, "iterate", timed):
        model.set_params(max_iter=MAX_ITER).fit(views)
    return statistics.mean(times), f"{len(times)} iterations, from {times[0]:.3g} s to {times[-1]:.3g} s"


def sklearn_iteration(problem: Problem, algorithm: str = "lloyd") -> tuple[float, str]:
    from sklearn.cluster import KMeans

    joined = problem.joined()
    model = KMeans(problem.n_clusters, init=problem.first_centres(), tol=0, algorithm=algorithm, copy_x=False)
    # All of Lloyd's iterations cost the same.
    n_iter = 9 if algorithm == "lloyd" else MAX_ITER
    short = min(seconds(lambda: model.set_params(max_iter=1).fit(joined)) for _ in range(2))
    long = seconds(lambda: model.set_params(max_iter=n_iter).fit(joined))
    return (long - short) / max(model.n_iter_ - 1, 1), f"{model.n_iter_} iterations"


def faiss_iteration(problem: Problem) -> float:
    import faiss

    joined = problem.joined()
    model = faiss.Kmeans(
        joined.shape[1], problem.n_clusters, niter=4, max_points_per_centroid=len(joined), min_points_per_centroid=1
    )
    model.train(joined, init_centroids=problem.first_centres())
    return float(np.median(np.diff([step["time"] for step in model.iteration_stats]))) or float("nan")


def dask_ml_iteration(problem: Problem) -> float:
    import dask.array
    import dask_ml.cluster
    import zarr

    # The peer gets what suits it best: one array in large chunks, with neither compression nor checksums.
    if not (path := problem.stores[0].with_name("joined.zarr")).exists():
        joined = problem.joined()
        zarr.create_array(path, data=joined, chunks=(len(joined) // 8, joined.shape[1]), compressors=None)
    lazy = dask.array.from_zarr(path)

    def fit(n_iter: int) -> float:
        model = dask_ml.cluster.KMeans(problem.n_clusters, init=problem.first_centres(), tol=0, max_iter=n_iter)
        return seconds(lambda: model.fit(lazy))

    fit(1)
    return (fit(4) - fit(1)) / 3


def beside_lloyd(problem: Problem, **more: Any) -> None:
    contenders = {"scikit-learn Lloyd": partial(sklearn_iteration, problem), "dmvf": partial(our_iteration, problem)}
    compare(f"An iteration: {problem.title}", contenders | more)


def iteration(setting: Setting) -> None:
    """An iteration in memory beside three kinds of k-means, on overlapping and on separated clusters."""
    for noise in 8, 2:
        problem = planted(setting, 400_000, (128, 128), 32, noise)
        beside_lloyd(
            problem,
            **{
                "dmvf with its default weighting": partial(our_iteration, problem, preprocess="auto"),
                "scikit-learn Elkan": partial(sklearn_iteration, problem, "elkan"),
                "faiss": partial(faiss_iteration, problem),
            },
        )


def shapes(setting: Setting) -> None:
    """An iteration in memory beside Lloyd's, for other widths, views, numbers of clusters and kinds of data."""
    for shape in (
        (300_000, (90, 50), 10, 3),
        (150_000, (60, 60), 100, 2),
        (60_000, (70, 50), 500, 1.5),
        (1_000_000, (3, 5), 10, 0.7),
        (200_000, (10,) * 8, 50, 1.5),
        (15_000, (1800, 1200), 50, 8),
        (100_000, (100, 120), 50, 3, "float64"),
    ):
        beside_lloyd(planted(setting, *shape))
    n_rows = setting.rows(50_000)
    beside_lloyd(Problem(f"{n_rows:,} sparse rows, 50 clusters", data.write_items(setting, n_rows), 50))
    uneven = data.write_uneven(setting, n_rows, (20_000, 5_000))
    beside_lloyd(Problem(f"{n_rows:,} very uneven sparse rows, 50 clusters", uneven, 50))


def from_zarr(setting: Setting) -> None:
    """An iteration that streams from Zarr, beside dask-ml's k-means."""
    for noise in 8, 2:
        problem = planted(setting, 400_000, (128, 128), 32, noise)
        contenders = {"dask-ml": partial(dask_ml_iteration, problem), "dmvf": partial(our_iteration, problem, True)}
        compare(f"An iteration from Zarr: {problem.title}", contenders)


def _fit(model: Any, views: Any, truth: np.ndarray, repeats: int) -> tuple[float, str]:
    taken = median_seconds(lambda: model.fit(views), repeats)
    return taken, f"accuracy {dmvf.metrics.accuracy(truth, model.labels_):.3f}"


def _fit_spectral(views: list[np.ndarray], truth: np.ndarray) -> tuple[float, str]:
    from sklearn.cluster import SpectralClustering
    from sklearn.preprocessing import scale

    joined = np.hstack([scale(view) / view.shape[1] ** 0.5 for view in views])
    return _fit(SpectralClustering(len(set(truth)), affinity="nearest_neighbors", random_state=0), joined, truth, 3)


def small(setting: Setting) -> None:
    """A whole default fit on about 2,000 samples, beside scikit-learn's spectral clustering."""
    sets = {"1,797 digits": dmvf.datasets.load_digit_views()}
    for widths, n_clusters, noise in ((25, 40), 5, 1), ((150, 300), 20, 4):
        made = dmvf.datasets.make_clusters(2000, widths, n_clusters, noise=noise, random_state=setting.seed)
        sets[f"2,000 × {widths[0]}+{widths[1]}, {n_clusters} clusters, noise {noise}"] = made
    for name in ("Handwritten_numerals", "100leaves") if setting.public_data else ():
        sets[name] = dmvf.read_views(setting.public_data / "multiview" / f"{name}.mat")
    for title, (views, truth) in sets.items():
        views = list(views.values()) if isinstance(views, dict) else views
        ours = partial(_fit, dmvf.DeepMVC(len(set(truth)), random_state=0), views, truth, 5)
        compare(title, {"scikit-learn spectral": partial(_fit_spectral, views, truth), "dmvf": ours})


def _our_fit(problem: Problem, init: str) -> tuple[float, str]:
    model = dmvf.DeepMVC(problem.n_clusters, init=init, random_state=0, max_iter=1)
    views = problem.views()
    dmvf.DeepMVC(2, init=init, max_iter=2).fit([dmvf.open_matrix(store)[:300] for store in problem.stores])
    taken = seconds(lambda: model.fit(views))
    truth = dmvf.open_matrix(problem.stores[0].with_name("labels.zarr"))
    return taken, f"accuracy {dmvf.metrics.accuracy(truth, model.labels_):.3f}"


def _sklearn_start(problem: Problem) -> float:
    from sklearn.cluster import KMeans

    joined = problem.joined()
    return seconds(lambda: KMeans(problem.n_clusters, max_iter=1, random_state=0).fit(joined))


def _measure(problem: Problem, method: str, ours: bool) -> float:
    from sklearn.cluster import KMeans

    if ours:
        model, new = dmvf.DeepMVC(problem.n_clusters, init=problem.first_labels(), max_iter=1), problem.views()
    else:
        model, new = KMeans(problem.n_clusters, init=problem.first_centres(), max_iter=1), problem.joined()
    return median_seconds(partial(getattr(model.fit(new), method), new))


def starts(setting: Setting) -> None:
    """A fit of one iteration from each start, beside scikit-learn's from one k-means++ seeding."""
    for problem in planted(setting, 400_000, (128, 128), 32, 2), planted(setting, 60_000, (70, 50), 500, 1.5):
        ours = {
            f"dmvf {init}": partial(_our_fit, problem, init) for init in ("auto", "spectral", "kmeans", "layerwise")
        }
        compare(problem.title, {"scikit-learn k-means++": partial(_sklearn_start, problem), **ours})


def predict(setting: Setting) -> None:
    """`predict` and `transform` in memory, beside those of scikit-learn's k-means."""
    for problem in planted(setting, 400_000, (128, 128), 32, 2), planted(setting, 60_000, (70, 50), 500, 1.5):
        for method in "predict", "transform":
            contenders = {name: partial(_measure, problem, method, name == "dmvf") for name in ("scikit-learn", "dmvf")}
            compare(f"{method}: {problem.title}", contenders)


CASES = [iteration, shapes, from_zarr, small, starts, predict]
