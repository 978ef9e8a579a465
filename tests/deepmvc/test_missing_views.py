import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

import dmvf
from dmvf import DeepMVC
from dmvf.errors import InputError
from dmvf.metrics import accuracy

VIEWS, TRUTH = dmvf.datasets.make_clusters(150, (12, 16, 20), 3, noise=0.7)
VIEWS = [view + 10 for view in VIEWS]  # Zeros in place of a missing row would be far from every cluster.
MASK = np.random.default_rng(0).random((150, 3)) > 0.35
HAS_ANY = MASK.any(axis=1)


def with_gaps(filling=np.nan):
    return [np.where(has[:, None], view, filling) for view, has in zip(VIEWS, MASK.T, strict=True)]


@pytest.mark.parametrize("preprocess", ["auto", None])
@pytest.mark.parametrize("init", ["auto", "spectral", "kmeans", TRUTH], ids=["auto", "spectral", "kmeans", "labels"])
def test_samples_are_clustered_by_the_views_they_have(init, preprocess):
    model = DeepMVC(3, init=init, preprocess=preprocess, random_state=0).fit(with_gaps())
    assert accuracy(TRUTH[HAS_ANY], model.labels_[HAS_ANY]) == 1
    assert_array_equal(model.labels_ == -1, ~HAS_ANY)
    assert_array_equal(np.isnan(model.outlier_scores_), ~HAS_ANY)
    assert model.cluster_sizes_.sum() == HAS_ANY.sum() < 150
    assert_array_equal(model.predict(with_gaps()), model.labels_)


def test_the_authors_start_takes_missing_views():
    model = DeepMVC(3, init="layerwise", hidden_layer_sizes=(6,), residuals="previous", random_state=0)
    assert_array_equal(model.fit_predict(with_gaps()) == -1, ~HAS_ANY)


def test_a_mask_hides_whatever_the_rows_hold(way):
    expected = DeepMVC(3, random_state=0).fit(with_gaps())
    found = DeepMVC(3, random_state=0, **way).fit(with_gaps(np.inf), mask=MASK)
    assert_array_equal(found.labels_, expected.labels_)
    assert_allclose(found.objective_history_, expected.objective_history_)
    assert_allclose(found.transform(VIEWS, mask=MASK), expected.transform(with_gaps()))


def test_rows_of_nan_are_found_in_every_form(form):
    labels = DeepMVC(3, random_state=0).fit_predict([form(view) for view in with_gaps()])
    assert_array_equal(np.asarray(labels) == -1, ~HAS_ANY)


def test_weights_and_objective_follow_the_formula():
    model = DeepMVC(3, preprocess=None, random_state=0).fit(VIEWS, mask=MASK)
    parts = zip(VIEWS, model.cluster_centers_, MASK.T, strict=True)
    residuals = [cdist(view, centres)[has, model.labels_[has]] for view, centres, has in parts]
    assert_allclose(model.view_weights_, [0.5 / np.sqrt(150 * lengths.mean()) for lengths in residuals])
    assert_allclose(model.objective_history_[-1], model.view_weights_ @ [lengths.sum() for lengths in residuals])


def test_a_view_that_no_sample_has_changes_nothing():
    model = DeepMVC(3, random_state=0).fit([*VIEWS, np.full((150, 4), np.nan)])
    assert model.view_weights_[3] == 0
    assert accuracy(TRUTH, model.labels_) == 1
    assert np.isfinite(model.layers_[3][0]).all()


def test_a_checkpoint_knows_its_mask(tmp_path):
    model = DeepMVC(3, random_state=0, checkpoint=tmp_path / "checkpoint").fit(with_gaps(0), mask=MASK)
    with pytest.raises(InputError, match="another fit"):
        model.fit(with_gaps(0))


@pytest.mark.parametrize(
    ("mask", "message"),
    [(MASK[:, :2], r"\(150, 3\)"), (MASK * 2, "has 2 at row"), (MASK & False, "only 0 samples have a view")],
)
def test_bad_masks_are_refused(mask, message):
    with pytest.raises(InputError, match=message):
        DeepMVC(3).fit(VIEWS, mask=mask)


def test_a_row_that_is_partly_nan_is_refused():
    views = with_gaps()
    views[1][np.argmin(MASK[:, 1]), 5] = 1
    with pytest.raises(InputError, match="view 1 has NaN"):
        DeepMVC(3).fit(views)
