"""The features that set each cluster apart."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from dmvf.kernels.search.selection import select_largest


def top_features(
    centres: Sequence[np.ndarray],
    originals: Sequence[np.ndarray],
    sizes: np.ndarray,
    names: Mapping[Any, np.ndarray | None],
    n: int,
) -> list[list[dict[str, Any]]]:
    """`names` maps each view's name to its features' names, or to None if they have only indices."""
    found: list[list[dict[str, Any]]] = [[] for _ in sizes]
    for (view, features), weighted, original in zip(names.items(), centres, originals, strict=True):
        # A product with whole numbers would first copy all the centres to float64.
        totals = [np.einsum("i,ij->j", sizes.astype(float), values) for values in (weighted, original)]
        for cluster, size in enumerate(sizes):
            n_others = sizes.sum() - size
            scores = weighted[cluster] - _others(totals[0], weighted[cluster], size, n_others)
            _, best = select_largest(np.abs(scores), n)
            plain_others = _others(totals[1][best], original[cluster, best], size, n_others)
            named = (best if features is None else features[best]).tolist()
            for column, feature, others in zip(best, named, plain_others, strict=True):
                found[cluster].append(
                    {
                        "view": view,
                        "feature": feature,
                        "score": float(scores[column]),
                        "center": float(original[cluster, column]),
                        "others": float(others),
                    }
                )
    return [sorted(features, key=lambda feature: -abs(feature["score"]))[:n] for features in found]


def _others(total: np.ndarray, own: np.ndarray, size: int, n_others: int) -> np.ndarray:
    """Return the mean of the other clusters' samples."""
    return (total - size * own) / n_others if n_others else own
