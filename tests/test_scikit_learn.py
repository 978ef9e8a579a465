import subprocess
import sys

import dask.dataframe
import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone, is_clusterer
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, StandardScaler
from sklearn.utils import estimator_checks

import dmvf
from dmvf.cli import main

RANDOM = np.random.default_rng(0)
VALUES, INTERACTIONS = RANDOM.random((60, 6)), (RANDOM.random((60, 8)) < 0.4).astype(float)
IDS = [f"sample {row}" for row in RANDOM.permutation(60)]
FRAME = pd.DataFrame(VALUES, IDS, list("abcdef"))


@pytest.fixture(params=[dmvf.LCE, dmvf.DeepMVC])
def model(request):
    return request.param(3, max_iter=5, random_state=0)


@pytest.fixture
def routing():
    with sklearn.config_context(enable_metadata_routing=True):
        yield


class LCE(dmvf.LCE):
    """The checks pass a vector y where LCE takes a matrix of interactions, so make it one user's."""

    def fit(self, content, y=None, *others, **named):
        y = None if y is None else np.abs(np.asarray(y, np.float32)).reshape(-1, 1)
        return super().fit(content, y, *others, **named)

    def predict(self, content):
        return super().predict(content)[:, 0]


def expected_failures(estimator):
    reasons = {
        "check_dtype_object": "A dict among the numbers raises InputError, a ValueError, and not TypeError.",
        "check_array_api_input": "Only NumPy, SciPy, Dask and Zarr arrays are supported.",
    }
    if isinstance(estimator, LCE):
        differs = "fit_transform returns the embedding learned with the interactions; transform has only content."
        reasons |= dict.fromkeys(["check_transformer_general", "check_transformer_data_not_an_array"], differs)
    return reasons


@pytest.mark.parametrize("estimator", [LCE(2, max_iter=20), dmvf.DeepMVC(2)], ids=["lce", "deepmvc"])
@pytest.mark.filterwarnings("ignore")
def test_estimator_checks(estimator):
    failures = expected_failures(estimator)
    results = estimator_checks.check_estimator(estimator, expected_failed_checks=failures, on_fail=None)
    assert {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"} == {}
    assert sum(r["status"] == "passed" for r in results) > 40


def test_a_search_tunes_an_estimator_in_a_pipeline():
    (view,), labels = dmvf.datasets.make_clusters(120, (8,), 3, noise=0.1)
    pipeline = make_pipeline(StandardScaler(), dmvf.DeepMVC(init="kmeans", random_state=0))
    search = GridSearchCV(pipeline, {"deepmvc__n_clusters": [2, 3]}, scoring="adjusted_rand_score", cv=2)
    assert search.fit(view, labels).best_params_ == {"deepmvc__n_clusters": 3}
    assert adjusted_rand_score(labels, search.predict(view)) == 1
    assert is_clusterer(pipeline)
    assert not is_clusterer(dmvf.LCE())
    assert "DeepMVC" in search._repr_html_()


def test_parameters_are_shown_and_set_by_name():
    model = clone(dmvf.LCE(5).set_params(solver="mu"))
    assert repr(model) == "LCE(n_components=5, solver='mu')"
    with pytest.raises(dmvf.errors.InputError, match="no parameter 'rank'"):
        model.set_params(max_iter=1, rank=3)
    assert model.max_iter == 200
    with pytest.raises(dmvf.errors.InputError, match="n_components"):
        model.set_params(n_compnents=3)


def test_a_notebook_shows_the_parameters(model):
    assert "max_iter" in model._repr_html_()
    assert "max_iter" in model.fit(FRAME)._repr_html_()


@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_get_feature_names_out_error,
        estimator_checks.check_transformer_get_feature_names_out,
        estimator_checks.check_transformer_get_feature_names_out_pandas,
        estimator_checks.check_set_output_transform,
        estimator_checks.check_set_output_transform_pandas,
        estimator_checks.check_global_output_transform_pandas,
    ],
)
def test_the_checks_of_names_and_frames(check):
    check("DeepMVC", dmvf.DeepMVC(2))
    check("LCE", LCE(2, max_iter=5))


def test_a_pipeline_gives_frames_with_named_columns(model):
    pipeline = make_pipeline(MaxAbsScaler(), model).set_output(transform="pandas")
    found = clone(pipeline).fit_transform(FRAME)
    names = [f"{type(model).__name__.lower()}{column}" for column in range(3)]
    assert list(found.columns) == list(pipeline.fit(FRAME).get_feature_names_out()) == names
    assert list(found.index) == IDS
    assert_array_equal(found, pipeline.set_output(transform="default").fit_transform(FRAME))


def test_input_names_need_one_view_with_text(model):
    assert not hasattr(model, "feature_names_in_")
    assert list(model.fit(FRAME).feature_names_in_) == list("abcdef")
    for views in [VALUES, [FRAME, FRAME], FRAME.set_axis(range(1, 7), axis=1)]:
        assert not hasattr(model.fit(views), "feature_names_in_")


@pytest.mark.parametrize(
    "views",
    [[VALUES, FRAME], {"one": FRAME, "other": VALUES}, FRAME.reset_index(names="id")],
    ids=["list", "dict", "column"],
)
def test_a_frame_is_indexed_by_the_samples(model, views):
    model.set_output(transform="pandas")
    assert list(model.fit_transform(views).index) == list(model.transform(views).index) == IDS


