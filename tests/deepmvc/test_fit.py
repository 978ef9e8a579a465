from functools import partial, reduce

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning

import dmvf
from dmvf.datasets import make_clusters
from tests import plain
from tests.forms import in_blocks

DeepMVC = partial(dmvf.DeepMVC, preprocess=None, random_state=0, hidden_layer_sizes=(12, 6))


@pytest.mark.parametrize("hidden", [(), (6,), (9, 7, 5)])
def test_equals_the_layer_updates_on_the_full_data(hidden):
    views, start = make_clusters(150, (10, 3, 14), 4, noise=2)[0], np.arange(150) % 4
    model = DeepMVC(4, hidden_layer_sizes=hidden, init=start, max_iter=6, tol=0).fit(views)
    labels, centres, view_weights, history = plain.deepmvc(views, start, 4, hidden, 6)
    assert_array_equal(model.labels_, labels)
    assert_allclose(model.objective_history_, history, rtol=1e-7)
    assert_allclose(model.view_weights_, view_weights, rtol=1e-7)
    for ours, layers, theirs in zip(model.cluster_centers_, model.layers_, centres, strict=True):
        assert_allclose(ours, theirs, atol=1e-6)
        assert [layer.shape[1] for layer in layers] == [*hidden, 4]
        assert_allclose(reduce(np.matmul, layers).T, ours, atol=1e-9)


def test_a_narrow_layer_leaves_the_centres_exact():
    views, truth = make_clusters(200, (10,), 6, noise=0.3)
    narrow, flat = (DeepMVC(6, hidden_layer_sizes=sizes, init=truth).fit(views) for sizes in ((8, 2), ()))
    assert_array_equal(narrow.cluster_centers_[0], flat.cluster_centers_[0])
    roots = np.sqrt(narrow.cluster_weights_[0])
    error = (reduce(np.matmul, narrow.layers_[0]) - narrow.cluster_centers_[0].T) * roots
    least = np.linalg.svd(narrow.cluster_centers_[0].T * roots, compute_uv=False)[2:]
    assert np.linalg.norm(error) == pytest.approx(np.linalg.norm(least), rel=1e-6)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@given(seed=st.integers(0, 1000), n_clusters=st.integers(1, 25), sparse=st.booleans(), used=st.integers(1, 25))
def test_objective_never_rises(seed, n_clusters, sparse, used):
    random = np.random.default_rng(seed)
    views = [random.standard_cauchy((40, d)).round(1) * (random.random((40, d)) < 0.5) for d in (2, 9)]
    start = random.integers(min(used, n_clusters), size=40)
    model = DeepMVC(n_clusters, init=start, max_iter=15, tol=0)
    history = model.fit([scipy.sparse.csr_array(v) for v in views] if sparse else views).objective_history_
    assert np.all(np.diff(history) <= 1e-10 * history[0])


@pytest.mark.parametrize("init", ["kmeans", "layerwise"])
def test_one_seed_gives_one_start_whatever_the_form_and_blocks(init, form):
    views = make_clusters(120, (6, 9), 4, noise=2)[0]
    model = DeepMVC(4, init=init, hidden_layer_sizes=(6,), max_iter=1)
    labels, objective = model.fit_predict(views), model.objective_history_
    with in_blocks(19):
        model.fit([form(view) for view in views])
    assert_array_equal(np.asarray(model.labels_), labels)
    assert_allclose(model.objective_history_, objective)


def test_the_kmeans_start_samples_every_block():
    views, truth = make_clusters(30_000, (8, 8), 5, noise=0.3)
    order = np.argsort(truth)
    with in_blocks(2000):
        labels = DeepMVC(5, init="kmeans").fit_predict([view[order] for view in views])
    assert dmvf.metrics.accuracy(truth[order], labels) == 1


def test_the_layerwise_start_finds_clear_clusters():
    views, truth = make_clusters(200, (10,), 4, noise=0.1)
    assert dmvf.metrics.accuracy(truth, DeepMVC(4, init="layerwise", hidden_layer_sizes=()).fit_predict(views)) == 1


def test_empty_clusters_are_refilled(way):
    views, _ = make_clusters(100, (5, 5), 4, noise=0.2)
    model = DeepMVC(4, init=np.zeros(100, int), **way).fit(views)
    assert set(model.labels_) == {0, 1, 2, 3}


def test_too_few_distinct_samples_warn():
    with pytest.warns(ConvergenceWarning, match="2 of 3"):
        labels = DeepMVC(3, init="kmeans").fit_predict(np.repeat([[0.0, 1], [5, 5]], 10, axis=0))
    assert dmvf.metrics.accuracy(np.repeat([0, 1], 10), labels) == 1


def test_a_noisy_view_weighs_less():
    views, truth = make_clusters(200, (5,), 3, noise=0.2)
    noise = np.random.default_rng(0).normal(0, 3, (200, 5))
    clean, noisy = DeepMVC(3, init=truth).fit([views[0], noise]).view_weights_
    assert clean > 3 * noisy


def test_float32_far_from_the_origin():
    views, truth = make_clusters(500, (20,), 5, noise=0.3)
    labels = DeepMVC(5, init="kmeans").fit_predict((views[0] + 10_000).astype(np.float32))
    assert dmvf.metrics.accuracy(truth, labels) == 1


def test_predict_and_transform(form):
    model = DeepMVC(4, init="kmeans").fit(make_clusters(100, (5, 7), 4)[0])
    new = make_clusters(30, (5, 7), 4, part=1)[0]
    expected = sum(
        weight * np.linalg.norm(view[:, None] - centres, axis=2)
        for weight, view, centres in zip(model.view_weights_, new, model.cluster_centers_, strict=True)
    )
    with in_blocks(8):
        assert_allclose(np.asarray(model.transform([form(view) for view in new])), expected)
        assert_array_equal(np.asarray(model.predict([form(view) for view in new])), expected.argmin(axis=1))


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int64])
def test_ordinary_oddities(dtype):
    view = (make_clusters(80, (30,), 3, noise=0.2)[0][0] > 0).astype(float)
    view[:4] = view[:, 3] = 0
    view[10:20] = view[9]
    expected = DeepMVC(3, init="kmeans").fit_predict([view])
    assert_array_equal(DeepMVC(3, init="kmeans").fit_predict(view.astype(dtype)), expected)
    assert_array_equal(DeepMVC(3, init="kmeans").fit_predict(scipy.sparse.coo_array(view.astype(dtype))), expected)
