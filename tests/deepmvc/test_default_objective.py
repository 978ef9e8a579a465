"""The objective of a fit with the default settings, worked out again from the raw views."""

import numpy as np
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import dmvf
from tests import plain
from tests.forms import in_blocks

N_ROWS, N_CLUSTERS = 120, 3
GROUPS = np.arange(N_ROWS) % N_CLUSTERS
seeds, missing_shares = st.integers(0, 1000), st.sampled_from([0, 0.25])


def measurements(random, noise=1.5):
    """Overlapping groups, in columns of very different units, one of which is constant."""
    values = random.standard_normal((N_CLUSTERS, 6))[GROUPS] + noise * random.standard_normal((N_ROWS, 6))
    return values * [1e-3, 1, 0, 10, 1e4, 1] + 50


def counts(random):
    """Each group has its own common words. The first row is empty."""
    rates = np.where(np.arange(150) % N_CLUSTERS == GROUPS[:, None], 0.2, 0.02)
    values = (random.random(rates.shape) < rates) * random.integers(1, 6, rates.shape) * 1.0
    values[0] = 0
    return values


def plain_objective(model, weighted, present, trust=1):
    labels = np.asarray(model.labels_)
    assert_array_equal(labels == -1, ~present.any(axis=1))
    return plain.deepmvc_objective(weighted, present, model.cluster_centers_, labels, trust)


def assert_objective(model, weighted, present, trust=1):
    objective, view_weights = plain_objective(model, weighted, present, trust)
    assert_allclose(model.objective_history_[-1], objective, rtol=1e-9)
    assert_allclose(model.view_weights_, view_weights, rtol=1e-9)
    assert np.all(np.diff(model.objective_history_) <= 1e-12 * objective)


def weigh_counts_and_measurements(words, values, mask):
    """Return the weighted views, and which of them count for each sample."""
    weighted = [plain.deepmvc_weighted_counts(words, mask[:, 0]), plain.deepmvc_standardized(values, mask[:, 1])]
    # A row without counts is missing, unless its sample has nothing else.
    return weighted, np.column_stack([mask[:, 0] & (words.any(axis=1) | ~mask[:, 1]), mask[:, 1]])


@given(seeds, missing_shares, st.booleans(), st.sampled_from([np.array, scipy.sparse.csr_array]))
def test_default_objective_of_counts_and_measurements(seed, missing_share, as_nan, form):
    random = np.random.default_rng(seed)
    views, mask = [counts(random), measurements(random)], random.random((N_ROWS, 2)) >= missing_share
    model = dmvf.DeepMVC(N_CLUSTERS, random_state=seed)
    if as_nan:
        model.fit([np.where(has[:, None], view, np.nan) for view, has in zip(views, mask.T, strict=True)])
    else:
        model.fit([form(view) for view in views], mask=mask)
    assert_objective(model, *weigh_counts_and_measurements(*views, mask))


def test_default_objective_in_blocks():
    random = np.random.default_rng(0)
    views, mask = [counts(random), measurements(random)], random.random((N_ROWS, 2)) >= 0.25
    with in_blocks(32):
        model = dmvf.DeepMVC(N_CLUSTERS, random_state=0).fit(views, mask=mask)
    assert_objective(model, *weigh_counts_and_measurements(*views, mask))


@settings(max_examples=8)
@given(seeds, missing_shares)
def test_a_signed_sparse_view_gets_one_factor(seed, missing_share):
    random = np.random.default_rng(seed)
    view, mask = counts(random) * random.standard_normal(150), random.random((N_ROWS, 1)) >= missing_share
    model = dmvf.DeepMVC(N_CLUSTERS, random_state=seed).fit([scipy.sparse.csr_array(view)], mask=mask)
    assert_objective(model, [plain.deepmvc_in_proportion(view, mask[:, 0])], mask)


@settings(max_examples=8)
@given(seeds)
def test_clusters_that_standardising_would_hide_get_one_factor(seed):
    view, present = np.random.default_rng(seed).standard_normal((N_ROWS, 40)), np.ones((N_ROWS, 1), bool)
    view[:, 0] += 100 * GROUPS
    model = dmvf.DeepMVC(N_CLUSTERS, random_state=seed).fit([view])
    assert_objective(model, [plain.deepmvc_in_proportion(view, present[:, 0])], present)


@settings(max_examples=10)
@given(seeds, missing_shares)
def test_the_start_fixes_each_views_trust_and_a_constant_view_has_none(seed, missing_share):
    random = np.random.default_rng(seed)
    signal = 2 * np.eye(N_CLUSTERS)[GROUPS].repeat(2, axis=1)
    views = [strength * signal + random.standard_normal(signal.shape) for strength in (1, 1, 0)]
    mask = random.random((N_ROWS, 4)) >= missing_share
    mask[:, 3] &= mask[:, :3].any(axis=1)
    early, late = (
        dmvf.DeepMVC(N_CLUSTERS, max_iter=max_iter, random_state=seed).fit([*views, np.ones((N_ROWS, 2))], mask=mask)
        for max_iter in (1, 100)
    )
    weighted = [*map(plain.deepmvc_standardized, views, mask.T), np.zeros((N_ROWS, 2))]

    # No attribute holds the trust, so it is read off the first iteration, and must then explain the last.
    trust = early.view_weights_ / plain_objective(early, weighted, mask)[1]
    assert_allclose(trust[[0, 1, 3]], [1, 1, 0])
    assert 0.01 - 1e-9 <= trust[2] < 0.5
    assert late.n_iter_ > 1
    assert_objective(late, weighted, mask, trust)
