"""Score DeepMVC and three baselines on nine public multi-view sets, and damage one set to test its robustness.

python scripts/multiview.py DATA table --methods default kmeans
python scripts/multiview.py DATA damage
python scripts/multiview.py DATA sweep
"""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
import scipy.sparse
from sklearn.cluster import KMeans, SpectralClustering
from sklearn.preprocessing import normalize

import dmvf

SETS = "3-sources BBC BBCSport CiteSeer reuters_1200 Handwritten_numerals 100leaves MSRA_6view Scene-15".split()  # noqa: SIM905
METHODS = ("default", "authors", "kmeans", "spectral")


def weighted(views: list) -> np.ndarray | scipy.sparse.csr_matrix:
    """Return the views side by side, as DeepMVC weighs them."""
    model = dmvf.DeepMVC(2, init="kmeans", max_iter=1, random_state=0).fit(views)
    parts = [
        normalize(scipy.sparse.csr_matrix(view, dtype=float).log1p().multiply(scales))
        if kind == "counts"
        else view * scales
        for view, kind, scales in zip(views, model.view_kinds_, model.feature_scales_, strict=True)
    ]
    return scipy.sparse.hstack(parts, "csr") if "counts" in model.view_kinds_ else np.hstack(parts)


def cluster(method: str, views: list, joined: object, n_clusters: int, seed: int, n_jobs: int | None) -> np.ndarray:
    if method == "kmeans":
        return KMeans(n_clusters, n_init=10, random_state=seed).fit_predict(joined)
    if method == "spectral":
        return SpectralClustering(n_clusters, affinity="nearest_neighbors", random_state=seed).fit_predict(joined)
    start = {"init": "layerwise", "residuals": "previous"} if method == "authors" else {}
    return dmvf.DeepMVC(n_clusters, random_state=seed, n_jobs=n_jobs, **start).fit_predict(views)


def table(arguments: argparse.Namespace) -> None:
    print("| Accuracy / NMI, % (seconds) | " + " | ".join(arguments.methods) + " |")
    rows = []
    for name in arguments.sets:
        views, truth = read(arguments, name)
        n_clusters, row = len(set(truth)), []
        joined = weighted(views)
        for method in arguments.methods:
            runs = []
            for seed in arguments.seeds:
                began = time.perf_counter()
                labels = cluster(method, views, joined, n_clusters, seed, arguments.n_jobs)
                seconds, scores = time.perf_counter() - began, dmvf.metrics.clustering_scores(truth, labels)
                runs.append([100 * scores["accuracy"], 100 * scores["nmi"], seconds])
            row.append([*np.mean(runs, axis=0)[:2], np.median(runs, axis=0)[2]])
        rows.append(row)
        print_row(name, row)
    print_row("Mean", np.mean(rows, axis=0))


def print_row(name: str, cells: object) -> None:
    print(f"| {name} | " + " | ".join("{:.1f} / {:.1f} ({:.2f})".format(*cell) for cell in cells) + " |", flush=True)


def damage(arguments: argparse.Namespace) -> None:
    views, truth = read(arguments, "Handwritten_numerals")

    def noise(*widths: int) -> object:
        return lambda random: {"views": views + [random.standard_normal((len(truth), width)) for width in widths]}

    cases = {
        "as it is": noise(),
        "three noise views of 50 columns": noise(50, 50, 50),
        "three noise views of 2, 5 and 10 columns": noise(2, 5, 10),
        "30% of (sample, view) pairs removed": lambda r: {"views": views, "mask": r.random((len(truth), 6)) >= 0.3},
    }
    for name, make in cases.items():
        models = {seed: dmvf.DeepMVC(10, random_state=seed, n_jobs=arguments.n_jobs) for seed in arguments.seeds}
        found = [model.fit_predict(**make(np.random.default_rng(seed))) for seed, model in models.items()]
        print(f"| {name} | {np.mean([100 * dmvf.metrics.accuracy(truth, labels) for labels in found]):.1f} |")


def sweep(arguments: argparse.Namespace) -> None:
    for name in arguments.sets:
        views, truth = read(arguments, name)
        counts = range(2, 21) if len(set(truth)) <= 20 else range(40, 161, 20)
        found = dmvf.model_selection.sweep_deepmvc(dmvf.DeepMVC(random_state=0, n_jobs=arguments.n_jobs), views, counts)
        print(f"| {name} | {len(set(truth))} classes | suggests {found['best']} |", flush=True)


def read(arguments: argparse.Namespace, name: str) -> tuple[list, np.ndarray]:
    return dmvf.read_views(arguments.data / "multiview" / f"{name}.mat")


if __name__ == "__main__":
    tasks = {"table": table, "damage": damage, "sweep": sweep}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder that holds multiview/")
    parser.add_argument("task", choices=tasks)
    parser.add_argument("--sets", nargs="+", default=SETS)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--seeds", nargs="+", type=int, default=range(5))
    parser.add_argument("--n-jobs", type=int)
    warnings.filterwarnings("ignore", "Graph is not fully connected")
    parsed = parser.parse_args()
    tasks[parsed.task](parsed)
