"""The neighbour graph, beside scikit-learn and faiss."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import scipy.sparse

import dmvf
from benchmarks import data
from benchmarks.harness import Setting, compare, seconds
from dmvf.search import neighbors

N_NEIGHBORS = 10
# The exact peers are timed on this many rows, and scaled.
_TIMED_ROWS = 2000
_CHECKED_ROWS = 320


def sparse(setting: Setting) -> None:
    """10 neighbours of sparse rows, beside scikit-learn."""
    sets = {"synthetic": partial(_read, data.write_items(setting, setting.rows(50_000), draws=(50, 1))[0])}
    if setting.public_data:
        sets["CiteULike-t"] = partial(_read_citeulike, setting.public_data)
    for name, read in sets.items():
        contenders = {"scikit-learn, exact (scaled)": partial(_scikit_learn, read)}
        contenders |= {f"dmvf, {method}": partial(_ours, read, method) for method in ("exact", "approximate")}
        compare("{}: {:,} × {:,}".format(name, *read().shape), contenders)


def dense(setting: Setting) -> None:
    """10 neighbours of dense rows, beside scikit-learn and faiss."""
    for width, n_clusters in (128, 100), (32, 100):
        read = partial(_read, data.write_clusters(setting, setting.rows(50_000), (width,), n_clusters)[0][0])
        contenders = {
            "faiss, exact (scaled)": partial(_faiss_exact, read),
            "scikit-learn, exact (scaled)": partial(_scikit_learn, read),
            "dmvf, exact": partial(_ours, read, "exact"),
            "faiss, IVF, 2 probes": partial(_faiss, read, "IVF256,Flat", "nprobe=2"),
            "faiss, IVF, 8 probes": partial(_faiss, read, "IVF256,Flat", "nprobe=8"),
            "faiss, HNSW": partial(_faiss, read, "HNSW16,Flat", "efSearch=16"),
            "dmvf, approximate": partial(_ours, read, "approximate"),
        }
        compare(f"{setting.rows(50_000):,} × {width}, {n_clusters} clusters", contenders)


def in_a_fit(setting: Setting) -> None:
    """The graph of a default fit from a store under 1 GB, and ten times the rows. Writes 3 GB."""
    writers = {
        "sparse, 50 words a row": lambda n_rows: data.write_items(setting, n_rows, draws=(50, 1))[0],
        "dense, 256 columns": partial(_write_measurements, setting),
    }
    for kind, write in writers.items():
        sizes = map(setting.rows, (200_000, 2_000_000))
        compare(kind, {f"{n_rows:,} rows": partial(_time_in_fit, write(n_rows)) for n_rows in sizes})


@contextmanager
def timing(module: Any, name: str) -> Iterator[list[float]]:
    """Collect the seconds of each call of a module's function."""
    function, spent = getattr(module, name), []

    def call(*arguments: Any) -> Any:
        began, result = time.perf_counter(), function(*arguments)
        spent.append(time.perf_counter() - began)
        return result

    with mock.patch.object(module, name, call):
        yield spent


def faiss_best(queries: np.ndarray, candidates: np.ndarray) -> object:
    import faiss

    # Or a short batch of queries would not use BLAS.
    faiss.cvar.distance_compute_blas_threshold = 1
    return faiss.knn(queries, candidates, N_NEIGHBORS, faiss.METRIC_INNER_PRODUCT)


def _read(path: Path) -> Any:
    return _weigh(data.load([path])[0])


def _read_citeulike(folder: Path) -> Any:
    return _weigh(scipy.sparse.csr_array(scipy.sparse.load_npz(folder / "coldstart/citeulike-t/content.npz")))


def _weigh(rows: Any) -> Any:
    from sklearn.feature_extraction.text import TfidfTransformer
    from sklearn.preprocessing import normalize

    if scipy.sparse.issparse(rows):
        return scipy.sparse.csr_array(TfidfTransformer(sublinear_tf=True).fit_transform(rows.astype(np.float32)))
    return normalize(rows)