def test_an_index_keeps_its_type_so_that_frames_can_be_joined(model):
    frame = FRAME.set_axis(pd.date_range("2020-01-01", periods=60, name="day"))
    columns = make_column_transformer((model, list("abcd")), remainder="passthrough")
    pd.testing.assert_index_equal(columns.set_output(transform="pandas").fit_transform(frame).index, frame.index)


@pytest.mark.parametrize("ids", [None, IDS, list(range(100, 40, -1))], ids=["none", "text", "numbers"])
def test_a_store_gives_a_lazy_frame(model, ids, tmp_path):
    dmvf.write_matrix(VALUES, path := tmp_path / "view", row_ids=ids)
    expected = np.asarray(model.fit_transform(path)), np.asarray(model.transform(path))
    model.set_output(transform="pandas")
    for frame, values in zip([model.fit_transform(path), model.transform(path)], expected, strict=True):
        assert isinstance(frame, dask.dataframe.DataFrame)
        pd.testing.assert_frame_equal(
            frame.compute(), pd.DataFrame(values, ids, model.get_feature_names_out()), check_index_type=False
        )


def test_the_first_argument_can_be_passed_by_name():
    lce = dmvf.LCE(3, max_iter=2).set_output(transform="pandas")
    assert lce.fit_transform(content=VALUES, interactions=INTERACTIONS).shape == lce.transform(content=VALUES).shape
    assert dmvf.DeepMVC(3).fit_transform(views=VALUES).shape == (60, 3)


def test_asking_for_frames_everywhere_changes_no_other_result(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    dmvf.write_matrix(VALUES, "view", row_ids=IDS)

    def results():
        starts = ["auto", "spectral", "kmeans", "layerwise"]
        models = [dmvf.DeepMVC(5, hidden_layer_sizes=(6,), init=init, random_state=0).fit("view") for init in starts]
        models[0].save("model", overwrite=True)
        assert main(["transform", "model", "--view", "view", "-o", "distances.csv", "--overwrite"]) == 0
        assert main(["report", "model", "--view", "view", "-o", "report.html", "--overwrite"]) == 0
        scores = dmvf.model_selection.evaluate_lce(dmvf.LCE(3, random_state=0), VALUES, INTERACTIONS, n=5)
        return [model.objective_history_[-1] for model in models], (tmp_path / "distances.csv").read_text(), scores

    expected = results()
    with sklearn.config_context(transform_output="pandas"):
        assert results() == expected


def test_the_samples_are_not_metadata():
    def requests(estimator, method):
        return set(getattr(estimator.get_metadata_routing(), method).requests)

    assert requests(dmvf.LCE(), "fit") == {"interactions", "graph", "init"}
    assert requests(dmvf.LCE(), "transform") == requests(dmvf.LCE(), "predict") == set()
    assert all(requests(dmvf.DeepMVC(), method) == {"mask"} for method in ("fit", "transform", "predict"))


def test_a_search_routes_the_interactions_past_the_labels(routing):
    lce, labels = dmvf.LCE(max_iter=5, random_state=0), np.arange(60) % 2
    pipeline = make_pipeline(lce.set_fit_request(interactions=True), LogisticRegression())
    search = GridSearchCV(pipeline, {"lce__n_components": [3]}, cv=2, error_score="raise")
    found = search.fit(VALUES, labels, interactions=INTERACTIONS).best_estimator_[0]
    assert_array_equal(
        found.user_components_, lce.set_params(n_components=3).fit(VALUES, INTERACTIONS).user_components_
    )


def test_a_pipeline_and_a_search_route_the_mask(routing):
    mask = (np.arange(60) % 7 > 0)[:, None]
    model = dmvf.DeepMVC(3, init="kmeans", random_state=0)
    model.set_fit_request(mask=True).set_transform_request(mask=True).set_predict_request(mask=True)
    pipeline = make_pipeline(MaxAbsScaler(), model)
    scaled = MaxAbsScaler().fit_transform(VALUES)
    assert_allclose(pipeline.fit_transform(VALUES, mask=mask), clone(model).fit_transform(scaled, mask=mask))
    assert_array_equal(pipeline.predict(VALUES, mask=mask) < 0, ~mask[:, 0])

    def n_fitted(pipeline, *_):
        return pipeline[-1].cluster_sizes_.sum()

    search = GridSearchCV(pipeline, {"deepmvc__n_clusters": [2]}, scoring=n_fitted, cv=KFold(2))
    assert search.fit(VALUES, mask=mask).best_score_ == mask.sum() / 2


def test_workers_help_and_reports_do_without_scikit_learn():
    code = """
import sys, dask, dmvf.cli, dmvf.report
dmvf.cli.build_parser()
assert "sklearn" not in sys.modules
content, interactions = dmvf.datasets.make_items(200, 30, 20, 3)[:2]
with dask.config.set({"dmvf.block-rows": 50}), dmvf.connect({"kind": "local", "workers": 1}) as client:
    dmvf.LCE(3, max_iter=2).fit(content, interactions).recommend_users(content)
    dmvf.DeepMVC(3, max_iter=2).fit(content).predict(content)
    dmvf.model_selection.evaluate_lce(dmvf.LCE(3, max_iter=2), content, interactions, n=5)
    (modules,) = client.run(lambda: list(sys.modules)).values()
assert "dmvf.lce.passes" in modules and "sklearn" not in modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)
