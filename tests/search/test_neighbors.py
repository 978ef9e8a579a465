import gc

import dask
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics.pairwise import cosine_similarity

import dmvf
from dmvf.datasets import make_clusters, make_items
from dmvf.errors import InputError
from dmvf.search import approximate, exact, neighbors

SMALL_BLOCKS = {"dmvf.block-rows": 61, "dmvf.in-memory": False}


def words(n_items):
    counts = make_items(n_items, 5000, 2, 8, words_per_item=20)[0]
    counts.data += np.random.default_rng(0).random(counts.nnz)  # No ties.
    return counts


def points(n_items):
    return make_clusters(n_items, (12,), 30)[0][0]


def measurements(n_items):
    return np.exp(make_clusters(n_items, (24,), 30, noise=0.5)[0][0] / 3)


def signed_words(n_items):
    rows = words(n_items)
    rows.data[rows.indices % 2 == 0] *= -1
    return rows


def plain_graph(rows, n):
    cosines = cosine_similarity(rows)
    np.fill_diagonal(cosines, 0)
    np.put_along_axis(cosines, np.argsort(-cosines, axis=1)[:, n:], 0, axis=1)
    return np.maximum(cosines, cosines.T).clip(0)


@pytest.fixture
def small_parts(monkeypatch):
    """Make a few thousand rows take several parts, rounds and groups."""
    monkeypatch.setattr(approximate, "PART_VALUES", 40_000)
    monkeypatch.setattr(approximate, "_ROUND_BYTES", 500_000)
    monkeypatch.setattr(approximate, "_LIST_ROWS", 48)
    monkeypatch.setattr(neighbors, "_GROUP_EDGES", 3000)


@pytest.mark.parametrize("config", [{}, SMALL_BLOCKS], ids=["whole", "small blocks"])
@pytest.mark.parametrize("kind", ["sparse", "dense", "both"])
def test_exact_graph(kind, config, monkeypatch):
    monkeypatch.setattr(neighbors, "_GROUP_EDGES", 200)
    monkeypatch.setattr(exact, "_LEAST_PIECE_ROWS", 35)
    monkeypatch.setattr(exact, "_PLACES_PER_PASS", 400 if config else 4000)
    views = {"sparse": [words(150)], "dense": [points(150)], "both": [words(150), points(150)]}[kind]
    expected = plain_graph(scipy.sparse.hstack([scipy.sparse.csr_array(view) for view in views]), 3)
    with dask.config.set(config):
        assert_allclose(dmvf.neighbor_graph(views, 3, weighted=True, preprocess=None).toarray(), expected, atol=1e-12)
        assert_array_equal(dmvf.neighbor_graph(views, 3, preprocess=None).toarray(), expected > 0)


@pytest.mark.parametrize("make", [words, signed_words, points, measurements])
def test_approximate_graph_finds_most_neighbours_whatever_the_blocks(make, small_parts):
    rows, settings = make(2500), {"weighted": True, "method": "approximate", "preprocess": None}
    graph, expected = dmvf.neighbor_graph(rows, 5, **settings).toarray(), plain_graph(rows, 5)
    assert_array_equal(graph, graph.T)
    assert_allclose(graph[graph > 0], cosine_similarity(rows)[graph > 0], atol=1e-5)
    assert (graph[expected > 0] > 0).mean() > 0.9
    with dask.config.set(SMALL_BLOCKS):
        assert_allclose(dmvf.neighbor_graph(rows, 5, **settings).toarray(), graph, atol=1e-5)


def test_a_fit_compares_large_data_by_its_largest_values(monkeypatch):
    monkeypatch.setattr(neighbors, "AUTO_EXACT_ROWS", 0)
    rows, graphs, build = words(300).toarray(), [], neighbors.build_graph
    monkeypatch.setattr(neighbors, "build_graph", lambda *args: graphs.append(build(*args)) or graphs[-1])
    monkeypatch.setattr(approximate, "_ROUND_BYTES", 300 * 8 * 7)
    monkeypatch.setattr(approximate, "_SHORTEST_ROW", 2)
    dmvf.LCE(2, max_iter=1, preprocess=None).fit(rows)
    np.put_along_axis(rows, np.argsort(-rows, axis=1)[:, 5:], 0, axis=1)
    assert (graphs[0][:].toarray()[plain_graph(rows, 1) > 0] > 0).mean() > 0.99


def test_approximate_graph_is_the_same_for_dense_and_sparse_storage():
    rows = words(400)
    sparse, dense = (dmvf.neighbor_graph(x, 2, method="approximate") for x in (rows, rows.toarray()))
    assert_array_equal(sparse.toarray(), dense.toarray())


@pytest.mark.parametrize("method", ["exact", "approximate"])
@pytest.mark.parametrize("width", [2, 100])
def test_duplicates_get_no_self_loops_and_empty_rows_no_edges(method, width, small_parts):
    rows = np.zeros((3000, width))
    rows[5:, 0] = 1
    graph = dmvf.neighbor_graph(rows, 2, method=method)
    assert not graph.diagonal().any()
    assert (graph.sum(axis=1)[:5] == 0).all()
    assert (graph.sum(axis=1)[5:] >= 2).all()


@pytest.mark.parametrize("method", ["exact", "approximate"])
def test_fewer_rows_than_neighbours(method):
    assert dmvf.neighbor_graph([[1.0, 2]], 5, method=method).nnz == 0
    assert_array_equal(dmvf.neighbor_graph(np.ones((3, 2)), 5, method=method).toarray(), 1 - np.eye(3))


@pytest.mark.parametrize("n_rows", [1, 3])
def test_rows_longer_than_a_part_and_fewer_than_the_threads(n_rows, monkeypatch):
    monkeypatch.setattr(approximate, "PART_VALUES", 40)
    with dask.config.set({"dmvf.block-rows": 1}):
        graph = dmvf.neighbor_graph(np.ones((n_rows, 100)), method="approximate", n_jobs=3)
    assert not graph.diagonal().any()


def test_a_fit_builds_the_same_graph():
    content, interactions = make_items(200)
    fits = [
        dmvf.LCE(4, n_neighbors=2, max_iter=3, random_state=0).fit(content, interactions, graph)
        for graph in (None, dmvf.neighbor_graph(content, 2))
    ]
    assert_array_equal(fits[0].embedding_, fits[1].embedding_)


def test_a_stored_input_gives_a_lazy_graph_with_its_ids(tmp_path):
    content, work = dmvf.write_matrix(words(200), tmp_path / "c.zarr", row_ids=np.arange(200) + 7), tmp_path / "work"
    work.mkdir()
    with dask.config.set(SMALL_BLOCKS):
        graph = dmvf.neighbor_graph(content, work_dir=work)
    assert_array_equal(np.asarray(graph), dmvf.neighbor_graph(words(200)).toarray())
    assert graph.row_ids[:][0] == graph.column_ids[:][0] == 7
    del graph
    gc.collect()
    assert not list(work.iterdir())


def test_exact_search_of_too_many_rows_is_refused():
    with pytest.raises(InputError, match="limited to 250,000"):
        dmvf.neighbor_graph(scipy.sparse.csr_array((250_001, 3)), method="exact")
