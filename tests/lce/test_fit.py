from functools import partial

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.decomposition import NMF

import dmvf
from tests import plain
from tests.forms import in_blocks, lce_case

LCE = partial(dmvf.LCE, preprocess=None, scoring="clipped", random_state=0)


def factors(model):
    return np.asarray(model.embedding_), model.content_components_, model.user_components_


@given(
    seed=st.integers(0, 1000),
    rank=st.integers(1, 40),
    solver=st.sampled_from(["cd", "mu"]),
    alpha=st.sampled_from([0, 0.3, 1]),
    beta=st.sampled_from([0, 0.05, 50]),
    ridge=st.sampled_from([0, 0.5]),
)
def test_objective_is_the_true_one_and_never_rises(seed, rank, solver, alpha, beta, ridge):
    case = lce_case(seed=seed)
    weights = {"content_weight": alpha, "graph_weight": beta, "regularization": ridge}
    model = LCE(rank, solver=solver, max_iter=20, tol=0, **weights).fit(*case)
    history = model.objective_history_
    assert len(history) == 20
    assert np.all(np.diff(history) <= 1e-11 * history[0])
    assert_allclose(history[-1], plain.lce_objective(*case, *factors(model), alpha, beta, ridge), atol=1e-9)
    assert min(factor.min() for factor in factors(model)) >= 0


@pytest.mark.parametrize("rank", [1, 17, 70])
def test_multiplicative_updates_equal_the_plain_statement(rank):
    case, random = lce_case(), np.random.default_rng(1)
    start = [random.random(shape) for shape in ((60, rank), (rank, 30), (rank, 20))]
    model = LCE(rank, solver="mu", max_iter=5, tol=0).fit(*map(scipy.sparse.csr_array, case), init=start)
    for ours, theirs in zip(factors(model), plain.lce_multiplicative(*case, *start, 0.5, 0.05, 0.5, 5), strict=True):
        assert_allclose(ours, theirs, rtol=1e-10)


def test_coordinate_descent_ends_at_a_stationary_point():
    xs, xu, graph = lce_case()
    w, hs, hu = factors(LCE(4, graph_weight=0.3, regularization=0.1, max_iter=3000, tol=0).fit(xs, xu, graph))
    laplacian = np.diag(graph.sum(axis=1)) - graph
    slopes = [
        0.5 * (w @ hs - xs) @ hs.T + 0.5 * (w @ hu - xu) @ hu.T + 0.3 * laplacian @ w + 0.1 * w,
        0.5 * w.T @ (w @ hs - xs) + 0.1 * hs,
        0.5 * w.T @ (w @ hu - xu) + 0.1 * hu,
    ]
    assert w.any()
    for factor, slope in zip((w, hs, hu), slopes, strict=True):
        assert_allclose(np.minimum(factor, slope), 0, atol=1e-6)


def test_content_alone_is_as_good_as_scikit_learns_nmf():
    content = dmvf.datasets.make_items(300, 200, n_topics=5)[0]
    model = LCE(5, graph_weight=0, regularization=0, tol=1e-8).fit(content)
    peer = NMF(5, tol=1e-6, max_iter=1000, random_state=0).fit(content)
    assert model.user_components_ is None
    assert model.objective_history_[-1] == pytest.approx(peer.reconstruction_err_**2, rel=1e-3)


@pytest.mark.parametrize("solver", ["cd", "mu"])
def test_one_seed_gives_one_result_whatever_the_form_and_blocks(solver, form):
    content, interactions, _ = lce_case()
    expected = LCE(5, solver=solver, max_iter=6).fit(content, interactions)
    with in_blocks(11):
        model = LCE(5, solver=solver, max_iter=6).fit(form(content), form(interactions))
    for ours, theirs in zip(factors(model), factors(expected), strict=True):
        assert_allclose(ours, theirs, atol=1e-11)
    assert not np.allclose(LCE(5, solver=solver, max_iter=6, random_state=1).fit_transform(content), factors(model)[0])


