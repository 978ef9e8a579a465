"""Scores for clusterings and rankings. Inputs are read in slices, so they may be larger than memory.

Labels are numbers or text, as a list, or as a vector or n × 1 column of NumPy, pandas, Dask or Zarr.
Labelings beyond `MAX_DISTINCT_LABELS` or `MAX_TABLE_CELLS` are refused: they are almost always IDs.
Two Series are matched by their index.
"""

from collections.abc import Hashable
from numbers import Integral
from typing import Any

import numpy as np
from scipy import sparse
from scipy.optimize import linear_sum_assignment

from dmvf.errors import InputError
from dmvf.kernels.blocks import slices
from dmvf.kernels.search.ranking import count_ahead
from dmvf.storage.frames import in_order_of, require_same_axes, rows_of
from dmvf.storage.looks import MAX_DISTINCT_LABELS

MAX_TABLE_CELLS = 16_000_000  # classes × clusters; 128 MB of counts
_SLICE_VALUES = 2**20
# With more relevant users for each item, sorting all users is quicker than counting those ahead of each.
_MOST_COUNTED = 300


def clustering_scores(true_labels: Any, labels: Any) -> dict[str, float]:
    """Return `accuracy`, `nmi`, `purity` and `ari`, reading the labels once."""
    table = _contingency_table(true_labels, labels)
    return {"accuracy": _accuracy(table), "nmi": _nmi(table), "purity": _purity(table), "ari": _ari(table)}


def accuracy(true_labels: Any, labels: Any) -> float:
    """Return the share of samples that the best one-to-one matching of clusters to classes gets right."""
    return _accuracy(_contingency_table(true_labels, labels))


def nmi(true_labels: Any, labels: Any) -> float:
    """Return the mutual information over the arithmetic mean of the two entropies, as scikit-learn does."""
    return _nmi(_contingency_table(true_labels, labels))


def purity(true_labels: Any, labels: Any) -> float:
    """Return the share of samples that belong to the most common class of their cluster."""
    return _purity(_contingency_table(true_labels, labels))


def ari(true_labels: Any, labels: Any) -> float:
    """Return the adjusted Rand index: 1 for equal partitions, about 0 for unrelated ones."""
    return _ari(_contingency_table(true_labels, labels))


