"""Data for trying dmvf out: one small real set, and synthetic data with planted structure."""

from collections.abc import Sequence

import numpy as np
import scipy.sparse
from numpy.typing import DTypeLike


def load_digit_views() -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Return three views of 1,797 handwritten digits, and the digits.

    The 8 × 8 images are E. Alpaydin and C. Kaynak's (UCI Optical Recognition of Handwritten Digits), as
    scikit-learn bundles them.
    """
    from sklearn.datasets import load_digits

    digits = load_digits()
    images = digits.images
    views = {
        "pixels": images.reshape(len(images), -1),
        "profiles": np.hstack([images.mean(axis=1), images.mean(axis=2)]),
        "edges": np.hstack([np.diff(images, axis=axis).reshape(len(images), -1) for axis in (1, 2)]),
    }
    return views, digits.target


def make_clusters(
    n_samples: int,
    widths: Sequence[int] = (20, 30),
    n_clusters: int = 5,
    *,
    noise: float = 1.0,
    dtype: DTypeLike = np.float64,
    random_state: int = 0,
    part: int = 0,
) -> tuple[list[np.ndarray], np.ndarray]:
    """Return views of Gaussian clusters with standard normal centres, and the labels.

    Each `part` has the same centres and other samples, so large data can be written part by part.
    """
    shared, own = np.random.default_rng(random_state), np.random.default_rng([random_state, part + 1])
    labels = own.integers(n_clusters, size=n_samples)
    views = []
    for width in widths:
        view = own.standard_normal((n_samples, width), np.float32).astype(dtype, copy=False)
        view *= noise
        view += shared.standard_normal((n_clusters, width)).astype(dtype)[labels]
        views.append(view)
    return views, labels


def make_items(
    n_items: int,
    n_features: int = 1000,
    n_users: int = 500,
    n_topics: int = 10,
    *,
    words_per_item: int = 50,
    users_per_item: int = 10,
    dtype: DTypeLike = np.float64,
    random_state: int = 0,
    part: int = 0,
) -> tuple[scipy.sparse.csr_array, scipy.sparse.csr_array]:
    """Return sparse word counts and interactions of items that each mix two topics.

    A topic has its own long-tailed ranking of the words and of the users. `part` is as in `make_clusters`.
    """
    shared, own = np.random.default_rng(random_state), np.random.default_rng([random_state, part + 1])
    topics = own.integers(n_topics, size=(n_items, 2))
    matrices = []
    for width, draws in (n_features, words_per_item), (n_users, users_per_item):
        order, starts = shared.permutation(width).astype(np.int32), shared.permutation(n_topics) * width // n_topics
        topic = np.where(own.random((n_items, draws), np.float32) < 0.75, topics[:, :1], topics[:, 1:])
        ranks = np.exp(own.random((n_items, draws), np.float32) * np.float32(np.log(width))).astype(np.int64) - 1
        columns = order[(starts[topic] + ranks) % width].ravel()
        counts = (np.ones(len(columns), dtype), columns, np.arange(n_items + 1) * draws)
        matrix = scipy.sparse.csr_array(counts, shape=(n_items, width))
        matrix.sum_duplicates()
        matrices.append(matrix)
    return matrices[0], matrices[1]
