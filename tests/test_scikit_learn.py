import numpy as np
import pytest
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
    results = check_estimator(estimator, expected_failed_checks=expected_failures(estimator), on_fail=None)
    assert {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"} == {}
    assert sum(r["status"] == "passed" for r in results) > 40
