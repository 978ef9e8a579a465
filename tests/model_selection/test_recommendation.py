import dask
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import Ridge
from sklearn.metrics import average_precision_score, ndcg_score
from sklearn.preprocessing import normalize

import dmvf
from dmvf import metrics
from dmvf.errors import InputError
from dmvf.model_selection import baselines, evaluate_lce, split_items, sweep_lce
from dmvf.search import neighbors, shortlists

CONTENT, INTERACTIONS = dmvf.datasets.make_items(200, 150, 300, 4, words_per_item=20, users_per_item=4)
SPLIT = split_items(200, test_size=0.2, validation_size=0.15)
MODEL = dmvf.LCE(5, max_iter=8, random_state=0)
TRAIN, TEST = SPLIT["train"], SPLIT["test"]
KNOWN = INTERACTIONS[:, INTERACTIONS[TRAIN].sum(axis=0) > 0]


def plain_scores(scores, n=5):
    lists = np.argsort(-scores.T, axis=1, kind="stable")[:, :n]
    top = {f"{name}@{n}": value for name, value in metrics.top_n_scores(lists, KNOWN[TEST]).items()}
    return {"ndcg": metrics.ndcg(scores, KNOWN[TEST]), **top}


def test_top_n_scores_agree_with_scikit_learn(monkeypatch):
    monkeypatch.setattr(metrics, "_SLICE_VALUES", 50)
    random = np.random.default_rng(0)
    scores, relevant = random.random((12, 30)), random.random((12, 30)) < 0.1
    ranking, some = np.argsort(-scores, axis=1), relevant.any(axis=1)
    found = metrics.top_n_scores(ranking[:, :4], relevant.T)
    assert found["ndcg"] == pytest.approx(ndcg_score(relevant[some], scores[some], k=4))
    recalls = [
        len(set(ranking[u, :4]) & set(np.flatnonzero(relevant[u]))) / relevant[u].sum() for u in np.flatnonzero(some)
    ]
    assert found["recall"] == pytest.approx(np.mean(recalls))
    expected = average_precision_score(relevant[some], scores[some], average="samples")
    assert metrics.top_n_scores(ranking, relevant.T)["map"] == pytest.approx(expected)
    assert metrics.top_n_scores([[-1, -1]], [[1], [1]])["recall"] == 0


def test_splits_are_disjoint_and_keep_equal_times_together():
    assert [len(rows) for rows in SPLIT.values()] == [130, 30, 40]
    assert_array_equal(np.sort(np.concatenate(list(SPLIT.values()))), np.arange(200))
    times = np.array([5, 1, 9, 9, 2, 7, 7, 3, 9, 4], "datetime64[D]")
    assert [rows.tolist() for rows in split_items(10, times=times).values()] == [[0, 1, 4, 7, 9], [5, 6], [2, 3, 8]]


@pytest.mark.parametrize("config", [{}, {"dmvf.block-rows": 17, "dmvf.in-memory": False}], ids=["memory", "scratch"])
def test_evaluation_equals_a_fit_on_the_training_items_alone(config):
    graph = dmvf.neighbor_graph(CONTENT, 2)
    with dask.config.set(config):
        found = evaluate_lce(MODEL, CONTENT, INTERACTIONS, graph, split=SPLIT, n=5, ridge=False)
    alone = dmvf.LCE(**MODEL.get_params()).fit(CONTENT[TRAIN], KNOWN[TRAIN], graph[TRAIN][:, TRAIN])
    assert found["users"] == KNOWN.shape[1] < 300
    assert found["scores"]["lce"] == pytest.approx(plain_scores(alone.predict(CONTENT[TEST])), abs=1e-4)


def test_baselines_equal_their_plain_forms():
    content = normalize(CONTENT.toarray())
    model = dmvf.LCE(5, max_iter=2, preprocess=None)
    found = evaluate_lce(model, content, INTERACTIONS, split={"train": TRAIN, "test": TEST}, n=5)["scores"]
    targets = KNOWN[TRAIN].toarray()
    assert found["popularity"] == pytest.approx(plain_scores(np.tile((targets > 0).sum(axis=0), (40, 1))))
    assert found["profile"] == pytest.approx(
        plain_scores(content[TEST] @ normalize(targets.T @ content[TRAIN]).T), abs=2e-3
    )
    regression = Ridge(1, fit_intercept=False).fit(content[TRAIN], targets)
    assert found["ridge"] == pytest.approx(plain_scores(regression.predict(content[TEST])), abs=5e-3)


def test_ridge_is_left_out_when_it_costs_too_much(monkeypatch):
    monkeypatch.setattr(baselines, "MAX_RIDGE_WORK", 1000)
    found = evaluate_lce(MODEL, CONTENT, INTERACTIONS)
    assert (list(found["scores"]), found["ridge"]) == (["lce", "profile", "popularity"], None)


