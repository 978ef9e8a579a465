"""The objective of a fit with the default settings, worked out again from the raw counts."""

import numpy as np
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import dmvf
from tests import plain
from tests.forms import in_blocks

seeds, n_items = st.integers(0, 1000), st.integers(20, 70)
forms = st.sampled_from([np.array, scipy.sparse.csr_array])


def raw_counts(seed, n_rows, n_columns):
    """With values below 1, an empty item, a feature that no item has, and one that all other items have."""
    random = np.random.default_rng([seed, n_columns])
    counts = random.poisson(3, (n_rows, n_columns)) * (random.random((n_rows, n_columns)) < 0.4) * 1.0
    counts[:, 0], counts[:, 1], counts[:, 2] = 0, 1 + random.poisson(2, n_rows), random.random(n_rows) / 2
    counts[seed % n_rows] = 0
    return counts


def plain_objective(model, content, interactions, n_neighbors=1):
    xs = np.hstack([plain.lce_weighted(view, with_idf=True) for view in content])
    graph = 1.0 * (plain.cosine_graph(xs, n_neighbors) > 0)
    w, hs = np.asarray(model.embedding_), model.content_components_
    hs = np.hstack(hs) if isinstance(hs, list) else hs
    # Factors that had all died would leave most terms untested.
    assert w.any()
    if interactions is None:
        xu, hu, alpha = np.zeros((len(w), 0)), np.zeros((len(hs), 0)), 1
    else:
        xu, hu, alpha = plain.lce_weighted(interactions, with_idf=False), model.user_components_, 0.5
    return plain.lce_objective(xs, xu, graph, w, hs, hu, alpha, beta=0.05, ridge=0.5)


@given(seeds, n_items, st.integers(1, 12), forms)
def test_default_objective(seed, n_rows, rank, form):
    content, interactions = raw_counts(seed, n_rows, 40), raw_counts(seed, n_rows, 15)
    model = dmvf.LCE(rank, random_state=seed).fit(form(content), form(interactions))
    history = model.objective_history_
    assert_allclose(history[-1], plain_objective(model, [content], interactions), rtol=1e-10)
    assert np.all(np.diff(history) <= 1e-12 * history[0])


@given(seeds, n_items, st.integers(1, 4), st.booleans())
def test_several_views_and_neighbours_with_interactions_or_without(seed, n_rows, n_neighbors, has_users):
    content = [raw_counts(seed, n_rows, 40), raw_counts(seed, n_rows, 25)]
    interactions = raw_counts(seed, n_rows, 15) if has_users else None
    model = dmvf.LCE(4, n_neighbors=n_neighbors, random_state=seed)
    model.fit([scipy.sparse.csr_array(content[0]), content[1]], interactions)
    expected = plain_objective(model, content, interactions, n_neighbors)
    assert_allclose(model.objective_history_[-1], expected, rtol=1e-10)


def test_default_objective_in_blocks():
    content, interactions = raw_counts(0, 60, 40), raw_counts(0, 60, 15)
    with in_blocks(16):
        model = dmvf.LCE(5, random_state=0).fit(scipy.sparse.csr_array(content), interactions)
    assert_allclose(model.objective_history_[-1], plain_objective(model, [content], interactions), rtol=1e-10)
