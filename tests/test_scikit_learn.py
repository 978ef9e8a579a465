import numpy as np
import pytest
from sklearn.base import ClusterMixin, clone, is_clusterer
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import dmvf


class LCE(dmvf.LCE):
    """The checks pass a vector named y where LCE takes a matrix named interactions, so make it one user's."""

    def fit(self, content, y=None):
        return super().fit(content, None if y is None else np.abs(np.asarray(y, np.float32)).reshape(-1, 1))

    def fit_transform(self, content, y=None):
        return self.fit(content, y).embedding_

    def predict(self, content):
        return super().predict(content)[:, 0]


class DeepMVC(dmvf.DeepMVC, ClusterMixin):
    """Only classes with this mixin get the checks for clusterers."""


def expected_failures(estimator):
    reasons = {
        "check_dtype_object": "A dict among the numbers raises InputError, a ValueError, and not TypeError.",
        "check_array_api_input": "Only NumPy, SciPy, Dask and Zarr arrays are supported.",
    }
    if isinstance(estimator, LCE):
        differs = "fit_transform returns the embedding learned with the interactions; transform has only content."
        reasons |= dict.fromkeys(["check_transformer_general", "check_transformer_data_not_an_array"], differs)
    return reasons


@pytest.mark.parametrize("estimator", [LCE(2, max_iter=20), DeepMVC(2)], ids=["lce", "deepmvc"])
@pytest.mark.filterwarnings("ignore")
def test_estimator_checks(estimator):
    results = check_estimator(estimator, expected_failed_checks=expected_failures(estimator), on_fail=None)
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