def test_a_sweep_scores_validation_items_shares_its_graph_and_resumes(tmp_path, monkeypatch):
    calls = []
    for owner, name in (dmvf.LCE, "fit"), (neighbors, "build_graph"):
        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *args, real=real, name=name: calls.append(name) or real(*args))
    settings = {"split": SPLIT, "checkpoint": tmp_path / "sweep", "metric": "recall@n", "n": 5}
    first = sweep_lce(MODEL, CONTENT, INTERACTIONS, grid={"n_components": [1, 5]}, **settings)
    assert calls == ["build_graph", "fit", "fit"]
    second = sweep_lce(MODEL, CONTENT, INTERACTIONS, grid={"n_components": np.array([1, 3, 5])}, **settings)
    assert calls.count("fit") == 3
    assert all(result in second["results"] for result in first["results"])
    assert first["best"] == {"n_components": 5}
    as_test = {"train": TRAIN, "test": SPLIT["validation"]}
    expected = evaluate_lce(MODEL, CONTENT, INTERACTIONS, split=as_test, n=5, ridge=False)["scores"]
    assert first["results"][0]["scores"] == expected["lce"]
    with pytest.raises(InputError, match="belongs to another fit: split"):
        sweep_lce(MODEL, CONTENT, INTERACTIONS, **settings | {"split": split_items(200)})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: split_items(5, times=[1] * 5), "same time"),
        (lambda: split_items(3, times=[1, np.nan, 2]), "row 1 is missing"),
        (lambda: split_items(3, times=[1, 2]), "each of the 3 items"),
        (lambda: evaluate_lce(MODEL, CONTENT, INTERACTIONS, split={"train": [0, 1], "test": [1]}), "Row 1 is in both"),
        (lambda: evaluate_lce(MODEL, CONTENT, INTERACTIONS, split={"train": [0], "test": [200]}), "0 to 199"),
        (lambda: evaluate_lce(MODEL, CONTENT, 0 * INTERACTIONS), "no user"),
        (lambda: evaluate_lce(MODEL, CONTENT, None), "Pass them"),
        (lambda: sweep_lce(MODEL, CONTENT, INTERACTIONS, split={"train": [0], "test": [1]}), "no validation items"),
        (lambda: sweep_lce(MODEL, CONTENT, INTERACTIONS, grid={"rank": [1]}), "'rank'"),
        (lambda: sweep_lce(MODEL, CONTENT, INTERACTIONS, grid={"content_weight": [0.5, 2]}), "content_weight is 2"),
    ],
)
def test_bad_requests_name_the_cause(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_defaults_beat_the_baselines_on_movielens(real_data):
    folder = real_data / "coldstart" / "movielens-small"
    matrices = (scipy.sparse.load_npz(folder / f"{name}.npz") for name in ("content", "interactions"))
    found = evaluate_lce(dmvf.LCE(random_state=0), *matrices, split=dict(np.load(folder / "split.npz")), ridge=False)
    lce, *others = found["scores"].values()
    assert lce["ndcg"] >= 0.495
    assert lce["recall@50"] >= 0.40
    assert all(lce[name] > other[name] for other in others for name in lce)


def test_a_cluster_recommends_evaluates_and_sweeps_alike(request, monkeypatch):
    monkeypatch.setattr(shortlists, "_FEWEST", 16)
    monkeypatch.setattr(neighbors, "AUTO_EXACT_ROWS", 0)
    model = dmvf.LCE(5, max_iter=2, random_state=0)
    fitted = dmvf.LCE(**model.get_params()).fit(CONTENT, INTERACTIONS)

    def results():
        return [
            fitted.recommend_users(CONTENT, 3)[1],
            fitted.recommend_items(n=3, exclude=INTERACTIONS)[1],
            fitted.similar_items([4, 150], n=3)[1],
            evaluate_lce(model, CONTENT, INTERACTIONS, split={"train": TRAIN, "test": TEST})["scores"],
            sweep_lce(model, CONTENT, INTERACTIONS, grid={"graph_weight": [0]})["results"][0]["scores"],
        ]

    *lists, evaluated, swept = results()
    request.getfixturevalue("client")
    with dask.config.set({"dmvf.block-rows": 100}):
        *their_lists, their_evaluated, their_swept = results()
    for found, expected in zip(their_lists, lists, strict=True):
        assert_allclose(found, expected, atol=1e-6)
    assert their_evaluated == {name: pytest.approx(scores, abs=1e-3) for name, scores in evaluated.items()}
    assert their_swept == pytest.approx(swept, abs=1e-3)