def ndcg(scores: Any, relevance: Any) -> float:
    """Return the mean NDCG over items, as Saveski and Mantrach define it for LCE.

    Both matrices are items × users, and every non-zero of `relevance` counts as 1. Each item ranks all
    users by falling score, and ties go to the lower index. The discount is `1 / log2(max(rank, 2))`,
    which is not scikit-learn's. An item without relevant users scores 0 and counts in the mean.
    """
    require_same_axes({"scores": scores, "relevance": relevance})
    scores, shape = _sliceable(scores, "scores")
    relevance, relevance_shape = _sliceable(relevance, "relevance")
    if len(shape) != 2 or shape != relevance_shape:
        raise InputError(f"scores and relevance must both be items × users; got shapes {shape} and {relevance_shape}.")
    n_items, n_users = shape
    total = 0.0
    for rows in slices(n_items, max(1, _SLICE_VALUES // n_users)):
        items, users = _read_relevant(relevance, rows).nonzero()
        counts = np.bincount(items)
        ideal_gains = np.cumsum(_discounts(np.arange(counts.max(initial=0))))
        gains = _discounts(_count_ahead(_read_numbers(scores, rows, "scores"), items, users))
        total += np.sum(gains / ideal_gains[counts[items] - 1])
    return float(total / n_items)


def top_n_scores(recommended: Any, relevance: Any) -> dict[str, float]:
    """Return the `ndcg`, `recall` and `map` of each user's list, as means over the users with a relevant item.

    `recommended` is users × n, and holds distinct row indices of `relevance`, best first; −1 is an empty place.
    `relevance` is items × users, and every non-zero counts as 1. The discount is `1 / log2(rank + 1)`. Recall is
    a share of all of a user's relevant items; NDCG and average precision, of what the best list of n would get.
    """
    recommended, (relevance, shape) = np.asarray(recommended), _sliceable(relevance, "relevance")
    if len(shape) != 2 or recommended.ndim != 2 or len(recommended) != shape[1] or not recommended.size:
        raise InputError(
            f"recommended must be users × n and relevance items × users; got {recommended.shape} and {shape}."
        )
    if recommended.dtype.kind not in "iu" or recommended.max() >= shape[0]:
        raise InputError(f"recommended must hold row numbers of relevance, from 0 to {shape[0] - 1}.")
    hits, counts = np.zeros(recommended.shape, bool), np.zeros(shape[1], np.int64)
    n_values = relevance.nnz if sparse.issparse(relevance) else getattr(relevance, "n_values", shape[0] * shape[1])
    for rows in slices(shape[0], max(1, _SLICE_VALUES * shape[0] // max(n_values, 1))):
        relevant = _read_relevant(relevance, rows)
        counts += (found := np.bincount(relevant.indices, minlength=shape[1]))
        users = np.flatnonzero(found)
        items = recommended[users].astype(np.int64) - rows.start
        lists, places = np.nonzero((items >= 0) & (items < relevant.shape[0]))
        if len(lists):
            hits[users[lists], places] = relevant[items[lists, places], users[lists]]
    if not counts.any():
        raise InputError("No user has a relevant item, so there is nothing to score. Hold out more items.")
    hits, counts, ranks = hits[counts > 0], counts[counts > 0], np.arange(1, hits.shape[1] + 1)
    discounts, possible = 1 / np.log2(ranks + 1), np.minimum(counts, len(ranks))
    return {
        "ndcg": float(np.mean(hits @ discounts / np.cumsum(discounts)[possible - 1])),
        "recall": float(np.mean(hits.sum(axis=1) / counts)),
        "map": float(np.mean((hits * hits.cumsum(axis=1, dtype=np.int32)) @ (1 / ranks) / possible)),
    }


def _discounts(n_ahead: np.ndarray) -> np.ndarray:
    return 1 / np.log2(np.maximum(n_ahead + 1, 2))


def _count_ahead(scores: np.ndarray, items: np.ndarray, users: np.ndarray) -> np.ndarray:
    """Count the users that each item ranks before a given one."""
    if len(items) > _MOST_COUNTED * len(scores):
        ranks = np.empty(scores.shape, np.int32)
        np.put_along_axis(ranks, np.argsort(-scores, axis=1, kind="stable"), np.arange(scores.shape[1]), axis=1)
        return ranks[items, users]
    counts = np.empty(len(items), np.int32)
    count_ahead(scores, items, users, counts)
    return counts


def _accuracy(table: np.ndarray) -> float:
    return float(table[linear_sum_assignment(table, maximize=True)].sum() / table.sum())


def _purity(table: np.ndarray) -> float:
    return float(table.max(axis=0).sum() / table.sum())


def _nmi(table: np.ndarray) -> float:
    if table.size == 1:  # 0 / 0, but the partitions are equal
        return 1.0
    entropies = _entropy(table.sum(axis=0)) + _entropy(table.sum(axis=1))
    mutual_information = entropies - _entropy(table)
    return float(np.clip(2 * mutual_information / entropies, 0, 1))


def _entropy(counts: np.ndarray) -> float:
    shares = counts[counts > 0] / counts.sum()
    return float(-np.sum(shares * np.log(shares)))


def _ari(table: np.ndarray) -> float:
    in_both, in_all = _count_pairs(table), _count_pairs(table.sum())
    in_class, in_cluster = _count_pairs(table.sum(axis=1)), _count_pairs(table.sum(axis=0))
    if in_both == in_class == in_cluster:  # equal partitions, where the formula can give 0 / 0
        return 1.0
    chance = 2 * in_class * in_cluster
    return (2 * in_both * in_all - chance) / ((in_class + in_cluster) * in_all - chance)


def _count_pairs(group_sizes: np.ndarray) -> int:
    """Count the pairs within groups, in Python integers: their products overflow int64."""
    sizes, repeats = np.unique(group_sizes, return_counts=True)
    return sum(n * (n - 1) // 2 * times for n, times in zip(sizes.tolist(), repeats.tolist(), strict=True))


def _contingency_table(true_labels: Any, labels: Any) -> np.ndarray:
    """Count the samples of each class (row) in each cluster (column)."""
    true_labels = in_order_of([rows_of(labels, "labels")], true_labels, "true_labels")
    classes, clusters = _Labeling(true_labels, "true_labels"), _Labeling(labels, "labels")
    if classes.length != clusters.length:
        raise InputError(
            f"true_labels has {classes.length:,} samples but labels has {clusters.length:,}; "
            "give one of each per sample."
        )
    table = np.zeros((0, 0), dtype=np.int64)
    for start in range(0, classes.length, _SLICE_VALUES):
        samples = slice(start, min(start + _SLICE_VALUES, classes.length))
        rows, columns = classes.encode(samples), clusters.encode(samples)
        table = _grow(table, len(classes.codes), len(clusters.codes))
        np.add.at(table.reshape(-1), rows * table.shape[1] + columns, 1)
    return table


def _grow(table: np.ndarray, n_classes: int, n_clusters: int) -> np.ndarray:
    if table.shape == (n_classes, n_clusters):
        return table
    if n_classes * n_clusters > MAX_TABLE_CELLS:
        raise InputError(
            f"{n_classes:,} classes × {n_clusters:,} clusters exceed the limit of {MAX_TABLE_CELLS:,} "
            "combinations. Were sample IDs passed as labels?"
        )
    return np.pad(table, [(0, n_classes - table.shape[0]), (0, n_clusters - table.shape[1])])


class _Labeling:
    """One label per sample, numbered from 0 as the slices are read."""

    def __init__(self, labels: Any, name: str) -> None:
        # Objects, or NumPy would turn the NaN in ["a", NaN] into text.
        self.labels, shape = _sliceable(labels, name, list_dtype=object)
        if shape[1:] not in [(), (1,)]:
            raise InputError(f"{name} must be a vector or an n × 1 column; got shape {shape}.")
        self.name = name
        self.length = shape[0]
        self.codes: dict[Hashable, int] = {}

    def encode(self, samples: slice) -> np.ndarray:
        values = _read(self.labels, samples).ravel()
        if values.dtype.kind not in "biuf":  # objects may not sort, and text sorts slowly
            return self._look_up(values.tolist())
        distinct = np.unique(values)
        return self._look_up(distinct.tolist())[np.searchsorted(distinct, values)]

    def _look_up(self, values: list[Any]) -> np.ndarray:
        try:
            distinct = dict.fromkeys(values)
        except TypeError as error:
            raise InputError(f"{self.name} must hold one number or text per sample ({error}).") from error
        for label in distinct:
            if label not in self.codes:
                self._add(label)
        return np.fromiter(map(self.codes.__getitem__, values), dtype=np.int64, count=len(values))

    def _add(self, label: Hashable) -> None:
        if _is_missing(label):
            raise InputError(f"{self.name} has NaN or missing values; leave those samples out.")
        if len(self.codes) == MAX_DISTINCT_LABELS:
            raise InputError(
                f"{self.name} exceeds the limit of {MAX_DISTINCT_LABELS:,} distinct values. "
                "Were sample IDs passed as labels?"
            )
        self.codes[label] = len(self.codes)


def _is_missing(label: Hashable) -> bool:
    try:
        return label is None or bool(label != label)
    except TypeError:  # pandas.NA has no truth value
        return True


def _sliceable(array: Any, name: str, list_dtype: type | None = None) -> tuple[Any, tuple[int, ...]]:
    """Return something that slices by row position, and its shape, without reading lazy input."""
    if sparse.issparse(array):
        array = sparse.csr_array(array)
    elif not hasattr(array, "shape"):
        try:
            array = np.asarray(array, dtype=list_dtype)
        except ValueError as error:
            raise InputError(f"{name} has rows of different lengths.") from error
    shape = tuple(array.shape)
    if not shape:
        raise InputError(f"{name} must be a list or an array; got {array!s:.60}.")
    if not all(isinstance(size, Integral) for size in shape):
        raise InputError(f"{name} has an unknown length; pass an array, after compute_chunk_sizes() in Dask.")
    if 0 in shape:
        raise InputError(f"{name} is empty.")
    # Plain slices of pandas objects can go by index value.
    return getattr(array, "iloc", array), shape


def _read(array: Any, rows: slice) -> np.ndarray:
    block = array[rows]
    return block.toarray() if sparse.issparse(block) else np.asarray(block)


def _read_numbers(array: Any, rows: slice, name: str) -> np.ndarray:
    block = _checked(_read(array, rows), name)
    return np.ascontiguousarray(block, np.float32 if block.dtype == np.float32 else np.float64)


def _read_relevant(relevance: Any, rows: slice) -> sparse.csr_array:
    if sparse.issparse(block := relevance[rows]):
        block = sparse.csr_array(block, copy=True)
        block.sum_duplicates()
        _checked(block.data, "relevance")
        return block != 0
    return sparse.csr_array(_checked(np.asarray(block), "relevance") != 0)


def _checked(values: np.ndarray, name: str) -> np.ndarray:
    if values.dtype.kind not in "biuf":
        raise InputError(f"{name} must hold real numbers; got dtype {values.dtype}.")
    if np.isnan(values.max(initial=0)):
        raise InputError(f"{name} has NaN values; replace them with numbers.")
    return values
