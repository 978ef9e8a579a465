import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal

from dmvf.kernels.algebra.lengths import squared_lengths, unit_rows
from dmvf.kernels.blocks import to_dense
from dmvf.kernels.search.postings import search_postings
from dmvf.kernels.search.pruned_sums import largest_of_sums
from dmvf.kernels.search.ranking import count_ahead
from dmvf.kernels.search.selection import keep_largest, select_largest
from dmvf.search.scores import Candidates, Queries
from dmvf.search.top_k import TopK
from dmvf.storage.matrices import from_scipy
from tests import plain

sizes, seeds = st.integers(1, 80), st.integers(0, 99)
dtypes = st.sampled_from([np.float32, np.float64])


def sparse_rows(seed, n_rows, n_columns, dtype=np.float32):
    random = np.random.default_rng(seed)
    dense = random.standard_normal((n_rows, n_columns)) * (random.random((n_rows, n_columns)) < 0.3)
    return dense.astype(dtype), from_scipy(scipy.sparse.csr_array(dense.astype(dtype)))


def ranked(scores, k):
    return np.argsort(-scores, axis=-1, kind="stable")[..., :k]


@given(seeds, sizes, sizes, dtypes)
def test_row_lengths_equal_numpy(seed, n_rows, n_columns, dtype):
    dense, sparse = sparse_rows(seed, n_rows, n_columns, dtype)
    for block in dense, np.asfortranarray(dense), sparse:
        assert_allclose(squared_lengths(block), (dense.astype(float) ** 2).sum(axis=1))
        assert_allclose(to_dense(unit_rows(block)), plain.unit_rows(dense), rtol=1e-6)
        assert unit_rows(block).dtype == dtype
        half = unit_rows(block, other_squares=3 * squared_lengths(block))
        assert_allclose(to_dense(half), plain.unit_rows(dense) / 2, rtol=1e-6)


@given(st.data(), dtypes, sizes, sizes)
def test_selection_equals_a_stable_sort_for_any_floats(data, dtype, width, k):
    floats = st.floats(allow_nan=False, width=8 * np.dtype(dtype).itemsize)
    values = data.draw(arrays(dtype, (3, width), elements=floats))
    largest, indices = select_largest(values, k)
    assert_array_equal(indices, np.sort(ranked(values, k)))
    assert_array_equal(largest, np.take_along_axis(values, indices, 1))
    assert_array_equal(select_largest(values[0], k)[1], indices[0])


def test_selection_tells_the_closest_floats_apart():
    values = np.array([-np.inf, 1, np.nextafter(1, 2), -0.0, 0.0, np.inf])
    found = [select_largest(values, k)[1].tolist() for k in (1, 2, 4)]
    assert found == [[5], [2, 5], [1, 2, 3, 5]]


@given(st.integers(1, 40), st.sampled_from([np.float32, np.float64]), st.integers(0, 99))
def test_rows_keep_their_largest_values_and_ties_go_to_the_first(n, dtype, seed):
    rows = np.random.default_rng(seed).integers(-4, 5, (6, 50)).astype(dtype)
    kept = to_dense(keep_largest(from_scipy(scipy.sparse.csr_array(rows)), n))
    np.put_along_axis(rows, np.argsort(-abs(rows), axis=1, kind="stable")[:, n:], 0, axis=1)
    assert_array_equal(kept, rows)


@given(seeds, sizes, sizes, st.integers(1, 12))
def test_sums_keep_their_largest_values(seed, n_rows, n_columns, k):
    (weights, sparse_weights), (rows, sparse) = sparse_rows(seed, 9, n_rows), sparse_rows(seed + 1, n_rows, n_columns)
    expected = plain.unit_rows(weights @ rows)
    np.put_along_axis(expected, ranked(abs(expected), n_columns)[:, k:], 0, axis=1)
    assert_allclose(to_dense(largest_of_sums(sparse_weights, sparse, k)), expected, atol=1e-5)


@given(
    st.integers(1, 40), st.integers(1, 400), st.integers(1, 12), st.integers(1, 5), st.booleans(), st.integers(0, 99)
)
def test_lists_are_a_stable_sort_however_they_are_split(n_rows, n_columns, n, n_pieces, by_columns, seed):
    scores = np.random.default_rng(seed).integers(-5, 5, (n_rows, n_columns)).astype(float)
    left, right = (TopK(n_rows, min(n, n_columns), float) for _ in range(2))
    rows, indices = np.arange(n_rows), np.random.default_rng(seed).permutation(n_columns)
    for index, some in enumerate(map(np.sort, np.array_split(indices, min(n_pieces, n_columns)))):
        best = left if index % 3 == 2 else right
        best.offer_columns(scores.T[some], rows, some) if by_columns else best.offer(scores[:, some], rows, some)
    right += left
    assert_array_equal(right.indices, np.argsort(-scores, axis=1, kind="stable")[:, :n])


@given(seeds, sizes, sizes, st.integers(1, 12))
def test_search_adds_the_dense_and_the_sparse_products(seed, n_queries, n_candidates, k):
    random, k = np.random.default_rng(seed), min(k, n_candidates)
    left, right = (random.standard_normal((n, 3), np.float32) for n in (n_queries, n_candidates))
    (words, sparse), (profiles, postings) = sparse_rows(seed, n_queries, 9), sparse_rows(seed, 9, n_candidates)
    found = TopK(n_queries, k, np.float32).search(Queries(left, sparse), Candidates(right, postings))
    assert_array_equal(found.indices, ranked(left @ right.T + words @ profiles, k))


@pytest.mark.parametrize("n_queries", [2, 40])
def test_search_by_cosine_takes_few_queries_or_many(n_queries):
    queries = unit_rows(np.random.default_rng(0).standard_normal((n_queries, 6), np.float32))
    candidates, _ = sparse_rows(1, 70, 6)
    assert not candidates.any(axis=1).all()
    found = TopK(n_queries, 70, np.float32).search_by_cosine(Queries(queries), candidates, np.arange(70))
    cosines = queries @ plain.unit_rows(candidates).T
    assert_allclose(found.scores, -np.sort(-cosines), atol=1e-6)
    assert_allclose(found.scores, np.take_along_axis(cosines, found.indices, 1), atol=1e-6)


@given(seeds, st.integers(2, 80), sizes, st.sampled_from([1, 7, 10_000]))
def test_postings_give_true_cosines_and_with_an_ample_budget_the_nearest(seed, n_rows, n_columns, budget):
    dense = plain.unit_rows(abs(sparse_rows(seed, n_rows, n_columns)[0])).astype(np.float32)
    cosines = dense @ dense.T * (1 - np.eye(n_rows))
    found = TopK(n_rows - 1, 2, np.float32)
    search_postings(from_scipy(scipy.sparse.csr_array(dense)), 1, budget, 20, found.scores, found.indices)
    rows, places = np.nonzero(found.indices >= 0)
    assert_allclose(found.scores[rows, places], cosines[1 + rows, found.indices[rows, places]], atol=1e-6)
    if budget > dense.size:
        assert_allclose(found.scores[:, 0].clip(0), cosines[1:].max(axis=1), atol=1e-3)


@given(seeds, sizes)
def test_counting_those_ahead_gives_the_place_in_a_stable_sort(seed, width):
    scores = np.random.default_rng(seed).integers(-3, 3, (4, width)).astype(float)
    rows, columns = np.nonzero(np.ones_like(scores))
    counts = np.empty(scores.size, np.int32)
    count_ahead(scores, rows, columns, counts)
    assert_array_equal(counts.reshape(scores.shape), np.argsort(ranked(scores, width)))
