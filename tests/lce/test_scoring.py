"""Weighting and scoring against plain NumPy statements of their formulas."""

import pickle

import dask
import dask.array
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.preprocessing import normalize

import dmvf
from dmvf.datasets import make_items
from dmvf.lce.serving import profiles

SMALL_BLOCKS = {"dmvf.block-rows": 13, "dmvf.in-memory": False}
SETTINGS = {"n_components": 6, "max_iter": 10, "tol": 0, "random_state": 0}


def items(n_features=400, n_items=150, part=0):
    return make_items(n_items, n_features, 40, 4, words_per_item=8, users_per_item=3, part=part)


def weigh(counts, idf=1):
    counts = counts.toarray()
    return normalize(np.where(counts > 0, 1 + np.log(np.maximum(counts, 1)), 0) * idf)


def idf_of(counts):
    df = (counts > 0).sum(axis=0)
    return np.where(df > 0, np.maximum(np.log(counts.shape[0] / np.maximum(df, 1)), 0.25), 0)


def plain_scores(model, content, interactions, new, length=None):
    Xs, Xu, x = weigh(content, idf_of(content)), weigh(interactions), weigh(new, idf_of(content))
    Hs, identity = model.content_components_, np.eye(model.n_components)
    F, f = (normalize(np.maximum(rows @ Hs.T @ np.linalg.inv(Hs @ Hs.T + identity), 0)) for rows in (Xs, x))
    regress = np.linalg.inv(F.T @ F + 0.3 * np.trace(F.T @ F) / len(Hs) * identity) @ F.T
    P, S, audiences = regress @ Xu, normalize(Xu.T @ Xs), np.log1p((Xu > 0).sum(axis=1))
    if length:
        np.put_along_axis(S, np.argsort(-S.astype("f4"), axis=1, kind="stable")[:, length:], 0, axis=1)
    weight = np.linalg.norm(F @ P, axis=1).sum() / np.linalg.norm(Xs @ S.T, axis=1).sum()
    return np.exp(f @ regress @ (audiences - audiences.mean()))[:, None] * (f @ P + weight * x @ S.T)


def test_auto_weighting_is_a_fit_on_tfidf_rows():
    content, interactions = items()
    auto = dmvf.LCE(**SETTINGS).fit(content, interactions)
    given = dmvf.LCE(**SETTINGS, preprocess=None).fit(weigh(content, idf_of(content)), weigh(interactions))
    assert_allclose(auto.objective_history_, given.objective_history_, rtol=1e-9)
    new = items(n_items=20, part=1)[0]
    assert_allclose(auto.transform(new), given.transform(weigh(new, idf_of(content))), atol=1e-8)


def test_features_that_every_item_has_still_count():
    views, _ = dmvf.datasets.make_clusters(100, (12,), 3, noise=0.1)
    model = dmvf.LCE(3, random_state=0).fit(np.exp(views[0]))
    assert_allclose(model.embedding_ @ model.content_components_, normalize(np.exp(views[0])), atol=0.3)
    assert model.embedding_.any(axis=1).all()


@pytest.mark.parametrize("n_features", [5, 30, 400], ids=["full rows", "dense profiles", "sparse profiles"])
@pytest.mark.parametrize("form", ["sparse", "dense", "small blocks"])
def test_scores_follow_their_formula(n_features, form):
    (content, interactions), new = items(n_features), items(n_features, 30, part=1)[0]
    convert = scipy.sparse.csr_array.toarray if form == "dense" else scipy.sparse.csr_array
    with dask.config.set(SMALL_BLOCKS if form == "small blocks" else {}):
        model = dmvf.LCE(**SETTINGS).fit(convert(content), convert(interactions))
        scores = model.predict(convert(new))
    assert ("data" in model.blend_) == (n_features == 400)
    assert_allclose(scores, plain_scores(model, content, interactions, new), atol=1e-6)


