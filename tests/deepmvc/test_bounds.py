"""Bounds spare samples the search, and change no result."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import dmvf
from dmvf.deepmvc import passes as blocks


@pytest.mark.parametrize("form", [np.array, scipy.sparse.csr_array])
@pytest.mark.parametrize(
    "settings",
    [
        {"preprocess": None, "init": np.arange(3000) % 12},
        {"init": np.arange(3000) % 9, "dtype": "float32"},
        {"init": "layerwise", "hidden_layer_sizes": (), "residuals": "previous"},
    ],
)
def test_a_fit_equals_one_that_searches_every_sample(settings, form, monkeypatch):
    views = dmvf.datasets.make_clusters(3000, (2, 3, 6), 8, noise=1)[0]
    views = [form(view * scale) for view, scale in zip(views, (1, 10, 3), strict=True)]
    mask = np.random.default_rng(0).random((3000, 3)) > 0.2
    find_unsure, shares = blocks.find_unsure, []

    def fit(replacement):
        monkeypatch.setattr(blocks, "find_unsure", replacement)
        return dmvf.DeepMVC(12, max_iter=30, tol=0, random_state=0, **settings).fit(views, mask=mask)

    def counted(*arguments):
        shares.append(len(unsure := find_unsure(*arguments)) / len(arguments[-1]))
        return unsure

    pruned, full = fit(counted), fit(lambda *arguments: np.arange(len(arguments[-1])))
    assert np.mean(shares) < 0.7
    assert_array_equal(pruned.labels_, full.labels_)
    assert_allclose(pruned.objective_history_, full.objective_history_, rtol=1e-12)
