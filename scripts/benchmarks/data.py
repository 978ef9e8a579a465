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
_N_TOPICS = 32
_ITEM_STORES = ["content", "interactions"]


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
        return dmvf.datasets.make_items(
            size, *widths, _N_TOPICS, **counts, dtype="f4", random_state=setting.seed, part=part
        )

    return _write(_folder(setting, "items", n_rows, *widths, *draws), _ITEM_STORES, n_rows, draw)


def main_topics(setting: Setting, n_rows: int) -> np.ndarray:
    """Return the topic that gave most of each item of `write_items`. Topics are the first draw of `make_items`."""
    parts = [_random(setting, part).integers(_N_TOPICS, size=(PART_ROWS, 2))[:, 0] for part in range(_DISTINCT_PARTS)]
    return np.resize(np.concatenate(parts), n_rows)


def write_uniform(setting: Setting, n_rows: int, widths: tuple[int, int], density: float) -> list[Path]:
    """Return the stores of two sparse matrices with entries at uniform places, which no cache favours."""

    def draw(part: int, size: int) -> list[Any]:
        settings = {"density": density, "dtype": "f4", "format": "csr", "rng": _random(setting, part)}
        return [scipy.sparse.random_array((size, width), **settings) for width in widths]

    return _write(_folder(setting, "uniform", n_rows, *widths, density), _ITEM_STORES, n_rows, draw)


def write_uneven(setting: Setting, n_rows: int, widths: tuple[int, int]) -> list[Path]:
    """Return the stores of two sparse matrices whose rows have from one to thousands of entries, longest first."""

    def draw(part: int, size: int) -> Iterator[Any]:
        random, places = _random(setting, part), 1 + part * PART_ROWS + np.arange(size)
        for width in widths:
            lengths = np.minimum(8 * (n_rows / places) ** 0.8, width / 2).astype(int)
            rows = np.repeat(np.arange(size), lengths)
            entries = np.ones(len(rows), np.float32), (rows, random.integers(width, size=len(rows)))
            yield scipy.sparse.csr_array(entries, shape=(size, width))

    folder = _folder(setting, "uneven", n_rows, *widths)
    return _write(folder, _ITEM_STORES, n_rows, lambda part, size: list(draw(part, size)))


def write_mixtures(setting: Setting, n_rows: int) -> list[Path]:
    """Return the stores of 600 and 200 dense columns: noisy mixtures of 30 non-negative components."""
    components = _random(setting, -1).exponential(size=(30, 800))

    def draw(part: int, size: int) -> list[np.ndarray]:
        random = _random(setting, part)
        values = random.exponential(size=(size, 30)) @ components + 4 * random.random((size, 800))
        return np.split(values.astype(np.float32), [600], axis=1)

    return _write(_folder(setting, "mixtures", n_rows), _ITEM_STORES, n_rows, draw)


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


def _random(setting: Setting, part: int) -> np.random.Generator:
    return np.random.default_rng([setting.seed, part + 1])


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