def test_profiles_keep_their_largest_values_when_users_are_many(monkeypatch):
    monkeypatch.setattr(profiles, "MAX_VALUES", 40 * 9)
    monkeypatch.setattr(profiles, "_GROUP_WORK", 500)
    (content, interactions), new = items(), items(n_items=30, part=1)[0]
    content.data += np.random.default_rng(0).random(content.nnz)  # No ties.
    model = dmvf.LCE(**SETTINGS).fit(content, interactions)
    assert len(model.blend_["data"]) <= 40 * 9
    assert_allclose(model.predict(new), plain_scores(model, content, interactions, new, length=9), atol=1e-6)


def test_sampled_profiles_do_not_depend_on_the_blocks(monkeypatch):
    content, interactions = items()
    whole = dmvf.LCE(**SETTINGS).fit(content, interactions)
    monkeypatch.setattr(profiles, "_MAX_WORK", 2000)
    sampled = dmvf.LCE(**SETTINGS).fit(content, interactions)
    with dask.config.set(SMALL_BLOCKS):
        blocked = dmvf.LCE(**SETTINGS).fit(content, interactions)
    assert len(sampled.blend_["data"]) < len(whole.blend_["data"])
    assert_allclose(blocked.predict(content), sampled.predict(content), atol=1e-6)


def test_without_room_for_profiles_the_factors_score_alone(monkeypatch):
    monkeypatch.setattr(profiles, "MAX_VALUES", 40)
    content, interactions = items()
    scores = dmvf.LCE(**SETTINGS).fit(content, interactions).predict(content)
    assert np.linalg.matrix_rank(scores, tol=1e-5) == 6


def test_items_without_known_content_get_the_most_popular_users():
    content, interactions = items()
    model = dmvf.LCE(**SETTINGS).fit(content, interactions)
    new = np.zeros((2, 400))
    new[1, content.sum(axis=0) == 0] = 3
    users, scores = model.recommend_users(new, 40)
    assert_array_equal(users, [np.argsort(-(interactions > 0).sum(axis=0), kind="stable")] * 2)
    assert scores[0, 0] > 0


def test_clipped_scoring_is_the_authors_rule():
    content, interactions = items()
    model = dmvf.LCE(**SETTINGS, scoring="clipped", preprocess=None).fit(content, interactions)
    folded = np.maximum(np.linalg.lstsq(model.content_components_.T, content.toarray().T)[0].T, 0)
    assert_allclose(model.predict(content), folded @ model.user_components_, atol=1e-10)


@pytest.mark.parametrize(
    ("content_scale", "user_scale", "settings"),
    [
        (0, 1, {}),
        (1, 0, {}),
        (1, 1, {"content_weight": 0}),
        (1, 1, {"content_weight": 1, "regularization": 0}),
        (1e60, 1e60, {"preprocess": None}),
        (1e-60, 1e-60, {"preprocess": None}),
    ],
)
def test_scores_are_finite_for_degenerate_fits(content_scale, user_scale, settings):
    content, interactions = items()
    model = dmvf.LCE(**SETTINGS, **settings).fit(content * content_scale, interactions * user_scale)
    assert np.isfinite(model.predict(content * content_scale)).all()


@pytest.mark.parametrize("n_features", [30, 400])
def test_saved_and_pickled_models_score_alike(n_features, tmp_path):
    content, interactions = items(n_features)
    views = {"words": content[:, :20].toarray(), "tags": content[:, 20:]}
    model = dmvf.LCE(**SETTINGS).fit(views, interactions)
    model.save(tmp_path / "model.zarr")
    for copy in dmvf.load(tmp_path / "model.zarr"), pickle.loads(pickle.dumps(model)):
        assert_array_equal(copy.predict(views), model.predict(views))


def test_lazy_content_gives_lazy_scores(tmp_path):
    content, interactions = items()
    model = dmvf.LCE(**SETTINGS).fit(content, interactions)
    for lazy in dmvf.write_matrix(content, tmp_path / "c.zarr"), dask.array.from_array(content.toarray(), (40, -1)):
        scores = model.predict(lazy)
        assert isinstance(scores, dask.array.Array)
        assert_allclose(scores.compute(), model.predict(content), atol=1e-6)
