"""The layers U_1, …, U_r whose product holds a view's centres.

The layer updates need only the clusters' weighted means and total weights, and at full rank their product is
those means. So the passes work with the means, which are exact at any width, and the layers follow at the end.
"""

import functools
import itertools
from collections.abc import Sequence

import numpy as np

_MAX_SWEEPS = 200
_TOLERANCE = 1e-12


def fit_layers(centres: np.ndarray, totals: np.ndarray, hidden_sizes: Sequence[int]) -> list[np.ndarray]:
    """Return layers of shapes (features, k_1), (k_1, k_2), …, (k_last, clusters).

    Their product is `centres.T`, or its best weighted approximation if a hidden layer is too narrow for that.
    """
    # Every update stays within the span of the centres, so work in that span's few coordinates.
    basis, means = np.linalg.qr(centres.T.astype(float))
    random = np.random.default_rng(0)
    sizes = [len(means), *hidden_sizes, len(centres)]
    layers = [random.standard_normal(shape) / np.sqrt(shape[0]) for shape in itertools.pairwise(sizes)]
    # An empty cluster still has a centre to hold.
    weights = np.where(totals > 0, totals, totals[totals > 0].min() if totals.any() else 1)
    product = np.zeros_like(means)
    for _ in range(_MAX_SWEEPS):
        update_layers(layers, means, weights)
        previous, product = product, functools.reduce(np.matmul, layers)
        if np.linalg.norm(product - previous) <= _TOLERANCE * np.linalg.norm(product):
            break
    return [(basis @ layers[0]).astype(centres.dtype), *(layer.astype(centres.dtype) for layer in layers[1:])]


def update_layers(layers: list[np.ndarray], means: np.ndarray, totals: np.ndarray) -> None:
    """One sweep of U_j ← (PᵀP)⁺·Pᵀ·XᵀDE·(EᵀDE)⁺, in place. `means` is (features, clusters).

    With E = V·Qᵀ for the later layers' product Q, and T = VᵀDV, that is P⁺·means·√T·(Q·√T)⁺. Solving this way
    gives the minimum-norm answer without squaring the condition number.
    """
    roots = np.sqrt(totals / totals.max())
    for j in range(len(layers)):
        before = functools.reduce(np.matmul, layers[:j], np.eye(len(means)))
        after = functools.reduce(np.matmul, [*layers[j + 1 :], np.diag(roots)])
        layers[j] = np.linalg.pinv(before, rtol=_TOLERANCE) @ (means * roots) @ np.linalg.pinv(after, rtol=_TOLERANCE)
