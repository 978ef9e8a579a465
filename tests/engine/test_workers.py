"""What a cluster's workers keep, are sent and lose. `tests/hosts` has workers that share no disk."""

import os
import shutil
import time
from pathlib import Path

import dask
import dask.array
import dask.dataframe
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import zarr
from distributed import Client
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import dmvf
from dmvf import errors
from dmvf.engine import lending
from dmvf.engine.collections import DaskMatrix
from dmvf.engine.engine import Engine
from dmvf.engine.packing import pack
from dmvf.engine.passes import Needs, spec
from dmvf.lce.graph import Laplacian
from tests.forms import lce_case
from tests.servers import wait_until

each_method = pytest.mark.parametrize("kind", [dmvf.LCE, dmvf.DeepMVC])
with_one_client = settings(max_examples=10, suppress_health_check=[HealthCheck.function_scoped_fixture])
CONTENT = lce_case(120)[0]


@pytest.fixture(autouse=True)
def small_blocks():
    """Without this, such small jobs would run on the driver."""
    with dask.config.set({"dmvf.block-rows": 20}):
        yield


@pytest.fixture
def after_iteration(monkeypatch):
    """Call a function with the number of each finished iteration."""
    return lambda hook: monkeypatch.setattr("dmvf.base.progress.Progress.advance", lambda _, done, __: hook(done))


@pytest.fixture
def two_workers(dask_processes):
    with Client(dask_processes.address) as client:
        client.wait_for_workers(2)
        yield client


def fit(kind, data=CONTENT, **more):
    model = kind(3, **{"max_iter": 6, "tol": 0, "random_state": 0, **more}).fit(data)
    return np.append(model.objective_history_, np.asarray(model.embedding_ if kind is dmvf.LCE else model.labels_))


def on_threads(*arguments, **more):
    with dask.config.set(scheduler="threads"):
        return fit(*arguments, **more)


def leftovers(dask_worker):
    from dmvf.engine import worker

    files = list(Path(dask_worker.local_directory).rglob("dmvf-*"))
    return [
        *worker._open,
        *files,
        *(name for name in dask_worker.handlers if "dmvf" in name),
        *dask_worker.state.actors,
    ]


@each_method
@pytest.mark.parametrize("in_memory", [True, False])
def test_after_the_first_pass_the_store_is_not_needed(kind, in_memory, client, tmp_path, after_iteration):
    expected, store = on_threads(kind), dmvf.write_matrix(CONTENT, tmp_path / "x")
    scratch = []

    def remove_store(done):
        shutil.rmtree(tmp_path / "x", ignore_errors=True)
        scratch.append(sorted((tmp_path / "work").rglob("*")))

    after_iteration(remove_store)
    with dask.config.set({"dmvf.in-memory": in_memory}):
        assert_allclose(fit(kind, store, work_dir=tmp_path / "work"), expected, atol=1e-10)
    assert scratch == scratch[:1] * 6


@each_method
def test_nothing_piles_up_and_nothing_is_left(kind, client, after_iteration):
    def held(dask_worker):
        from dmvf.engine import worker

        return sum(store.memory_bytes for store, _ in worker._open.values())

    seen = []
    after_iteration(lambda _: seen.append((len(client.cluster.scheduler.tasks), sum(client.run(held).values()))))
    fit(kind, max_iter=20)
    assert max(tasks for tasks, _ in seen) <= 10
    assert 0 < max(n_bytes for _, n_bytes in seen[3:]) <= 1.02 * min(n_bytes for _, n_bytes in seen[3:])
    wait_until(lambda: not any(client.run(leftovers).values()) and not client.cluster.scheduler.tasks, timeout=10)


def test_a_driver_that_goes_away_leaves_nothing(client, local_cluster):
    with Client(local_cluster):
        engine = Engine(None, None, None)
        (matrix,) = engine.open({"x": dask.array.from_array(CONTENT)})
        assert any(client.run(leftovers).values())
    wait_until(lambda: not any(client.run(leftovers).values()), timeout=10)
    assert isinstance(matrix, DaskMatrix)


