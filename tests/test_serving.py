"""A loaded model keeps its own values, whatever becomes of its path."""

import gc
import os
import pickle
import resource
import shutil
import subprocess
import threading

import numpy as np
import psutil
import pytest
from numpy.testing import assert_array_equal, assert_equal

import dmvf
from dmvf import errors
from dmvf.storage import bundles, files, keeping
from tests.forms import in_blocks, lce_case

CONTENT, INTERACTIONS, _ = lce_case()


@pytest.fixture(scope="module")
def fits(tmp_path_factory):
    """Two fits of each method, with lazy results in several chunks, and the same recorded parameters."""
    folder, found = tmp_path_factory.mktemp("fits"), {}
    for seed in range(2):
        store = dmvf.write_matrix(CONTENT, folder / f"x{seed}", row_ids=[f"{seed}-{row}" for row in range(60)])
        settings = {"max_iter": 2, "tol": 0, "random_state": np.random.RandomState(seed)}
        with in_blocks(25):
            found["lce", seed] = dmvf.LCE(3, graph_weight=0, **settings).fit(store, INTERACTIONS)
            found["deepmvc", seed] = dmvf.DeepMVC(3 + seed, **settings).fit(store)
    return found


def answers(model):
    if isinstance(model, dmvf.LCE):
        found = [model.embedding_, *model.recommend_items(3, n=3), *model.similar_items("0-7", n=3)]
    else:
        found = [model.labels_, model.outlier_scores_, model.margins_]
    return [np.asarray(answer) for answer in (*found, model.row_ids_, model.predict(CONTENT))]


def wait_for_spares():
    for thread in threading.enumerate():
        if thread.name == "dmvf-keep":
            thread.join()


@pytest.mark.parametrize(
    ("method", "size", "place"),
    [("lce", "small", "disk"), ("deepmvc", "large", "disk"), ("deepmvc", "small", "s3"), ("lce", "large", "s3")],
)
def test_a_loaded_model_outlives_its_store(fits, method, size, place, request, tmp_path, monkeypatch):
    folder = str(tmp_path) if place == "disk" else request.getfixturevalue("s3")
    for limit in ("_OPENED_AT_ONCE", "_COPIED_AT_ONCE") if size == "large" else ():
        monkeypatch.setattr(keeping, limit, 0)
    fits[method, 0].save(path := f"{folder}/model")
    served, expected = dmvf.load(path), answers(fits[method, 0])
    wait_for_spares()
    fits[method, 1].save(path, overwrite=True)
    assert_equal(answers(served), expected)
    files.remove(path)
    assert_equal(answers(served), expected)
    assert_equal(answers(pickle.loads(pickle.dumps(served))), expected)
    assert files.names_under(folder) == []
    served.save(path)
    assert_equal(answers(dmvf.load(path)), expected)


def test_a_read_only_folder_and_no_descriptor_left_open(fits, small_disk, tmp_path):
    fits["lce", 0].save(small_disk / "model")
    subprocess.run(["mount", "-o", "remount,ro", small_disk], check=True)
    served = dmvf.load(small_disk / "model")
    subprocess.run(["mount", "-o", "remount,rw", small_disk], check=True)
    assert any(str(small_disk) in file.path for file in psutil.Process().open_files())
    shutil.rmtree(small_disk / "model")
    assert_equal(answers(served), answers(fits["lce", 0]))
    free = shutil.disk_usage(small_disk).free
    del served
    gc.collect()
    assert free < shutil.disk_usage(small_disk).free == shutil.disk_usage(small_disk).total


@pytest.mark.parametrize("soft", [512, 1030])
def test_chunks_are_held_open_above_a_low_limit(fits, soft, tmp_path):
    fits["lce", 0].save(tmp_path / "model")
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, limits[1]))
    try:
        served = dmvf.load(tmp_path / "model")
        held = [file.fd for file in psutil.Process().open_files() if str(tmp_path) in file.path]
        assert resource.getrlimit(resource.RLIMIT_NOFILE)[0] == soft <= min(held)
        shutil.rmtree(tmp_path / "model")
        assert_equal(answers(served), answers(fits["lce", 0]))
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_workers_get_the_old_values_too(fits, request, tmp_path):
    fits["lce", 0].save(tmp_path / "model")
    served, expected = dmvf.load(tmp_path / "model"), answers(fits["lce", 0])
    fits["lce", 1].save(tmp_path / "model", overwrite=True)
    request.getfixturevalue("client")
    assert_equal(answers(served)[:2], expected[:2])


@pytest.mark.parametrize("step", range(6))
def test_a_load_that_races_with_a_writer_gives_one_model(fits, step, tmp_path, monkeypatch):
    opened, open_array = [], bundles.open_array

    def replace_meanwhile(url):
        opened.append(url)
        if len(opened) == step + 1:
            fits["lce", 1].save(tmp_path / "model", overwrite=True)
        return open_array(url)

    fits["lce", 0].save(tmp_path / "model")
    monkeypatch.setattr(bundles, "open_array", replace_meanwhile)
    loaded = dmvf.load(tmp_path / "model")
    for name in "embedding_", "row_ids_", "content_components_", "user_components_", "objective_history_":
        assert_array_equal(np.asarray(getattr(loaded, name)), np.asarray(getattr(fits["lce", 1], name)))


def test_a_model_between_two_names_is_not_called_absent(tmp_path, monkeypatch):
    monkeypatch.setattr("dmvf.models._PAUSE_SECONDS", 0)
    (tmp_path / ".model.dmvf-ready").touch()
    with pytest.raises(errors.StorageError, match="is being replaced"):
        dmvf.load(tmp_path / "model")


def test_damage_is_still_found(fits, tmp_path):
    fits["lce", 0].save(tmp_path / "model")
    served = dmvf.load(tmp_path / "model")
    os.truncate(tmp_path / "model/embedding_/c.1.0", 9)
    with pytest.raises(errors.DamagedStoreError, match=r"embedding_/c\.1\.0"):
        np.asarray(served.embedding_)
