"""What a cluster's workers keep, are sent and lose. `tests/hosts` has workers that share no disk."""

import os
import shutil
import signal
import time
from dataclasses import replace
from pathlib import Path

import dask
import dask.array
import dask.dataframe
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import zarr
from distributed import Client, LocalCluster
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


def held(dask_worker):
    from dmvf.engine import on_worker

    return sum(entry.store.memory_bytes for entry in on_worker._open.values())


def leftovers(dask_worker):
    from dmvf.engine import on_worker

    files = list(Path(dask_worker.local_directory).rglob("dmvf-*"))
    return [
        *on_worker._open,
        *files,
        *(name for name in dask_worker.handlers if "dmvf" in name),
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
    lent.source.read = lambda rows: "the driver's rows"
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


@each_method
def test_a_signal_leaves_a_checkpoint(kind, client, tmp_path, after_iteration):
    after_iteration(lambda done: done == 3 and signal.raise_signal(signal.SIGTERM))
    with pytest.raises(SystemExit):
        fit(kind, checkpoint=tmp_path / "saved")
    assert dmvf.inspect(tmp_path / "saved", verify=True)["n_iter"] == 3


def test_a_fit_inside_a_task(client):
    def job(values):
        with dask.config.set({"dmvf.block-rows": 20}):
            return dmvf.DeepMVC(3, max_iter=6, tol=0, random_state=0).fit(values).objective_history_

    for found in client.gather([client.submit(job, CONTENT, workers=[a], pure=False) for a in client.nthreads()]):
        assert_allclose(found, on_threads(dmvf.DeepMVC)[:6])


def test_workers_in_the_drivers_process(monkeypatch):
    monkeypatch.setattr("distributed.comm.inproc.get_ip", lambda: "127.0.0.1")
    expected = on_threads(dmvf.LCE)
    private = {"dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, threads_per_worker=2, processes=False, **private) as cluster, Client(cluster):
        assert_allclose(fit(dmvf.LCE, dask.array.from_array(CONTENT, 17)), expected, atol=1e-10)


def test_a_lazy_result_as_a_frame_and_persisted_without_its_store(client, tmp_path):
    model = dmvf.LCE(3, max_iter=2, work_dir=tmp_path).fit(dmvf.write_matrix(CONTENT, tmp_path / "x"))
    expected = np.asarray(model.embedding_)
    assert_allclose(dask.dataframe.from_dask_array(model.embedding_).sum().compute(), expected.sum(axis=0))
    # The driver goes on reading these rows, but no worker finds their files.
    rows = model._per_sample["embedding_"]
    rows.read = expected.__getitem__
    shutil.rmtree(rows.url)
    assert_array_equal(model.embedding_.persist().compute(), expected)


def test_jobs_on_one_worker_share_its_memory(client):
    def fill(engine):
        engine.make_plan(matrices := engine.open({"x": CONTENT}), np.dtype(float), Needs())
        engine.plan = replace(engine.plan, store_bytes=CONTENT.nbytes * 2 // 3)
        engine.collect(*engine.prepare(matrices, repeated=True))
        return max(client.run(held).values())

    with Engine(None, 1, None) as first, Engine(None, 1, None) as second:
        assert CONTENT.nbytes / 2 <= fill(first) <= fill(second) <= CONTENT.nbytes * 2 // 3


@pytest.mark.parametrize("event", ["retired", "paused"])
def test_a_worker_that_stops_working_is_left_out(event, two_workers, after_iteration, monkeypatch):
    def pause(dask_worker):
        dask_worker.memory_manager.memory_pause_fraction = 0.001

    def disturb(done):
        if not seen and event == "retired":
            assert two_workers.retire_workers([address])
        elif not seen:
            two_workers.run(pause, workers=[address])
            wait_until(lambda: two_workers.run(held)[address] == 0, timeout=10)
        seen.append(done)

    expected, address, seen = fit(dmvf.DeepMVC), min(two_workers.nthreads()), []
    monkeypatch.setattr("dmvf.engine.link._PAUSE_SECONDS", 0.5)
    after_iteration(disturb)
    assert fit(dmvf.DeepMVC).tobytes() == expected.tobytes()


def test_an_adaptive_cluster_keeps_a_jobs_workers(client, after_iteration):
    idle = []
    after_iteration(lambda _: idle.extend(client.cluster.scheduler.workers_to_close(n=2)))
    fit(dmvf.DeepMVC, max_iter=2)
    assert idle == []


@pytest.mark.parametrize("scheduler", ["threads", "distributed"])
def test_chunks_that_are_not_as_declared_are_refused(scheduler, client):
    shortened = dask.array.from_array(CONTENT, (40, 30)).map_blocks(lambda block: block[:-1])
    with dask.config.set(scheduler=scheduler), pytest.raises(errors.InputError, match=r"chunks make \(117, 30\)"):
        dmvf.DeepMVC(2).fit(shortened)