@pytest.mark.skipif(not os.confstr_names.get("CS_GNU_LIBC_VERSION"), reason="the settings are glibc's")
def test_the_workers_allocator_is_put_back(client, after_iteration):
    def is_mapped_afresh():
        import ctypes

        class Info(ctypes.Structure):
            _fields_ = [(name, ctypes.c_size_t) for name in "arena a b n_mapped c d e f g h".split()]  # noqa: SIM905

        libc = ctypes.CDLL(None)
        libc.mallinfo2.restype = Info
        before, kept = libc.mallinfo2().n_mapped, [np.empty(24 << 20, np.uint8) for _ in range(8)]
        return libc.mallinfo2().n_mapped - before > len(kept) // 2

    during = []
    after_iteration(lambda _: during.extend(client.run(is_mapped_afresh).values()))
    fit(dmvf.DeepMVC, max_iter=1)
    assert (during, list(client.run(is_mapped_afresh).values())) == ([False] * 2, [True] * 2)


def test_a_small_job_stays_on_the_driver(client):
    with dask.config.set({"dmvf.block-rows": None}):
        assert dmvf.LCE(3).plan(CONTENT).n_workers == 0
        assert dmvf.LCE(3).plan(np.broadcast_to(1.0, (10**6, 1000))).n_workers == 2
        assert_allclose(fit(dmvf.LCE, dask.array.from_array(CONTENT, 50)), on_threads(dmvf.LCE), atol=1e-10)


@with_one_client
@given(st.integers(1, 60), st.integers(1, 20), st.booleans(), st.sampled_from([0, 0.05, 0.9]))
def test_laplacian_products_between_workers(client, n_rows, block_rows, in_memory, density):
    random = np.random.default_rng(n_rows)
    graph = random.random((n_rows, n_rows)) * (random.random((n_rows, n_rows)) < density)
    graph, w = graph + graph.T, random.random((n_rows, 3))
    with dask.config.set({"dmvf.block-rows": block_rows, "dmvf.in-memory": in_memory}), Engine(None, 1, None) as engine:
        matrices = engine.open({"x": scipy.sparse.csr_array(graph)})
        engine.make_plan(matrices, w.dtype, Needs())
        laplacian = Laplacian(engine, engine.prepare(matrices)[0], spec(3))
        sums, penalty = laplacian.apply(engine.copy_rows(w, w.dtype), laplacian.degrees())
        assert_allclose(sums[:], graph @ w)
    assert_allclose(penalty, np.trace(w.T @ (np.diag(graph.sum(axis=1)) - graph) @ w), atol=1e-10)


@with_one_client
@given(st.integers(1, 120), st.integers(5, 30), st.booleans(), st.integers(0, 119), st.integers(1, 120))
def test_a_dask_array_reads_like_its_values(client, height, width, is_sparse, start, block_rows):
    array = dask.array.from_array(CONTENT, (max(height, 9), width))
    with Engine(None, 1, None) as engine:
        (matrix,) = engine.open({"x": array.map_blocks(scipy.sparse.csr_array) if is_sparse else array})
        found = matrix[start : start + height]
        assert_array_equal(found.toarray() if is_sparse else found, CONTENT[start : start + height])
    (local,) = Engine.open(engine, {"x": scipy.sparse.csr_array(CONTENT) if is_sparse else CONTENT})
    assert matrix.n_values == local.n_values
    assert_array_equal(matrix.block_bytes(block_rows, 8), local.block_bytes(block_rows, 8))


def test_dask_input_is_computed_once_and_never_by_the_driver(client, tmp_path, monkeypatch):
    def noting(part):
        with open(tmp_path / "log", "a") as log:
            log.write("x")
        return part

    frame = pd.DataFrame(CONTENT[:, 10:], index=[f"sample {row:03}" for row in range(120)])
    array = dask.array.from_array(CONTENT[:, :10], (30, 10)).map_blocks(noting, meta=CONTENT[:0, :0])
    expected = on_threads(dmvf.DeepMVC, [CONTENT[:, :10], frame])
    monkeypatch.setattr(DaskMatrix, "read", None)  # on the driver alone
    assert_allclose(fit(dmvf.DeepMVC, [array, dask.dataframe.from_pandas(frame, npartitions=3)]), expected)
    assert (tmp_path / "log").read_text() == "xxxx"


def test_a_bad_chunk_is_named(client):
    array = dask.array.from_array(CONTENT, (60, 30))
    mixed = array.map_blocks(lambda x, block_id: scipy.sparse.csr_array(x) if block_id[0] else x, meta=CONTENT[:0])
    with pytest.raises(errors.InputError, match="At row 60 of view, dense and sparse"):
        dmvf.DeepMVC(2).fit(mixed)
    with pytest.raises(errors.InputError, match="NaN at row 0"):
        dmvf.LCE(2).fit(array * np.nan)


