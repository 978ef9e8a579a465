"""Measure the neighbour graph and the speed of recommendations. Each mode reports its own process's peak memory.

FOLDER holds coldstart/ for `graph-recall` and `latency`. The other modes keep their synthetic stores in it.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import coldstart
import measuring
import numpy as np
import scipy.sparse
from sklearn.preprocessing import normalize

import dmvf


def recall_of(graph: scipy.sparse.csr_array, cosines: np.ndarray, rows: np.ndarray, n: int) -> float:
    """Return the share of the rows' `n` true neighbours that the graph has. An equally near row counts as one."""
    cosines[np.arange(len(rows)), rows] = 0
    bars = np.maximum(np.partition(cosines, -n)[:, -n] - 1e-6, 1e-9)
    near = cosines >= bars[:, None]
    found = (graph[rows] > 0).multiply(near).sum(axis=1)
    return np.minimum(found, n).sum() / np.minimum(near.sum(axis=1), n).sum()


def sampled_recall(graph: scipy.sparse.csr_array, content: scipy.sparse.csr_array, n: int, n_rows: int) -> float:
    """Search exactly for some rows, with the weighting of `preprocess="auto"`."""
    vectors = scipy.sparse.csr_array(content, dtype=np.float32, copy=True)
    idf = np.maximum(np.log(vectors.shape[0] / np.maximum((vectors > 0).sum(axis=0), 1)), 0.25).astype(np.float32)
    vectors.data = (np.log(np.maximum(vectors.data, 1)) + np.minimum(vectors.data, 1)) * idf[vectors.indices]
    vectors = normalize(vectors, copy=False)
    rows = np.random.default_rng(0).choice(vectors.shape[0], n_rows, replace=False)
    parts = np.split(rows, n_rows // 50)
    return statistics.mean(recall_of(graph, (vectors @ vectors[part].toarray().T).T.copy(), part, n) for part in parts)


def graph_recall(arguments: argparse.Namespace) -> None:
    content = coldstart.load(arguments.folder, "citeulike-t").content
    graph = dmvf.neighbor_graph(content, 10, method="approximate", n_jobs=arguments.n_jobs)
    print(f"CiteULike-t, recall@10 of 5,000 items: {sampled_recall(graph, content, 10, 5000):.4f}")


def write_items(arguments: argparse.Namespace) -> list[Path]:
    """Write content (40,000 words, or 256 dense columns) and interactions (10,000 users), with no row repeated."""

    def parts(index: int):
        for part in range(-(-arguments.rows // measuring.PART_ROWS)):
            if arguments.dense and index == 0:
                (view,), _ = dmvf.datasets.make_clusters(measuring.PART_ROWS, (256,), 1000, dtype="f4", part=part)
                yield np.abs(view)
            else:
                words = 1 if index else arguments.words
                sizes = measuring.PART_ROWS, 40_000, 10_000, 32
                yield dmvf.datasets.make_items(*sizes, words_per_item=words, dtype="f4", part=part)[index]

    folder = arguments.folder / f"{'dense' if arguments.dense else arguments.words}-{arguments.rows}"
    paths = [folder / "content.zarr", folder / "interactions.zarr"]
    for index, path in enumerate(paths):
        if not path.exists():
            dmvf.write_matrix(parts(index), path)
    return paths


def resources(arguments: argparse.Namespace, default_memory: str) -> dict:
    memory = arguments.max_memory or default_memory
    return {"max_memory": memory, "n_jobs": arguments.n_jobs, "work_dir": arguments.folder}


def report(what: str, seconds: float) -> None:
    print(f"{what}: {seconds:.1f} s, peak {measuring.peak_memory() / 1e6:.0f} MB", flush=True)


def graph(arguments: argparse.Namespace) -> None:
    path, built = write_items(arguments)[0], []
    settings = resources(arguments, "1GB")
    report("graph of 10", measuring.seconds(lambda: built.append(dmvf.neighbor_graph(path, 10, **settings))))
    print(f"recall@10 of 100 items: {sampled_recall(built[0][:], dmvf.open_matrix(path)[:], 10, 100):.3f}")


def fit(arguments: argparse.Namespace) -> None:
    """The progress lines show how long each stage takes."""
    paths = write_items(arguments)
    model = dmvf.LCE(max_iter=arguments.max_iter, random_state=0, verbose=1, **resources(arguments, "1GB"))
    size = sum(dmvf.open_matrix(path).nbytes for path in paths)
    report(f"default fit of {size / 1e9:.2f} GB", measuring.seconds(lambda: model.fit(*paths)))


def fit_many_users(arguments: argparse.Namespace) -> None:
    data = dmvf.datasets.make_items(100_000, 20_000, 1_000_000, 100, users_per_item=100, dtype="f4")
    model = dmvf.LCE(100, graph_weight=0, max_iter=3, random_state=0, n_jobs=arguments.n_jobs)
    model.fit(*data).save(arguments.folder / "many-users.zarr")


def top_n(arguments: argparse.Namespace) -> None:
    if not (arguments.folder / "many-users.zarr").exists():
        subprocess.run([sys.executable, __file__, str(arguments.folder), "fit-many-users"], check=True)
    model = dmvf.load(arguments.folder / "many-users.zarr").set_params(**resources(arguments, "2GB"))
    new = dmvf.datasets.make_items(10_000, 20_000, 2, 100, dtype="f4", part=1)[0]
    found = model.recommend_users(new[:1280])[0]
    report("dmvf, 10,000 items", ours := measuring.seconds(lambda: model.recommend_users(new)))

    factors, users, lists = normalize(model.transform(new[:1280])), model.blend_["users"][:, :-1].copy(), []

    def with_numpy() -> None:
        for block in np.split(factors, 10):
            lists.append(np.argpartition(block @ users.T, -10)[:, -10:].copy())

    theirs = measuring.seconds(with_numpy) * 10_000 / len(factors)
    same = np.mean(np.sort(np.concatenate(lists)) == np.sort(found))
    print(f"NumPy, scaled from 1,280 items: {theirs:.1f} s, {theirs / ours:.1f}× as long; {same:.2%} the same users")


def latency(arguments: argparse.Namespace) -> None:
    data = coldstart.load(arguments.folder, "citeulike-t")
    train = data.split["train"]
    with tempfile.TemporaryDirectory() as folder:
        # The number of iterations changes the model's values, but not its size.
        dmvf.LCE(500, max_iter=3, random_state=0).fit(data.content[train], data.interactions[train]).save(folder)
        model = dmvf.load(folder)
    items = [data.content[[row]] for row in data.split["test"][:500]]
    times = [measuring.seconds(lambda item=item: model.recommend_users(item)) for item in items]
    print("one item: median {:.2f} ms, 99th percentile {:.2f} ms".format(*1000 * np.percentile(times, [50, 99])))


def main() -> None:
    modes = {mode.__name__.replace("_", "-"): mode for mode in (graph_recall, graph, fit, top_n, latency)}
    modes |= {"write": write_items, "fit-many-users": fit_many_users}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("mode", choices=modes)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--words", type=int, default=50, help="drawn for each item")
    parser.add_argument("--dense", action="store_true")
    parser.add_argument("--max-iter", type=int, default=dmvf.LCE().max_iter)
    parser.add_argument("--max-memory")
    parser.add_argument("--n-jobs", type=int)
    arguments = parser.parse_args()
    modes[arguments.mode](arguments)


if __name__ == "__main__":
    main()