def test_several_content_views_act_as_one():
    content, interactions, _ = lce_case()
    whole = LCE(5, solver="mu", max_iter=6).fit(content, interactions)
    views = {"title": content[:, :12], "body": scipy.sparse.csr_array(content[:, 12:])}
    model = LCE(5, solver="mu", max_iter=6).fit(views, interactions)
    assert_allclose(np.hstack(model.content_components_), whole.content_components_, atol=1e-12)
    assert_allclose(model.predict(dict(reversed(views.items()))), whole.predict(content), atol=1e-9)


def test_new_items_are_scored_as_the_authors_do(form):
    content, interactions, _ = lce_case()
    model, new = LCE(5).fit(content, interactions), lce_case(25, seed=1)[0]
    expected = np.maximum(np.linalg.lstsq(model.content_components_.T, new.T)[0].T, 0)
    given = form(new)
    with in_blocks(6):
        embedding, scores = model.transform(given), model.predict(given)
    assert isinstance(scores, np.ndarray) == (isinstance(given, np.ndarray) or scipy.sparse.issparse(given))
    assert_allclose(np.asarray(embedding), expected, atol=1e-9)
    assert_allclose(np.asarray(scores), expected @ model.user_components_, atol=1e-9)


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int64, np.float16])
@pytest.mark.parametrize("solver", ["cd", "mu"])
def test_ordinary_oddities(dtype, solver):
    content, interactions = ((matrix > 0).astype(float) for matrix in lce_case()[:2])
    content[:5] = interactions[3:9] = content[:, 7] = interactions[:, 2] = 0
    content[20:30] = content[19]
    settings = {"solver": solver, "max_iter": 10, "dtype": "float64"}
    model = LCE(4, **settings).fit(content.astype(dtype), interactions.astype(dtype))
    assert_array_equal(model.embedding_, LCE(4, **settings).fit(content, interactions).embedding_)
    assert np.isfinite(model.predict(content)).all()


@pytest.mark.parametrize("shape", [(1, 1), (1, 5), (5, 1), (4, 4)])
def test_nothing_but_zeros(shape):
    model = LCE(3).fit(np.zeros(shape), scipy.sparse.csr_array(shape))
    assert_array_equal(model.predict(np.ones(shape)), np.zeros(shape))


def test_repeated_and_unsorted_entries_add_up_and_stay_as_they_were():
    content = scipy.sparse.csr_array(([1.0, 2, 3, 4], [2, 0, 2, 1], [0, 3, 4]), shape=(2, 3))
    model = LCE(1, max_iter=3).fit(content)
    assert_allclose(model.objective_history_, LCE(1, max_iter=3).fit([[2, 0, 4], [0, 4, 0]]).objective_history_)
    assert (content.data.tolist(), content.indices.tolist()) == ([1, 2, 3, 4], [2, 0, 2, 1])


def test_float32_input_is_fitted_in_float32_without_subnormals():
    content, interactions, _ = (matrix.astype(np.float32) for matrix in lce_case())
    for factor in factors(LCE(6, solver="mu", max_iter=400, tol=0).fit(content, interactions)):
        assert factor.dtype == np.float32
        assert factor[factor > 0].min() ** 2 >= np.finfo(np.float32).tiny


def test_full_rows_get_more_sweeps_and_still_never_raise_the_objective():
    random = np.random.default_rng(0)
    content = random.exponential(size=(200, 5)) @ random.exponential(size=(5, 150)) + random.random((200, 150))
    model = LCE(5, regularization=0, graph_weight=0, max_iter=25, tol=0).fit(content)
    peer = NMF(5, init="random", tol=0, max_iter=50, random_state=0).fit(content)
    assert np.all(np.diff(model.objective_history_) <= 0)
    assert model.objective_history_[-1] < peer.reconstruction_err_**2


def test_a_fit_in_bands_of_columns_is_the_same(monkeypatch):
    inputs = dmvf.datasets.make_items(300, 200, 100)
    whole = LCE(20, max_iter=4).fit(*inputs)
    monkeypatch.setattr("dmvf.kernels.algebra.sparse._BAND_BYTES", 1000)
    assert_array_equal(LCE(20, max_iter=4).fit(*inputs).embedding_, whole.embedding_)
