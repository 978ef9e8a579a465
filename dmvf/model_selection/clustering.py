"""Score DeepMVC against known labels, and choose the number of clusters without them."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from dmvf.base.parameters import require_integer
from dmvf.deepmvc.init.sketch import MAX_SKETCH_CLUSTERS
from dmvf.deepmvc.model import DeepMVCModel
from dmvf.errors import InputError
from dmvf.metrics import clustering_scores
from dmvf.storage.frames import in_order_of


def evaluate_deepmvc(model: DeepMVCModel, views: Any, labels: Any, *, mask: Any = None) -> dict[str, Any]:
    """Fit a copy of `model`, and one from the k-means start as a baseline, and score both against `labels`.

    A Series of labels is matched with the views by ID. Returns `n_samples`, `n_clusters`
    and, by method, the `scores` of `dmvf.metrics.clustering_scores`.
    """
    model._check_parameters()
    with model._engine() as engine:
        labels, n_samples = in_order_of(model._plan(engine, views, mask), labels, "labels"), engine.plan.n_rows
    # This refuses bad labels before any fit.
    scores = {"one cluster": clustering_scores(labels, np.broadcast_to(0, n_samples))}
    for name, changes in ("k-means start", {"init": "kmeans", "checkpoint": None}), ("DeepMVC", {}):
        scores[name] = clustering_scores(labels, model._with(**changes).fit_predict(views, mask=mask))
    return {"n_samples": n_samples, "n_clusters": int(model.n_clusters), "scores": dict(reversed(scores.items()))}


def sweep_deepmvc(
    model: DeepMVCModel, views: Any, n_clusters: Iterable[int] = range(2, 13), *, mask: Any = None
) -> dict[str, Any]:
    """Try each number of clusters on a sample, with `model`'s weighting, seed and resources. Needs no labels.

    All numbers share three passes over the data. Returns the suggestion as `best`, and `results` with, for each
    number, a silhouette `score`, whether the clusters are well `separated`, and the `smallest_share`.
    The suggestion is the largest number that is well separated or, if none is, that with the highest score.
    """
    counts = list(n_clusters) if isinstance(n_clusters, Iterable) else []
    if not counts:
        raise InputError(f"n_clusters is {n_clusters!r}. Give the numbers to try, such as range(2, 13).")
    for count in counts:
        require_integer("A number of clusters to try", count, 2, MAX_SKETCH_CLUSTERS)
    widest = model._with(n_clusters=max(counts), init="auto", checkpoint=None)
    results = widest._sweep(views, mask, sorted(set(map(int, counts))))
    separated = [result for result in results if result["separated"]]
    best = separated[-1] if separated else max(results, key=lambda result: result["score"])
    return {"best": best["n_clusters"], "results": results}
