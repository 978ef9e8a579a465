"""Top-n lists against sorting the full matrix of scores."""

from functools import partial

import dask
import numpy as np
import pandas as pd
import pyarrow
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics.pairwise import cosine_similarity

import dmvf
from dmvf.datasets import make_items
from dmvf.errors import InputError
from dmvf.lce.serving import service as serving
from dmvf.search import shortlists
from dmvf.search.scores import Candidates, Queries, score_tiles
from dmvf.search.top_k import TopK
from dmvf.storage.matrices import from_scipy

CONTENT, INTERACTIONS = make_items(120, 400, 50, 4, words_per_item=10, users_per_item=4)
NEW = make_items(45, 400, 50, 4, words_per_item=10, part=1)[0]
ITEMS, USERS, WORDS = ([f"{kind}{i}" for i in range(n)] for kind, n in [("item", 120), ("user", 50), ("word", 400)])


@pytest.fixture(scope="module", params=["auto", "clipped"])
def model(request):
    return dmvf.LCE(6, scoring=request.param, random_state=0).fit(CONTENT, INTERACTIONS)


@pytest.fixture(scope="module")
def named(tmp_path_factory):
    """A lazy model with IDs, as it is loaded from storage."""
    folder = tmp_path_factory.mktemp("named")
    content = dmvf.write_matrix(CONTENT, folder / "c.zarr", row_ids=ITEMS, column_ids=WORDS)
    interactions = dmvf.write_matrix(INTERACTIONS, folder / "u.zarr", row_ids=ITEMS, column_ids=USERS)
    dmvf.LCE(6, random_state=0).fit(content, interactions).save(folder / "model.zarr")
    return dmvf.load(folder / "model.zarr")


@pytest.fixture(params=["whole", "in pieces"])
def any_pieces(request, monkeypatch):
    if request.param == "in pieces":
        monkeypatch.setattr("dmvf.search.scores._TILE_ROWS", 5)
        monkeypatch.setattr("dmvf.search.scores._TILE_VALUES", 35)
        monkeypatch.setattr(serving, "_VALUES_PER_PASS", 600)
    with dask.config.set({"dmvf.block-rows": 13, "dmvf.in-memory": False} if request.param == "in pieces" else {}):
        yield


def assert_best(found, scores, n):
    numbers, values = map(np.asarray, found)
    assert_allclose(values, -np.sort(-scores, axis=1)[:, :n], atol=1e-6)
    assert_allclose(np.take_along_axis(scores, numbers, axis=1), values, atol=1e-6)
    assert all(len(set(row)) == n for row in numbers)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_tiles_of_vectors_that_are_mostly_zeros(dtype):
    random = np.random.default_rng(0)
    queries, candidates = (random.normal(-1, 1, (n_rows, 30)).clip(0).astype(dtype) for n_rows in (1100, 300))
    found = np.full((1100, 300), np.nan)
    for rows, columns, scores in score_tiles(Queries(queries), Candidates(candidates)):
        found[rows, columns] = scores
    assert_allclose(found, queries @ candidates.T, atol=1e-5)


@pytest.mark.parametrize("with_sparse", [False, True])
def test_shortlists_change_no_list(with_sparse, monkeypatch):
    monkeypatch.setattr(shortlists, "_FEWEST", 4)
    random = np.random.default_rng(0)
    users, items = random.normal(size=(3000, 5)) * random.pareto(2, (3000, 1)), random.normal(size=(200, 5))
    items[0] = 0
    words, profiles = (
        scipy.sparse.random_array(shape, density=0.1, rng=random).tocsr() for shape in [(200, 9), (9, 3000)]
    )
    words, profiles = 30 * with_sparse * words, profiles
    queries, candidates = Queries(items, from_scipy(words)), Candidates(users, from_scipy(profiles))
    searched, search = [], TopK.search
    monkeypatch.setattr(TopK, "search", lambda s, q, *a, **k: searched.append(len(q.dense)) or search(s, q, *a, **k))
    best = shortlists.find_best(queries, candidates, shortlists.make_shortlists(candidates), 2)
    assert_array_equal(best.indices, np.argsort(-(items @ users.T + words @ profiles), axis=1, kind="stable")[:, :2])
    assert searched[0] > searched[1] > searched[2]


def test_shortlists_are_made_again_after_another_fit(monkeypatch):
    monkeypatch.setattr(shortlists, "_FEWEST", 4)
    model = dmvf.LCE(6, max_iter=3, random_state=0)
    for interactions in INTERACTIONS, INTERACTIONS[:, ::-1]:
        assert_best(model.fit(CONTENT, interactions).recommend_users(NEW, 1), model.predict(NEW), 1)


def test_best_users(model, any_pieces):
    assert_best(model.recommend_users(NEW, 7), model.predict(NEW), 7)
    assert model.recommend_users(NEW[:1], 500)[0].shape == (1, 50)


def test_best_new_items(model, any_pieces):
    scores = model.predict(NEW).T
    assert_best(model.recommend_items(content=NEW, n=7), scores, 7)
    assert_best(model.recommend_items([9, 2, 9], NEW, 7), scores[[9, 2, 9]], 7)


def test_best_known_items_with_and_without_those_seen(model, any_pieces):
    scores = (model.embedding_ @ model.user_components_).T
    assert_best(model.recommend_items(n=7), scores, 7)
    scores[INTERACTIONS.toarray().T > 0] = -np.inf
    assert_best(model.recommend_items(n=7, exclude=INTERACTIONS), scores, 7)
    assert_best(model.recommend_items(3, n=7, exclude=INTERACTIONS.toarray()), scores[[3]], 7)


