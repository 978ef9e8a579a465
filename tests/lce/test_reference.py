"""Results of the authors' own code, in every form and every way of running."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import dmvf
from tests.forms import REFERENCE

PARAMETERS = ("content_weight", "graph_weight", "regularization", "atol", "max_iter")
FACTORS = ("embedding", "content_components", "user_components")


def check(name, convert, settings, rtol=1e-9, atol=0.0):
    case = np.load(REFERENCE / f"lce_{name}.npz")
    parameters = {key: case[key].item() for key in PARAMETERS} | settings
    model = dmvf.LCE(case["embedding"].shape[1], solver="mu", preprocess=None, tol=0, **parameters)
    inputs = [convert(case[key]) for key in ("content", "interactions", "graph")]
    model.fit(*inputs, init=[case[f"start_{factor}"] for factor in FACTORS])
    assert model.n_iter_ == len(case["objective"])
    assert model.converged_ == (name == "stops_early")
    assert_allclose(model.objective_history_, case["objective"], rtol=rtol)
    for factor in FACTORS:
        assert_allclose(np.asarray(getattr(model, f"{factor}_")), case[factor], rtol=rtol, atol=atol)


each_case = pytest.mark.parametrize("name", ["fixed_iterations", "no_graph", "stops_early"])


@each_case
@pytest.mark.parametrize("form", ["dense", "sparse", "dense store", "sparse store"], indirect=True)
def test_every_way(name, form, way):
    check(name, form, way)


@each_case
@pytest.mark.parametrize("form", ["zarr 2", "zarr 3 shards", "dask"], indirect=True)
@pytest.mark.parametrize("way", ["blocks in memory"], indirect=True)
def test_other_programs_arrays(name, form, way):
    check(name, form, way)


def test_float32_stays_close():
    check("fixed_iterations", np.asarray, {"dtype": "float32"}, rtol=1e-3, atol=1e-5)
