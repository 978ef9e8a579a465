import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import silhouette_score

import dmvf
from dmvf import DeepMVC
from dmvf.deepmvc.sweeping import silhouette
from tests.deepmvc import shapes


def test_scores_follow_from_the_distances(way):
    views, _ = dmvf.datasets.make_clusters(120, (5, 8), 4, noise=2)
    model = DeepMVC(4, random_state=0, **way).fit(views)
    distances, rows = model.transform(views), np.arange(120)
    own = distances[rows, model.labels_]
    distances[rows, model.labels_] = np.inf
    assert_allclose(model.margins_, 1 - own / distances.min(axis=1), atol=1e-6)
    assert_allclose(model.outlier_scores_, own / own.mean(), rtol=0.01)
    assert_array_equal(model.cluster_sizes_, np.bincount(model.labels_))
    new, same = model.score_new(views), model.predict(views) == model.labels_
    assert_array_equal(new["label"], model.predict(views))
    assert_allclose(new["margin"][same], model.margins_[same], atol=1e-6)


def test_outliers_score_highest():
    views, truth = shapes.with_outliers(np.random.default_rng(0), n_rows=500)
    scores = DeepMVC(5, random_state=0).fit(views).outlier_scores_
    assert scores[truth < 0].min() > 5 * scores[truth >= 0].max()


def test_top_features_name_what_sets_a_cluster_apart():
    truth = np.arange(300) % 3
    table = pd.DataFrame(np.random.default_rng(0).standard_normal((300, 5)), columns=list("abcde"))
    table[["a", "b", "c"]] += np.eye(3)[truth] * [9, -9, 9]
    table["e"] *= 1000
    model = DeepMVC(3, random_state=0).fit({"survey": table})
    found = [model.top_features(2)[label][0] for label in model.labels_[:3]]
    assert [(first["view"], first["feature"]) for first in found] == [("survey", name) for name in "abc"]
    assert_allclose([first["center"] - first["others"] for first in found], [9, -9, 9], atol=0.5)


def test_the_silhouette_is_close_to_the_exact_one():
    (points,), labels = dmvf.datasets.make_clusters(300, (30,), 4)
    assert silhouette(points, labels) == pytest.approx(silhouette_score(points, labels), abs=0.01)
