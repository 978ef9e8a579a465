import math
import tracemalloc
from collections import Counter
from fractions import Fraction
from itertools import permutations

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import sparse
from sklearn.metrics import adjusted_rand_score, normalized_mutual_info_score

from dmvf import metrics
from dmvf.errors import InputError

label_pairs = st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), min_size=1, max_size=40)
CLASSES = np.array([0, 0, 0, 1, 1, 1, 2, 2, 2, 2])
CLUSTERS = np.array([7, 7, 5, 5, 5, 5, 9, 9, -1, -1])


@pytest.fixture
def small_slices(monkeypatch):
    monkeypatch.setattr(metrics, "_SLICE_VALUES", 3)


def plain_scores(classes, clusters):
    counts = Counter(zip(classes, clusters, strict=True))
    names = sorted(set(clusters)) + [None] * len(set(classes))
    matchings = (zip(set(classes), chosen, strict=True) for chosen in permutations(names, len(set(classes))))
    return {
        "accuracy": max(sum(counts[pair] for pair in matching) for matching in matchings) / len(classes),
        "nmi": normalized_mutual_info_score(classes, clusters),
        "purity": sum(max(counts[c, k] for c in classes) for k in set(clusters)) / len(classes),
        "ari": adjusted_rand_score(classes, clusters),
    }


def plain_ndcg(scores, relevance):
    total = 0
    for row, relevant in zip(scores.tolist(), relevance, strict=True):
        ranking = sorted(range(len(row)), key=lambda user: (-row[user], user))
        gains = [1 / math.log2(max(rank, 2)) for rank in range(1, len(row) + 1)]
        if relevant.any():
            found = sum(gain for gain, user in zip(gains, ranking, strict=True) if relevant[user])
            total += found / sum(gains[: np.count_nonzero(relevant)])
    return total / len(scores)


@given(label_pairs)
def test_scores_match_scikit_learn_and_brute_force(pairs):
    classes, clusters = zip(*pairs, strict=True)
    assert metrics.clustering_scores(classes, clusters) == pytest.approx(plain_scores(classes, clusters))


@given(label_pairs, st.permutations("abcd"))
def test_renaming_clusters_and_reordering_samples_change_nothing(pairs, names):
    renamed = [(label, names[cluster]) for label, cluster in reversed(pairs)]
    expected = metrics.clustering_scores(*zip(*pairs, strict=True))
    assert metrics.clustering_scores(*zip(*renamed, strict=True)) == pytest.approx(expected)


@pytest.mark.parametrize("classes", [[0, 0, 0], [0, 1, 2]])
@pytest.mark.parametrize("clusters", [[0, 0, 0], [0, 1, 2]])
def test_trivial_partitions(classes, clusters):
    assert metrics.clustering_scores(classes, clusters) == pytest.approx(plain_scores(classes, clusters))


@pytest.mark.parametrize("name", ["accuracy", "nmi", "purity", "ari"])
def test_single_scores(name):
    assert getattr(metrics, name)(CLASSES, CLUSTERS) == pytest.approx(plain_scores(CLASSES, CLUSTERS)[name])


CONTAINERS = {
    "list": np.ndarray.tolist,
    "nested list": lambda x: x[:, None].tolist(),
    "mixed list": lambda x: [str(label) if label == 5 else label for label in x],
    "floats": lambda x: x / 4,
    "large integers": lambda x: x + 2**62,
    "text": lambda x: x.astype(str),
    "column": lambda x: x[:, None],
    "series": lambda x: pd.Series(x, index=np.linspace(9, 0, len(x))),
    "categories": lambda x: pd.Series(x.astype(str), dtype="category"),
    "frame": pd.DataFrame,
    "dask": lambda x: da.from_array(x, chunks=4),
    "zarr": lambda x: zarr.array(x, chunks=4),
}


@pytest.mark.usefixtures("small_slices")
@pytest.mark.parametrize("wrap", CONTAINERS.values(), ids=CONTAINERS)
def test_containers_read_in_slices(wrap):
    scores = metrics.clustering_scores(wrap(CLASSES), wrap(CLUSTERS))
    assert scores == pytest.approx(plain_scores(CLASSES, CLUSTERS))


def test_memory_does_not_grow_with_samples(monkeypatch):
    monkeypatch.setattr(metrics, "_SLICE_VALUES", 10_000)
    labels = np.broadcast_to(1, 2_000_000)
    tracemalloc.start()
    metrics.clustering_scores(labels, labels)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(labels)


