import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist, pdist
from sklearn.decomposition import PCA

from dmvf.deepmvc.init import pca
from dmvf.deepmvc.init.spectral import spectral_embedding
from dmvf.search.points import nearest_points
from dmvf.storage.matrices import from_scipy


@pytest.mark.parametrize("width", [20, 400])
@pytest.mark.parametrize("form", [np.array, lambda x: from_scipy(scipy.sparse.csr_array(x))], ids=["dense", "sparse"])
def test_components_are_scikit_learns(form, width, monkeypatch):
    monkeypatch.setattr(pca, "_INNER_SHARE", 1)
    random = np.random.default_rng(0)
    rows = random.standard_normal((200, 4)) @ random.standard_normal((4, width)) + random.random((200, width))
    found, expected = pca.principal_components(form(rows), 4, random), PCA(4, svd_solver="full").fit_transform(rows)
    assert_allclose(pdist(found.scores) * found.unit, pdist(expected), rtol=1e-3)
    leftovers = ((rows - rows.mean(axis=0)) ** 2).sum(axis=1) - (expected**2).sum(axis=1)
    assert_allclose(found.leftovers * found.unit**2, leftovers, 1e-2)


def test_outliers_do_not_claim_the_first_component():
    random = np.random.default_rng(0)
    rows = random.standard_normal((500, 10)) * [5, *[1] * 9]
    rows[:10, 1] = 1e6
    scores = pca.principal_components(rows, 1, random).scores
    assert abs(np.corrcoef(scores[10:, 0], rows[10:, 0])[0, 1]) > 0.99


def test_neighbours_are_exact():
    points = np.random.default_rng(0).standard_normal((700, 5))
    neighbors, distances = nearest_points(points, 6)
    exact = cdist(points, points, "sqeuclidean")
    assert (neighbors == np.sort(np.argsort(exact)[:, 1:7])).all()
    assert_allclose(distances, np.take_along_axis(exact, neighbors, 1), atol=1e-5)


def test_each_piece_of_a_graph_gets_a_direction_of_its_own():
    random, pieces = np.random.default_rng(0), np.arange(600) % 20
    points = 100 * random.standard_normal((20, 6))[pieces] + random.standard_normal((600, 6))
    embedding = spectral_embedding(points, 10, 20, random)
    assert_allclose(embedding @ embedding.T, pieces[:, None] == pieces, atol=1e-3)
