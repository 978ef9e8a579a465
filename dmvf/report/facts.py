"""What a report says about a model, as plain values."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import dask
import numpy as np

from dmvf.engine.allocator import release_freed_memory
from dmvf.engine.plan import Shortfall, format_size, runtime_bytes
from dmvf.engine.resources import find_resources
from dmvf.errors import InputError

MAP_SAMPLES = 1500
_FEWEST_FOR_TSNE = 10
_TILE_VALUES = 1 << 20
# Matplotlib, scikit-learn and t-SNE, beside the compiled kernels.
_MAP_BYTES = 110 * 10**6


@dataclass(frozen=True)
class Group:
    """A cluster or a component, and its top features with their signed scores."""

    title: str
    features: list[tuple[str, float]]


def is_clustering(model: Any) -> bool:
    return hasattr(model, "cluster_centers_")


def view_names(model: Any) -> list[str]:
    return model.view_names_ or [f"view {place}" for place in range(len(model.view_widths_))]


def top_groups(model: Any, n_features: int, limit: int) -> list[Group]:
    """Return the largest clusters, or the components that explain most."""
    names = dict(zip(model.view_names_ or range(len(model.view_widths_)), view_names(model), strict=True))

    def describe(entry: Mapping[str, Any]) -> tuple[str, float]:
        feature = entry["feature"] if isinstance(entry["feature"], str) else f"column {entry['feature']}"
        name = feature if len(names) == 1 else f"{names[entry['view']]}: {feature}"
        return name, entry["score" if is_clustering(model) else "weight"]

    found = model.top_features(n_features)
    sizes = model.cluster_sizes_ if is_clustering(model) else _component_strengths(model)
    title = "Cluster {}, {:,} samples" if is_clustering(model) else "Component {}"
    order = np.argsort(-sizes, kind="stable")[:limit]
    return [Group(title.format(k, sizes[k]), list(map(describe, found[k]))) for k in order]


def score_table(scores: Any) -> dict[str, dict[str, float]]:
    """Return each method's scores by measure, given those or an evaluation that holds them."""
    table: Any = scores.get("scores", scores) if isinstance(scores, Mapping) else None
    if isinstance(table, Mapping) and not any(isinstance(row, Mapping) for row in table.values()):
        table = {"this model": {name: value for name, value in table.items() if isinstance(value, float)}}
    rows = list(table.values()) if isinstance(table, Mapping) else []
    if not rows or not all(isinstance(r, Mapping) and r and all(isinstance(v, Real) for v in r.values()) for r in rows):
        raise InputError("These are not scores by method and measure. Give what `dmvf evaluate --json` prints.")
    return {str(method): {str(name): float(value) for name, value in row.items()} for method, row in table.items()}


def best_scores(table: Mapping[str, Mapping[str, float]]) -> dict[str, float]:
    rows = table.values()
    return {name: max(other[name] for other in rows if name in other) for row in rows for name in row}


def sample_map(model: Any, views: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the places in a plane, and the clusters, of samples drawn from all over the views."""
    if (budget := find_resources(model.max_memory, None, []).driver_memory) < runtime_bytes() + _MAP_BYTES:
        uses = "a map of the samples. Raise max_memory, or leave out the views."
        raise Shortfall(f"max_memory is {format_size(budget)}", runtime_bytes() + _MAP_BYTES, uses)
    distances = model._measure(views, None, ["distances"])[0]["distances"]  # An array, whatever `set_output` says.
    rows = np.sort(np.random.default_rng(0).choice(len(distances), min(len(distances), MAP_SAMPLES), replace=False))
    with dask.config.set(scheduler="synchronous"):  # One chunk at a time, which no plan has to allow for.
        distances = np.asarray(distances[rows], float)
    release_freed_memory()
    distances = distances[np.isfinite(distances).all(axis=1)]  # A sample with no view is nowhere.
    # Less their mean, squared distances to the centres are linear in the sample.
    squares = distances**2
    points = squares - squares.mean(axis=1, keepdims=True) if squares.shape[1] > 2 else distances
    return _flatten(points), distances.argmin(axis=1)


def centre_map(model: Any) -> np.ndarray:
    """Return the centres' first two principal components, each view weighted as in the fit."""
    pairs = zip(model.view_weights_ / model.view_weights_.max(), model.cluster_centers_, strict=True)
    n_clusters = len(model.cluster_sizes_)
    if sum(model.view_widths_) <= n_clusters:
        return _principal(np.hstack([weight * centres for weight, centres in pairs]))
    # The centres' products with each other give the same map, and take no copies of a wide view.
    products = np.zeros((n_clusters, n_clusters))
    for weight, centres in pairs:
        for part in np.array_split(centres, -(-centres.size // _TILE_VALUES), axis=1):
            tile = weight * (part - part.mean(axis=0, dtype=float))
            products += tile @ tile.T
    scaled = _principal(products)
    return scaled / np.sqrt(np.maximum(np.linalg.norm(scaled, axis=0), np.finfo(float).tiny))


def _flatten(points: np.ndarray) -> np.ndarray:
    if points.shape[1] <= 3 or len(np.unique(points, axis=0)) < _FEWEST_FOR_TSNE:
        return _principal(points)
    from sklearn.manifold import TSNE

    return TSNE(perplexity=min(30, len(points) // 3), max_iter=500, random_state=0).fit(points).embedding_


def _principal(points: np.ndarray) -> np.ndarray:
    from sklearn.utils.extmath import randomized_svd

    left, lengths, _ = randomized_svd(points - points.mean(axis=0), 2, random_state=0)
    return np.pad(left * lengths, [(0, 0), (0, 2 - len(lengths))])


def _component_strengths(model: Any) -> np.ndarray:
    fitted = model.content_components_
    squares = sum(np.einsum("ij,ij->i", view, view) for view in (fitted if isinstance(fitted, list) else [fitted]))
    return np.sqrt(squares)
