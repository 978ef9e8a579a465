import gc
import os
from collections import Counter

import dask
import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from threadpoolctl import threadpool_info

import dmvf
from dmvf.engine import plan
from dmvf.engine.engine import Engine
from dmvf.engine.passes import Needs, Pass, spec
from dmvf.lce.graph import Laplacian
from dmvf.storage import chunks, files
from tests.forms import in_blocks, lce_case

NEEDS = Needs(row_bytes=8, sample_bytes=8)


def planned(engine, matrix):
    matrices = engine.open({"x": matrix})
    engine.make_plan(matrices, np.dtype(float), NEEDS)
    return engine.prepare(matrices)[0]


@given(st.integers(1, 60), st.integers(1, 20), st.integers(1, 5))
def test_every_row_is_visited_once_in_order(n_rows, block_rows, n_jobs):
    with in_blocks(block_rows), Engine(None, n_jobs, None) as engine:
        planned(engine, np.ones((n_rows, 1)))
        visited = engine.run(Pass(list), [range(n_rows)])
    assert [row for block in visited for row in block] == list(range(n_rows))


@given(st.integers(1, 60), st.integers(1, 20), st.integers(1, 5), st.booleans(), st.sampled_from([0, 0.05, 0.9]))
def test_laplacian_products(n_rows, block_rows, n_jobs, in_memory, density):
    random = np.random.default_rng(n_rows)
    graph = random.random((n_rows, n_rows)) * (random.random((n_rows, n_rows)) < density)
    graph, w = graph + graph.T, random.random((n_rows, 3))
    settings = {"dmvf.block-rows": block_rows, "dmvf.in-memory": in_memory}
    with dask.config.set(settings), Engine(None, n_jobs, None) as engine:
        laplacian = Laplacian(engine, planned(engine, scipy.sparse.csr_array(graph)), spec(3))
        sums, trace = laplacian.apply(engine.copy_rows(w, w.dtype), laplacian.degrees())
    assert_allclose(sums[:], graph @ w)
    assert_allclose(trace, np.trace(w.T @ (np.diag(graph.sum(axis=1)) - graph) @ w), atol=1e-10)


def test_tasks_get_one_blas_thread_and_the_caller_gets_its_own_back():
    def threads(_=None):
        return {pool["num_threads"] for pool in threadpool_info() if "numpy" in pool["filepath"]}

    before = threads()
    with in_blocks(1), Engine(None, 2, None) as engine:
        planned(engine, np.ones((2, 1)))
        assert engine.collect(threads) == [{1} if before else set()] * 2
    assert threads() == before


@pytest.fixture
def reads(monkeypatch):
    """Count the bytes read from each file."""
    counts, read = Counter(), files.read_checked

    def counting(url, *more, **options):
        content = read(url, *more, **options)
        counts[url] += content.nbytes
        return content

    monkeypatch.setattr(files, "read_checked", counting)
    return counts


def bytes_of_an_iteration(model, inputs, reads):
    totals = []
    for max_iter in (2, 3):
        reads.clear()
        model.set_params(max_iter=max_iter, tol=0, random_state=0, n_jobs=1).fit(*inputs)
        totals.append(Counter(reads))
    return totals


@pytest.mark.parametrize("kind", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("model", [dmvf.LCE(3, graph_weight=0), dmvf.DeepMVC(3)], ids=["lce", "deepmvc"])
def test_an_iteration_reads_each_chunk_once(model, kind, reads, tmp_path, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 2000)
    dmvf.write_matrix(kind(lce_case(400)[0]), tmp_path / "x")
    with in_blocks(37):
        fewer, more = bytes_of_an_iteration(model, [tmp_path / "x"], reads)
    paths = list((tmp_path / "x").rglob("c.*"))
    assert len(paths) > 10
    assert {(more[str(path)] - fewer[str(path)]) / (path.stat().st_size - 4) for path in paths} == {1}


def test_bytes_moved_along_a_random_graph_are_linear(reads):
    moved = []
    for n_items in (400, 4000):
        graph = scipy.sparse.csr_array(
            (np.ones(n_items), (range(n_items), np.random.default_rng(0).permutation(n_items)))
        )
        with in_blocks(100):
            totals = bytes_of_an_iteration(dmvf.LCE(8), [np.ones((n_items, 2)), None, graph + graph.T], reads)
        moved.append(totals[1].total() - totals[0].total())
    assert 9 < moved[1] / moved[0] < 11


def test_scratch_holds_only_the_result_and_goes_with_it(tmp_path):
    gc.disable()  # Old generations must go at once, not when the collector runs.
    try:
        with in_blocks(20):
            content = dmvf.write_matrix(lce_case()[0], tmp_path / "x")
            model = dmvf.LCE(3, max_iter=5, work_dir=tmp_path / "work").fit(content)
        (scratch,) = (tmp_path / "work").glob("dmvf-scratch-*")
        assert len(os.listdir(scratch)) == 1
    finally:
        gc.enable()
    embedding, expected = model.embedding_, np.asarray(model.embedding_)
    del model
    gc.collect()
    assert_allclose(np.asarray(embedding), expected)
    del embedding
    gc.collect()
    assert os.listdir(tmp_path / "work") == []


def test_chunks_too_tall_for_the_budget_are_copied_once(tmp_path, monkeypatch):
    import zarr

    values = np.random.default_rng(0).random((20_000, 100))
    zarr.create_array(tmp_path / "x", data=values, chunks=(20_000, 1))
    monkeypatch.setattr("dmvf.storage.foreign._REQUEST_BYTES", 1 << 18)
    with Engine(plan.RUNTIME_BYTES + 10**7, 1, tmp_path) as engine:
        matrix = planned(engine, tmp_path / "x")
        assert engine.plan.copied == (matrix.name,)
        assert engine.plan.scratch_bytes >= values.nbytes
        assert_allclose(matrix[:], values)