def test_billions_of_samples_do_not_overflow():
    table = np.array([[3, 1], [1, 3]]) * 2 * 10**9
    both, side, total = (sum(math.comb(n * 2 * 10**9, 2) for n in ns) for ns in ([3, 1, 1, 3], [4, 4], [8]))
    chance = Fraction(side * side, total)
    assert metrics._ari(table) == pytest.approx(float((both - chance) / (side - chance)), rel=1e-14)
    assert metrics._nmi(table) == pytest.approx(normalized_mutual_info_score([0] * 4 + [1] * 4, [*"aaabbbba"]))


def test_ids_are_refused_after_one_slice():
    class Ids:
        shape = (10**9,)

        def __getitem__(self, rows):
            assert rows.start == 0
            return np.arange(rows.stop)

    with pytest.raises(InputError, match="100,000 distinct"):
        metrics.accuracy(np.broadcast_to(0, 10**9), Ids())
    with pytest.raises(InputError, match="16,000,000 combinations"):
        metrics.accuracy(np.arange(50_000), np.arange(50_000))


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([1, 2, 3], "2 samples but labels has 3"),
        ([], "labels is empty"),
        (np.array([1, np.nan]), "NaN"),
        (["a", np.nan], "NaN"),
        (["a", None], "missing"),
        (pd.Series(["a", None], dtype="string"), "missing"),
        (np.eye(2), "n × 1 column"),
        ([[1], [1, 2]], "one number or text"),
        ("ab", "list or an array"),
        (da.arange(3)[da.arange(3) > 0], "unknown length"),
    ],
)
def test_bad_labels(labels, message):
    with pytest.raises(InputError, match=message):
        metrics.clustering_scores([0, 1], labels)


@given(arrays(np.uint8, (5, 30), elements=st.integers(0, 3)), arrays(int, (5, 30), elements=st.integers(-1, 2)))
def test_ndcg_matches_brute_force(scores, relevance):
    assert metrics.ndcg(scores, relevance) == pytest.approx(plain_ndcg(scores, relevance))


@pytest.mark.parametrize("share", [0.05, 0.9], ids=["counted", "sorted"])
def test_ndcg_of_many_users_with_ties(share):
    random = np.random.default_rng(0)
    scores, relevance = random.integers(50, size=(3, 500)), random.random((3, 500)) < share
    assert metrics.ndcg(scores, relevance) == pytest.approx(plain_ndcg(scores, relevance))


@pytest.mark.parametrize(
    ("scores", "relevance", "expected"),
    [
        ([[4, 3, 2, 1]], [[0, 1, 0, 0]], 1),
        ([[0, 0, 0, 0]], [[0, 0, 0, 5]], 0.5),
        ([[2, 1], [2, 1]], [[1, 0], [0, 0]], 0.5),
    ],
    ids=["second rank is not discounted", "ties go to the lower index", "items without users count"],
)
def test_ndcg_conventions(scores, relevance, expected):
    assert metrics.ndcg(scores, relevance) == expected


@pytest.mark.usefixtures("small_slices")
@pytest.mark.parametrize("wrap_scores", [pd.DataFrame, da.from_array, zarr.array])
@pytest.mark.parametrize("wrap_relevance", [np.asarray, sparse.coo_matrix, sparse.csc_array])
def test_ndcg_containers(wrap_scores, wrap_relevance):
    rng = np.random.default_rng(0)
    scores, relevance = rng.normal(size=(9, 6)), rng.poisson(0.4, size=(9, 6))
    relevance[4] = 0
    result = metrics.ndcg(wrap_scores(scores), wrap_relevance(relevance))
    assert result == pytest.approx(plain_ndcg(scores, relevance))


def test_stored_zeros_are_not_relevant():
    relevance = sparse.csr_array(([0, 1], [0, 3], [0, 2]), shape=(1, 4))
    assert metrics.ndcg([[4, 3, 2, 1]], relevance) == 0.5


@pytest.mark.parametrize(
    ("scores", "relevance", "message"),
    [
        (np.ones((2, 3)), np.ones((3, 2)), r"\(2, 3\) and \(3, 2\)"),
        ([1, 2], [1, 0], "items × users"),
        (np.ones((0, 3)), np.ones((0, 3)), "empty"),
        ([[1, np.nan]], [[1, 0]], "scores has NaN"),
        ([[1, 2]], [[1, np.nan]], "relevance has NaN"),
        ([["a", "b"]], [[1, 0]], "real numbers"),
        ([[1, 2], [1]], np.eye(2), "different lengths"),
    ],
)
def test_bad_ndcg_input(scores, relevance, message):
    with pytest.raises(InputError, match=message):
        metrics.ndcg(scores, relevance)
