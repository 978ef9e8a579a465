"""What the benchmark scripts share: synthetic stores, and timing of single iterations."""

import resource
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import scipy.sparse

import dmvf

PART_ROWS = 50_000


def seconds_per_iteration(fit: Callable[[int], object], few: int, many: int, repeats: int = 3) -> float:
    """Time `fit(max_iter)` at two lengths, so that the start and the input checks cancel out."""
    fit(1)  # Compile, and warm the caches.
    slopes = []
    for _ in range(repeats):
        short, long = seconds(lambda: fit(few)), seconds(lambda: fit(many))
        slopes.append((long - short) / (many - few))
    return statistics.median(slopes)


def seconds(job: Callable[[], object]) -> float:
    began = time.perf_counter()
    job()
    return time.perf_counter() - began


def peak_memory() -> int:
    """Return this process's highest resident size, in bytes."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def write_cluster_views(folder: Path, n_rows: int, widths: tuple[int, ...], n_clusters: int) -> list[Path]:
    """Write float32 views of planted clusters, part by part, and their labels as `labels.zarr`."""

    def parts(view: int | None) -> Iterator[np.ndarray]:
        for part, size in enumerate(_part_sizes(n_rows)):
            # A view's values depend on those before it, but not on those after.
            needed = () if view is None else widths[: view + 1]
            views, labels = dmvf.datasets.make_clusters(size, needed, n_clusters, noise=2, dtype="f4", part=part)
            yield labels[:, None] if view is None else views[view]

    _write_once(folder / "labels.zarr", parts(None))
    return [_write_once(folder / f"view{view}.zarr", parts(view)) for view in range(len(widths))]


def write_items(folder: Path, n_rows: int, words: int = 110, users: int = 20) -> list[Path]:
    """Write sparse float32 content (40,000 words) and interactions (10,000 users)."""

    def parts(index: int) -> Iterator[scipy.sparse.csr_array]:
        # Only a few distinct parts: drawing them takes longer than any fit.
        made = [
            dmvf.datasets.make_items(
                PART_ROWS, 40_000, 10_000, 32, words_per_item=words, users_per_item=users, dtype="f4", part=part
            )[index]
            for part in range(min(len(_part_sizes(n_rows)), 4))
        ]
        return (made[part % len(made)][:size] for part, size in enumerate(_part_sizes(n_rows)))

    return [
        folder / name if (folder / name).exists() else _write_once(folder / name, parts(index))
        for index, name in enumerate(["content.zarr", "interactions.zarr"])
    ]


def write_random_graph(folder: Path, n_rows: int) -> Path:
    """Write a graph in which each row is joined to two rows drawn from anywhere."""

    def parts() -> Iterator[scipy.sparse.csr_array]:
        forward = np.random.default_rng(0).permutation(n_rows)
        backward = np.argsort(forward)
        for start in range(0, n_rows, PART_ROWS):
            ends = np.stack([forward[start : start + PART_ROWS], backward[start : start + PART_ROWS]], axis=1)
            edges = np.ones(ends.size, np.float32), ends.ravel(), np.arange(len(ends) + 1) * 2
            yield scipy.sparse.csr_array(edges, shape=(len(ends), n_rows))

    return _write_once(folder / "graph.zarr", parts())


def _part_sizes(n_rows: int) -> list[int]:
    return [min(PART_ROWS, n_rows - start) for start in range(0, n_rows, PART_ROWS)]


def _write_once(path: Path, parts: Iterator[object]) -> Path:
    if not path.exists():
        dmvf.write_matrix(parts, path)
    return path
