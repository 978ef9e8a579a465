import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.feature_extraction.text import TfidfTransformer

import dmvf
from dmvf import DeepMVC
from dmvf.errors import InputError
from dmvf.metrics import accuracy
from tests.forms import in_blocks


def mixed_views(seed=0, n_rows=200):
    counts = dmvf.datasets.make_items(n_rows, 400, 20, 3, words_per_item=20, random_state=seed)[0].toarray()
    (numbers,), _ = dmvf.datasets.make_clusters(n_rows, (6,), 3, noise=2, random_state=seed)
    return [counts, numbers * [1e-3, 1, 1, 10, 1e4, 1] + 50]


def weigh_plainly(counts, numbers):
    weights = TfidfTransformer().fit(counts).idf_ * counts.any(axis=0)
    text = np.log1p(counts) * weights
    return [text / np.linalg.norm(text, axis=1, keepdims=True), numbers / numbers.std(axis=0) / 6**0.5]


@pytest.mark.parametrize("form", [np.array, scipy.sparse.csr_array])
def test_distances_are_those_of_tfidf_and_standard_scores(form):
    views = mixed_views()
    with in_blocks(64):
        model = DeepMVC(3, random_state=0).fit([form(view) for view in views])
        distances = np.asarray(model.transform([form(view) for view in views]))
    parts = zip(model.view_weights_, weigh_plainly(*views), model.cluster_centers_, strict=True)
    assert_allclose(distances, sum(weight * cdist(view, centres) for weight, view, centres in parts), rtol=1e-7)


def test_centres_in_the_users_units():
    counts, numbers = views = mixed_views()
    model = DeepMVC(3, random_state=0).fit(views)
    for cluster in range(3):
        members = model.labels_ == cluster
        assert_allclose(model.original_centers_[0][cluster], counts[members].mean(axis=0))
        offset = model.original_centers_[1][cluster] - numbers[members].mean(axis=0)
        assert (np.abs(offset) < 0.3 * numbers.std(axis=0)).all()


def test_a_saved_model_weighs_new_samples_as_the_fit_did(tmp_path):
    views = mixed_views()
    model = DeepMVC(3, random_state=0).fit(views)
    model.save(tmp_path / "model")
    few = [scipy.sparse.csr_array(view[:5]) for view in views]
    assert_allclose(dmvf.load(tmp_path / "model").transform(few), model.transform(views)[:5])
    with pytest.raises(InputError, match=r"negative value at row 0.*counts"):
        model.predict([-views[0], views[1]])


def test_units_and_origins_of_columns_do_not_matter():
    views, _ = dmvf.datasets.make_clusters(300, (6, 9), 4, noise=2.5)
    random = np.random.default_rng(0)
    changed = [view * 10.0 ** random.integers(-6, 6, view.shape[1]) + 100 for view in views]
    assert accuracy(*(DeepMVC(4, random_state=0).fit_predict(given) for given in (views, changed))) == 1


def test_outliers_do_not_shrink_a_view():
    (view,), _ = dmvf.datasets.make_clusters(500, (8,), 3)
    spoilt = view.copy()
    spoilt[:20], spoilt[20, 0] = 1e4, -1e9
    (scales,) = DeepMVC(3, init="kmeans", random_state=0).fit(spoilt).feature_scales_
    assert_allclose(scales, 1 / view[20:].std(axis=0) / 8**0.5, rtol=0.02)


@pytest.mark.parametrize("kind", ["constant", "exact", "mostly missing", "mostly zero", "noise"])
def test_an_odd_view_does_not_take_over(kind):
    views, truth = dmvf.datasets.make_clusters(600, (20, 30), 4, noise=2)
    random = np.random.default_rng(1)
    few = random.random((600, 1)) < 0.01
    odd = {
        "constant": np.full((600, 5), 0.1),
        "exact": np.eye(4)[random.integers(4, size=600)],
        "mostly missing": np.where(few, random.standard_normal((600, 5)), np.nan),
        "mostly zero": few * random.poisson(1, (600, 50)),
        "noise": random.standard_normal((600, 3)),
    }[kind]
    model = DeepMVC(4, random_state=0).fit([*views, odd])
    assert model.view_weights_[2] < 0.2 * model.view_weights_.sum()
    assert accuracy(truth, model.labels_) > accuracy(truth, DeepMVC(4, random_state=0).fit_predict(views)) - 0.01


def test_a_view_that_is_fitted_exactly_has_a_bounded_weight():
    (view,), truth = dmvf.datasets.make_clusters(300, (20,), 3, noise=2)
    weights = DeepMVC(3, random_state=0).fit([view, np.eye(3)[truth]]).view_weights_
    assert weights[0] < weights[1] < 2.1 * weights[0]


def test_a_constant_view_has_no_weight_when_views_are_used_as_given():
    views, _ = dmvf.datasets.make_clusters(100, (5,), 3)
    with in_blocks(30):
        model = DeepMVC(3, preprocess=None, random_state=0).fit([*views, np.full((100, 4), 0.1)])
    assert model.view_weights_[1] == 0
    assert_array_equal(model.labels_, DeepMVC(3, preprocess=None, random_state=0).fit_predict(views))


@given(st.integers(0, 1000), st.integers(1, 8), st.sampled_from(["auto", "spectral", "kmeans"]), st.floats(0, 0.6))
def test_the_objective_never_rises(seed, n_clusters, init, missing):
    mask = np.random.default_rng(seed).random((60, 2)) >= missing
    model = DeepMVC(n_clusters, init=init, tol=0, max_iter=10, random_state=seed)
    history = model.fit(mixed_views(seed, 60), mask=mask).objective_history_
    assert (np.diff(history) <= 1e-12 * history[1:]).all()