def test_similar_items(model, any_pieces):
    cosines = cosine_similarity(model.embedding_)
    np.fill_diagonal(cosines, -np.inf)
    assert_best(model.similar_items([77, 3, 100], n=5), cosines[[77, 3, 100]], 5)
    assert_best(model.similar_items(content=NEW, n=5), cosine_similarity(model.transform(NEW), model.embedding_), 5)
    assert model.similar_items(0, n=500)[0].shape == (1, 119)


def test_results_use_the_stores_ids(named, tmp_path):
    plain = dmvf.LCE(6, random_state=0).fit(CONTENT, INTERACTIONS)
    stored = dmvf.write_matrix(NEW, tmp_path / "new.zarr", row_ids=np.arange(45) + 1000)
    for new in NEW, stored:
        assert_array_equal(np.asarray(named.recommend_users(new)[0]), np.take(USERS, plain.recommend_users(NEW)[0]))
    assert_array_equal(named.recommend_items("user7")[0], np.take(ITEMS, plain.recommend_items(7)[0]))
    assert_array_equal(named.recommend_items(["user7"], stored)[0], plain.recommend_items(7, NEW)[0] + 1000)
    assert_array_equal(named.similar_items("item9")[0], np.take(ITEMS, plain.similar_items(9)[0]))


def test_excluded_users_are_matched_by_id(named):
    items, _ = named.recommend_items(["user3", "user4"], n=2)
    seen = pd.DataFrame(0, ITEMS, ["stranger", "user4"])
    seen.loc[items[1, 0], "user4"] = seen.loc[items[0, 0], "stranger"] = 1
    assert named.recommend_items(["user3", "user4"], n=1, exclude=seen)[0].tolist() == [[items[0, 0]], [items[1, 1]]]


def test_places_that_no_item_fills_are_marked(named):
    seen = np.ones((120, 50))
    seen[5] = 0
    items, scores = named.recommend_items("user0", n=3, exclude=seen)
    assert items.tolist() == [["item5", None, None]]
    assert np.isneginf(scores[0, 1:]).all()


def test_top_features_are_named(named):
    for found, weights in zip(named.top_features(4), named.content_components_, strict=True):
        assert found == [{"view": 0, "feature": WORDS[j], "weight": weights[j]} for j in np.argsort(-weights)[:4]]
    views = {"a": pd.DataFrame({"x": [9.0, 0] * 9}), "b": np.array([[0, 0], [0, 9.0]] * 9)}
    tops = dmvf.LCE(2, random_state=0).fit(views).top_features(1)
    assert {(top["view"], top["feature"]) for (top,) in tops} == {("a", "x"), ("b", 1)}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.recommend_items(["user1", "nobody"]), "no user 'nobody'"),
        (lambda m: m.similar_items(3), "no item '3'.*'item0'"),
        (lambda m: m.similar_items(), "either items"),
        (lambda m: m.recommend_users(NEW[:, 1:]), "399.*400"),
        (lambda m: m.recommend_users(pd.DataFrame(NEW.toarray(), columns=WORDS[::-1])), "'word399', but was 'word0'"),
        (lambda m: m.recommend_users(NEW * np.nan), "NaN at row 0"),
        (lambda m: m.recommend_users(NEW, 0), "n is 0"),
        (lambda m: m.recommend_items(exclude=INTERACTIONS.T), r"\(120, 50\)"),
        (lambda m: m.recommend_items(exclude=pd.DataFrame(np.eye(120, 50), ITEMS, WORDS[:50])), "none of the model's"),
        (lambda m: m.recommend_items(exclude=pd.DataFrame(np.eye(120, 50), ITEMS[::-1], USERS)), "'item119'"),
        (lambda m: dmvf.LCE(2).fit(CONTENT).recommend_users(NEW), "no users"),
        (lambda m: dmvf.LCE(2).fit(CONTENT, INTERACTIONS).recommend_items(-1), "no user '-1'.*0 to 49"),
    ],
)
def test_bad_requests_name_the_cause(named, call, message):
    with pytest.raises(InputError, match=message):
        call(named)


@pytest.mark.usefixtures("any_pieces")
def test_tables_hold_the_same_lists(named):
    calls = [
        (partial(named.recommend_users, CONTENT), np.arange(len(ITEMS))),
        (partial(named.recommend_items, exclude=INTERACTIONS), USERS),
        (partial(named.similar_items, ITEMS[::-1]), ITEMS[::-1]),
        (partial(named.similar_items, content=CONTENT), np.arange(len(ITEMS))),
    ]
    for call, owners in calls:
        ids, scores = call(n=7)
        table = pyarrow.concat_tables(map(pyarrow.table, call(n=7, as_table=True)))
        expected = np.repeat(owners, 7), np.tile(np.arange(1, 8), len(owners)), ids.ravel(), scores.ravel()
        assert [column.to_pylist() for column in table.columns] == [column.tolist() for column in expected]


def test_named_users_are_not_paired_by_position_with_a_model_without_ids(model):
    seen = INTERACTIONS.toarray()
    with pytest.raises(InputError, match="no IDs to match"):
        model.recommend_items(exclude=pd.DataFrame(seen, columns=USERS))
    numbered = pd.DataFrame(seen, columns=np.arange(1, len(USERS) + 1))
    assert_array_equal(model.recommend_items(exclude=numbered)[0], model.recommend_items(exclude=seen)[0])