@pytest.mark.parametrize("is_own", [True, False])
def test_another_store_at_the_same_path_is_not_read(is_own, client, tmp_path):
    def write(name, values):
        (dmvf.write_matrix if is_own else lambda x, path: zarr.create_array(path, data=x))(values, tmp_path / name)

    write("x", CONTENT)
    lent = lending.Lent(dmvf.open_matrix(tmp_path / "x"))
    shipped = pack(lent)
    lent.read = lambda rows: "the driver's rows"
    read = lambda: client.submit(lambda: shipped.unpack().read(slice(0, 5)), pure=False).result()  # noqa: E731
    assert_array_equal(read(), CONTENT[:5])
    write("stale", CONTENT + 1)
    (tmp_path / "x").rename(tmp_path / "away")
    (tmp_path / "stale").rename(tmp_path / "x")
    assert read() == "the driver's rows"


def test_a_damaged_store_is_reported_as_such(client, tmp_path):
    store = dmvf.write_matrix(CONTENT, tmp_path / "x")
    (tmp_path / "x/c.0.0").unlink()
    with pytest.raises(errors.DamagedStoreError, match="is missing"):
        fit(dmvf.DeepMVC, store)


@each_method
@pytest.mark.parametrize("seconds", [0, 1000])
def test_without_a_checkpoint_a_lost_worker_changes_no_bit(kind, seconds, two_workers, dask_processes, after_iteration):
    data = dask.array.from_array(CONTENT, (25, 30))
    expected, seen = fit(kind, data), []

    def kill_once(done):
        seen.append(done)
        if len(seen) == 3:
            dask_processes.kill_worker()

    after_iteration(kill_once)
    with dask.config.set({"dmvf.checkpoint-seconds": seconds}):
        assert fit(kind, data).tobytes() == expected.tobytes()
    assert seen == [1, 2, 3, *range(1 if seconds else 3, 7)]


def test_a_new_worker_takes_the_lost_ones_share(two_workers, dask_processes, after_iteration):
    expected, seen, counts = fit(dmvf.LCE), [], []

    def replace_worker(done):
        seen.append(done)
        if len(seen) == 1:
            dask_processes.kill_worker()
        if len(seen) == 3:
            dask_processes.add_worker()
            two_workers.wait_for_workers(2)
        counts.append(two_workers.run(lambda dask_worker: dask_worker.state.executed_count, on_error="ignore"))

    after_iteration(replace_worker)
    assert fit(dmvf.LCE).tobytes() == expected.tobytes()
    assert [counts[-1][address] - counts[-2][address] for address in counts[-1]] == [3, 3]


def test_a_lost_chunk_that_comes_back_changed_is_refused(two_workers, dask_processes, after_iteration):
    def draw(block):
        time.sleep(0.05)  # Both workers get some.
        return np.random.default_rng().random(block.shape)

    after_iteration(lambda done: done == 1 and dask_processes.kill_worker())
    with pytest.raises(errors.ClusterError, match="has other values when it is computed again"):
        fit(dmvf.DeepMVC, dask.array.from_array(CONTENT, (10, 30)).map_blocks(draw, meta=CONTENT[:0]))


@pytest.mark.parametrize("model", ["LCE(64, scoring='clipped'", "DeepMVC(8"])
def test_workers_stay_within_the_budget(model, two_workers, tmp_path):
    def peak():
        return next(
            int(line.split()[1]) * 1024
            for line in Path("/proc/self/status").read_text().splitlines()
            if "VmHWM" in line
        )

    block, n_rows = np.random.default_rng(0).random((50_000, 160), np.float32), 10**6
    inputs = [dmvf.write_matrix([block] * 20, tmp_path / "x")]
    if "LCE" in model:
        graph = scipy.sparse.csr_array((np.ones(n_rows), (range(n_rows), np.random.default_rng(0).permutation(n_rows))))
        inputs += [None, graph + graph.T]
    with dask.config.set({"dmvf.block-rows": None}):
        estimator = eval(f"dmvf.{model}, max_iter=2, max_memory='650MB', work_dir=tmp_path)")
        assert estimator.plan(*inputs).worker_disk_bytes > 0
        estimator.fit(*inputs)
    assert max(two_workers.run(peak).values()) <= 650e6
