"""Results of the authors' own code, in every form and every way of running."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dmvf
from tests.forms import REFERENCE


@pytest.mark.parametrize("name", ["flat", "deep"])
def test_reference(name, form, way):
    case = np.load(REFERENCE / f"deepmvc_{name}.npz")
    model = dmvf.DeepMVC(
        4,
        hidden_layer_sizes=tuple(case["hidden_layer_sizes"]),
        init=case["start_labels"],
        residuals="previous",
        preprocess=None,
        tol=case["tol"].item(),
        max_iter=case["max_iter"].item(),
        **way,
    )
    labels = model.fit_predict([form(case[f"view_{view}"]) for view in range(3)])
    assert_array_equal(np.asarray(labels), case["labels"])
    assert_allclose(model.objective_history_, case["objective"], rtol=1e-9)
