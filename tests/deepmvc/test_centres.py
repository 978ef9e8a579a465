import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from dmvf.deepmvc.centres import Centres
from dmvf.storage.matrices import from_scipy


def search(centres, views, weights, rows, sparse):
    blocks = [from_scipy(scipy.sparse.csr_array(v)) if index in sparse else v for index, v in enumerate(views)]
    labels, gaps = np.full(len(views[0]), -1, np.int32), np.zeros(len(views[0]), weights.dtype)
    centres.search(blocks, weights, rows, labels, gaps)
    return labels, gaps


@given(
    n_rows=st.integers(1, 70),
    widths=st.lists(st.integers(1, 40), min_size=1, max_size=4),
    n_clusters=st.integers(2, 40),
    dtype=st.sampled_from([np.float32, np.float64]),
    sparse=st.sampled_from([(), (), (0,), (1, 2)]),
)
def test_the_search_finds_the_nearest_centre_and_its_lead(n_rows, widths, n_clusters, dtype, sparse):
    random = np.random.default_rng([n_rows, n_clusters, *widths])
    views, centres = ([random.random((n, width), dtype) for width in widths] for n in (n_rows, n_clusters))
    scales, weights = [random.random(width) + 0.5 for width in widths], random.random((len(widths), n_rows), dtype)
    chosen = random.random(n_rows) < 0.7
    labels, gaps = search(Centres(centres, dtype, scales=scales), views, weights, np.flatnonzero(chosen), sparse)
    parts = zip(weights, views, centres, scales, strict=True)
    costs = sum(w[:, None] * cdist(x * s, mu * s, "sqeuclidean") for w, x, mu, s in parts)[chosen]
    least, second = np.sort(costs)[:, :2].T
    assert_allclose(costs[np.arange(len(costs)), labels[chosen]], least, atol=1e-5)
    assert_allclose(gaps[chosen], second - least, atol=1e-4)
    assert (labels[~chosen] == -1).all()


@pytest.mark.parametrize("sparse", [(), (0,)])
def test_a_view_that_fits_exactly_does_not_drown_the_others(sparse):
    random, truth = np.random.default_rng(0), np.arange(60) % 6
    centres = [np.eye(2, dtype=np.float32)[np.arange(6) % 2], random.random((6, 5), np.float32)]
    weights = np.repeat(np.float32([[1e11], [1]]), 60, axis=1)
    labels, _ = search(Centres(centres, np.float32), [view[truth] for view in centres], weights, np.arange(60), sparse)
    assert_array_equal(labels, truth)


@pytest.mark.parametrize("sparse", [(), (0,)])
def test_ties_go_to_the_lowest_cluster(sparse):
    points = np.random.default_rng(0).random((20, 3))
    labels, _ = search(Centres([np.tile(points, (2, 1))], float), [points], np.ones((1, 20)), np.arange(20), sparse)
    assert_array_equal(labels, np.arange(20))
