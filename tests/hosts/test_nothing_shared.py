"""The hosts share neither a disk nor a bucket."""

import dask
import dask.array
import dask.dataframe
import numpy as np
import pandas as pd
import pytest

import dmvf
from tests.hosts import jobs


@pytest.mark.parametrize("method", jobs.METHODS)
def test_input_in_the_drivers_memory(method, driver, cluster, expected, network):
    config = cluster.config

    def fit_and_apply():
        inputs = jobs.make_inputs(method)
        with jobs.connected(config):
            model = jobs.fit(method, inputs)
            return jobs.fitted(model) | jobs.applied(model, inputs)

    before = network.traffic()
    jobs.assert_close(driver.call(fit_and_apply), expected[method])
    assert all((network.traffic()[name] - before[name]).received > 500_000 for name in jobs.WORKERS)


@pytest.mark.parametrize("method", jobs.METHODS)
def test_stores_that_only_the_driver_sees(method, driver, cluster, expected, folder):
    config = cluster.config

    def fit_resume_and_apply():
        inputs = jobs.write_inputs(method, folder)
        places = {"work_dir": folder / "work", "checkpoint": folder / "checkpoint"}
        with jobs.connected(config):
            jobs.fit(method, inputs, max_iter=2, **places)
            model = jobs.fit(method, inputs, **places)
            model.save(folder / "model")
            on_cluster = jobs.fitted(model) | jobs.applied(model, inputs)
            loaded = jobs.fitted(dmvf.load(folder / "model"))
            lazy = model.transform(inputs[0] if method == "lce" else inputs)
        return on_cluster, loaded, jobs.fitted(model) | {"transform": lazy.compute()}

    lines = []
    for results in driver.call(fit_resume_and_apply, on_progress=lines.append):
        jobs.assert_close(results, expected[method])
    assert any("resuming after iteration 2" in line for line in lines)
    assert any("so the driver sends it" in line for line in lines)


def test_a_worker_does_not_read_another_store_at_the_same_path(network, driver, cluster, expected, folder):
    config = cluster.config
    stale = network.hosts["worker1"].outside(folder)
    stale.mkdir()
    for index, view in enumerate(jobs.make_inputs("deepmvc")):
        dmvf.write_matrix(view[::-1], stale / f"deepmvc-{index}.zarr")

    def fit():
        with jobs.connected(config):
            return jobs.fitted(jobs.fit("deepmvc", jobs.write_inputs("deepmvc", folder)))

    jobs.assert_close(driver.call(fit), expected["deepmvc"])


N_PARTS, PART_ROWS, WIDTH = 12, 5000, 100


def make_part(part):
    (view,), _ = dmvf.datasets.make_clusters(PART_ROWS, (WIDTH,), 8, part=part)
    return np.abs(view)


def make_frame(part):
    ids = pd.Index(np.arange(PART_ROWS) + part * PART_ROWS + 7, name="id")
    return pd.DataFrame(make_part(part), ids).add_prefix("x")


def make_collection(kind):
    if kind == "frame":
        return dask.dataframe.from_map(make_frame, range(N_PARTS), meta=make_frame(0)[:0])
    parts = [dask.delayed(make_part)(part) for part in range(N_PARTS)]
    return dask.array.concatenate([dask.array.from_delayed(part, (PART_ROWS, WIDTH), float) for part in parts])


@pytest.mark.parametrize("kind", ["array", "frame"])
@pytest.mark.parametrize("method", jobs.METHODS)
def test_a_dask_collection_stays_on_the_workers(method, kind, network, driver, cluster):
    config, settings = cluster.config, {"dmvf.block-rows": PART_ROWS}

    def fit_and_transform():
        common = {"max_iter": 3, "random_state": 0}
        model = dmvf.LCE(2, graph_weight=0, **common) if method == "lce" else dmvf.DeepMVC(2, init="kmeans", **common)
        collection = make_collection(kind)
        result = model.fit(collection).transform(collection)
        return model, result

    def computed(model, result):
        ids = {} if kind == "array" else {"ids": np.asarray(model.row_ids_)}
        rows = model.embedding_ if method == "lce" else model.labels_
        return {"rows": np.asarray(rows), "transform": result.compute(), **ids}

    def on_cluster():
        with jobs.connected(config, **settings):
            lazy = fit_and_transform()
        return computed(*lazy)

    def on_threads():
        with dask.config.set(settings):
            return computed(*fit_and_transform())

    before = network.traffic()
    found = driver.call(on_cluster)
    after = network.traffic()
    jobs.assert_close(found, driver.call(on_threads))
    # They do carry the results, and the sample that DeepMVC starts from.
    for host in ("driver", "scheduler"):
        assert (after[host] - before[host]).received < N_PARTS * PART_ROWS * WIDTH * 8 / 4
