"""Time dmvf's iterations beside its peers', on the same data, dtype and cores. Needs the extra "bench"."""

import argparse
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import scipy.sparse
from measuring import seconds_per_iteration

import dmvf

Timings = dict[str, float]


def lce_sparse(folder: Path, scale: float) -> Timings:
    """LCE `mu`: 200,000 items, 50,000 columns, 20 million non-zeros at uniform places, k = 64, float32."""
    from sklearn.decomposition import NMF

    n, rank, random = int(200_000 * scale), 64, np.random.default_rng(0)
    content, interactions = (
        scipy.sparse.random_array((n, width), density=0.002, dtype=np.float32, format="csr", rng=random)
        for width in (40_000, 10_000)
    )
    stacked = scipy.sparse.hstack([content, interactions], format="csr")
    stores = [dmvf.write_matrix(x, folder / name) for name, x in (("content", content), ("users", interactions))]
    w, h = random.random((n, rank), np.float32), random.random((rank, 50_000), np.float32)

    def ours(inputs: list, **settings: object) -> Callable[[int], object]:
        settings |= {"graph_weight": 0, "solver": "mu", "preprocess": None, "scoring": "clipped", "tol": 0}
        return lambda n_iter: dmvf.LCE(rank, max_iter=n_iter, **settings).fit(*inputs)

    def theirs(n_iter: int) -> object:
        return NMF(rank, solver="mu", init="custom", tol=0, max_iter=n_iter).fit(stacked, W=w.copy(), H=h.copy())

    return {
        "scikit-learn NMF": seconds_per_iteration(theirs, 1, 3),
        "dmvf in memory": seconds_per_iteration(ours([content, interactions]), 1, 7),
        "dmvf streaming from Zarr": seconds_per_iteration(ours(stores, max_memory="700MB"), 1, 7),
    }


def deepmvc_dense(folder: Path, scale: float) -> Timings:
    """DeepMVC: 400,000 samples, two views of 128 features, 32 overlapping clusters, float32."""
    import dask.array
    import dask_ml.cluster
    import sklearn.cluster
    import zarr

    n, n_clusters = int(400_000 * scale), 32
    # So much noise that no k-means converges, and stops, within the timed iterations.
    views, _ = dmvf.datasets.make_clusters(n, (128, 128), n_clusters, noise=8, dtype=np.float32)
    joined, labels = np.hstack(views), np.arange(n) % n_clusters
    stores = [dmvf.write_matrix(view, folder / f"view{index}") for index, view in enumerate(views)]
    # The peer gets what suits it best: one array in large chunks, with neither compression nor checksums.
    lazy = dask.array.from_zarr(
        zarr.create_array(folder / "joined", data=joined, chunks=(n // 8, 256), compressors=None)
    )

    def ours(inputs: list, **settings: object) -> Callable[[int], object]:
        settings |= {"init": labels, "preprocess": None, "tol": 0}
        return lambda n_iter: dmvf.DeepMVC(n_clusters, max_iter=n_iter, **settings).fit(inputs)

    def theirs(kind: type, data: object) -> Callable[[int], object]:
        return lambda n_iter: kind(n_clusters, init=joined[:n_clusters].copy(), tol=0, max_iter=n_iter).fit(data)

    return {
        "dask-ml KMeans from Zarr": seconds_per_iteration(theirs(dask_ml.cluster.KMeans, lazy), 1, 3),
        "dmvf streaming from Zarr": seconds_per_iteration(ours(stores, max_memory="600MB"), 1, 11),
        "scikit-learn KMeans in memory": seconds_per_iteration(theirs(sklearn.cluster.KMeans, joined), 1, 11),
        "dmvf in memory": seconds_per_iteration(ours(views), 1, 11),
    }


CASES = {"lce-sparse": lce_sparse, "deepmvc-dense": deepmvc_dense}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--case", action="append", choices=CASES, help="may repeat (default: all)")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the number of rows")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in arguments.case or CASES:
        print(CASES[name].__doc__)
        with tempfile.TemporaryDirectory() as folder:
            timings = CASES[name](Path(folder), arguments.scale)
        peer = next(iter(timings.values()))
        for label, time in timings.items():
            print(f"  {label:<32}{time:8.3f} s an iteration {peer / time:6.1f}×")


if __name__ == "__main__":
    main()
