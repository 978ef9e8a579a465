import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal
from sklearn.cluster import KMeans

from dmvf.base.lloyd import lloyd
from dmvf.deepmvc.init.kmeans import kmeans, settle
from dmvf.kernels.clustering.seeds import spread_seeds, to_columns
from dmvf.storage.matrices import from_scipy


@pytest.mark.parametrize(("inertia", "n_steps"), [(None, 6), (float, 4)])
def test_the_loop_ends_when_the_inertia_stops_falling(inertia, n_steps):
    inertias = [100, 50, 40, 39, 20, 10]
    found = lloyd(0, inertias.__getitem__, lambda step, _: step + 1, 6, inertia, tolerance=0.1)
    assert found == (n_steps, inertias[n_steps - 1])


@pytest.mark.parametrize("is_sparse", [False, True])
def test_steps_are_scikit_learns(is_sparse):
    random = np.random.default_rng(0)
    points, weights = random.random((300, 7)), random.random(300)
    left, right = points[:, :3].copy(), points[:, 3:].copy()
    blocks = [left, from_scipy(scipy.sparse.csr_array(right)) if is_sparse else right]
    # Its labels come from one more assignment, after the last move.
    expected = KMeans(5, init=points[:5], max_iter=3, tol=0).fit(points, sample_weight=weights)
    found = settle(blocks, [left[:5], right[:5]], weights, max_steps=4)
    assert_array_equal(found.labels, expected.labels_)
    assert found.inertia == pytest.approx(expected.inertia_)


@pytest.mark.parametrize("n_rows", [20, 64, 150])
def test_each_tight_group_gets_a_seed_however_far_out_it_lies(n_rows):
    random, groups = np.random.default_rng(0), np.arange(n_rows) % 10
    points = 1e4 + np.eye(10)[groups]
    seeds = spread_seeds(to_columns(points), np.ones(n_rows), random.random((10, 3)), 0.0)
    assert sorted(groups[seeds]) == list(range(10))


def test_threads_do_not_change_the_result():
    points = np.random.default_rng(0).random((1000, 80), np.float32)
    one, three = (kmeans([points], 8, 5, np.random.default_rng(1), n_threads) for n_threads in (1, 3))
    assert_array_equal(one.labels, three.labels)
    assert one.inertia == three.inertia
