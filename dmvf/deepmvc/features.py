"""The features that set each cluster apart."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np


def top_features(
    centres: Sequence[np.ndarray],
    originals: Sequence[np.ndarray],
    sizes: np.ndarray,
    names: Mapping[Any, np.ndarray | None],
    n: int,
) -> list[list[dict[str, Any]]]:
    """`names` maps each view's name to its features' names, or to None if they have only numbers."""
    found: list[list[dict[str, Any]]] = [[] for _ in sizes]
    for (view, features), weighted, original in zip(names.items(), centres, originals, strict=True):
        totals = sizes @ weighted, sizes @ original
        for cluster, size in enumerate(sizes):
            n_others = sizes.sum() - size
            others, plain_others = (
                (total - size * values[cluster]) / n_others if n_others else values[cluster]
                for total, values in zip(totals, (weighted, original), strict=True)
            )
            scores = weighted[cluster] - others
            best = np.sort(np.argpartition(-np.abs(scores), min(n, len(scores)) - 1)[:n])
            for column, feature in zip(best, (best if features is None else features[best]).tolist(), strict=True):
                found[cluster].append(
                    {
                        "view": view,
                        "feature": feature,
                        "score": float(scores[column]),
                        "center": float(original[cluster, column]),
                        "others": float(plain_others[column]),
                    }
                )
    return [sorted(features, key=lambda feature: -abs(feature["score"]))[:n] for features in found]
