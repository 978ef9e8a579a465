"""Synthetic float32 stores, written part by part and only once."""

from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse

import dmvf
from benchmarks.harness import Setting

PART_ROWS = 50_000
# Later parts repeat these: drawing them all would take longer than any fit.
_DISTINCT_PARTS = 8


def write_clusters(
    setting: Setting, n_rows: int, widths: tuple[int, ...], n_clusters: int, noise: float = 2
) -> tuple[list[Path], Path]:
    """Return the stores of views with planted clusters, and of their labels."""

    def draw(part: int, size: int) -> list[np.ndarray]:
        views, labels = dmvf.datasets.make_clusters(
            size, widths, n_clusters, noise=noise, dtype="f4", random_state=setting.seed, part=part
        )
        return [*views, labels[:, None]]

    folder = _folder(setting, "clusters", n_rows, *widths, n_clusters, noise)
    *views, labels = _write(folder, [*(f"view{i}" for i in range(len(widths))), "labels"], n_rows, draw)
    return views, labels


def write_items(
    setting: Setting, n_rows: int, widths: tuple[int, int] = (40_000, 10_000), draws: tuple[int, int] = (110, 20)
) -> list[Path]:
    """Return the stores of sparse content and interactions with 32 planted topics. `draws` are per row."""

    def draw(part: int, size: int) -> tuple[Any, Any]:
        counts = {"words_per_item": draws[0], "users_per_item": draws[1]}
        return dmvf.datasets.make_items(size, *widths, 32, **counts, dtype="f4", random_state=setting.seed, part=part)

    return _write(_folder(setting, "items", n_rows, *widths, *draws), ["content", "interactions"], n_rows, draw)


def write_random_graph(setting: Setting, n_rows: int) -> Path:
    """Return the store of a graph in which each row is joined to two rows drawn from anywhere."""

    def parts() -> Iterator[scipy.sparse.csr_array]:
        forward = np.random.default_rng(setting.seed).permutation(n_rows)
        backward = np.argsort(forward)
        for start in range(0, n_rows, PART_ROWS):
            ends = np.stack([forward[start : start + PART_ROWS], backward[start : start + PART_ROWS]], axis=1)
            edges = np.ones(ends.size, np.float32), ends.ravel(), np.arange(len(ends) + 1) * 2
            yield scipy.sparse.csr_array(edges, shape=(len(ends), n_rows))

    return _write_once(_folder(setting, "graph", n_rows) / "graph.zarr", parts())


def load(paths: list[Path]) -> list[Any]:
    """Read stores whole, as NumPy or SciPy arrays."""
    return [dmvf.open_matrix(path)[:] for path in paths]


def _folder(setting: Setting, *traits: object) -> Path:
    return setting.folder / "-".join(map(str, (*traits, setting.seed)))


def _write(folder: Path, names: list[str], n_rows: int, draw: Callable[[int, int], Any]) -> list[Path]:
    draw = cache(draw)

    def parts(index: int) -> Iterator[Any]:
        for part, start in enumerate(range(0, n_rows, PART_ROWS)):
            yield draw(part % _DISTINCT_PARTS, min(PART_ROWS, n_rows))[index][: n_rows - start]

    return [_write_once(folder / f"{name}.zarr", parts(index)) for index, name in enumerate(names)]


def _write_once(path: Path, parts: Iterator[Any]) -> Path:
    if not path.exists():
        dmvf.write_matrix(parts, path)
    return path