def _quality(rows: Any, graph: Any) -> str:
    """Compare some rows' nearest in a symmetric graph with their true nearest. An equally near row counts."""
    found, true = [], []
    for some in np.array_split(np.random.default_rng(0).permutation(rows.shape[0])[:_CHECKED_ROWS], 10):
        cosines = (rows @ (rows[some].toarray() if scipy.sparse.issparse(rows) else rows[some]).T).T.clip(0)
        cosines[np.arange(len(some)), some] = 0
        for tops, among in (true, cosines), (found, cosines * (graph[some].toarray() > 0)):
            tops.append(np.partition(among, -N_NEIGHBORS)[:, -N_NEIGHBORS:].copy())
    found, true = np.vstack(found), np.vstack(true)
    recall = np.sum(found >= np.maximum(true.min(axis=1, keepdims=True) - 1e-6, 1e-9)) / np.sum(true > 0)
    return f"recall {recall:.3f}, {found.sum() / true.sum():.1%} of the true cosines"


def _ours(read: Callable[[], Any], method: str) -> tuple[float, str]:
    rows, graphs = read(), []
    build = partial(dmvf.neighbor_graph, n_neighbors=N_NEIGHBORS, method=method, preprocess=None)
    build(rows[:5000])
    return seconds(lambda: graphs.append(build(rows))), _quality(rows, graphs[0])


def _scaled(rows: Any, search: Callable[[Any], object]) -> float:
    some = rows[:_TIMED_ROWS]
    return seconds(lambda: search(some)) * rows.shape[0] / some.shape[0]


def _scikit_learn(read: Callable[[], Any]) -> float:
    from sklearn.neighbors import NearestNeighbors

    rows = read()
    # For dense rows of unit length, Euclidean distance gives the same neighbours by a faster path.
    metric = "cosine" if scipy.sparse.issparse(rows) else "euclidean"
    index = NearestNeighbors(n_neighbors=N_NEIGHBORS + 1, algorithm="brute", metric=metric, n_jobs=-1)
    return _scaled(rows, index.fit(rows).kneighbors)


def _faiss_exact(read: Callable[[], Any]) -> float:
    rows = read()
    faiss_best(rows[:100], rows)
    return _scaled(rows, partial(faiss_best, candidates=rows))


def _faiss(read: Callable[[], Any], kind: str, parameters: str) -> tuple[float, str]:
    import faiss

    rows, graphs = read(), []

    def build() -> None:
        index = faiss.index_factory(rows.shape[1], kind, faiss.METRIC_INNER_PRODUCT)
        index.train(rows)
        index.add(rows)
        faiss.ParameterSpace().set_index_parameters(index, parameters)
        nearest = index.search(rows, N_NEIGHBORS + 1)[1]
        ends = np.nonzero(nearest >= 0)[0], nearest[nearest >= 0]
        graph = scipy.sparse.csr_array((np.ones(len(ends[0]), np.float32), ends), shape=(len(rows), len(rows)))
        graphs.append(graph.maximum(graph.T))

    return seconds(build), _quality(rows, graphs[0])


def _time_in_fit(path: Path) -> float:
    model = dmvf.LCE(1, max_iter=1, max_memory="1GB")
    model.fit(dmvf.open_matrix(path)[:60_000])
    with timing(neighbors, "build_graph") as spent:
        model.fit(path)
    return spent[0]


def _write_measurements(setting: Setting, n_rows: int) -> Path:
    """Return a store of non-negative dense rows, as a fit needs."""
    if not (path := setting.folder / f"measurements-{n_rows}-{setting.seed}.zarr").exists():
        draw = partial(
            dmvf.datasets.make_clusters, widths=(256,), n_clusters=1000, dtype="f4", random_state=setting.seed
        )
        starts = range(0, n_rows, data.PART_ROWS)
        dmvf.write_matrix((abs(draw(min(data.PART_ROWS, n_rows - i), part=i)[0][0]) for i in starts), path)
    return path


CASES = [sparse, dense, in_a_fit]
