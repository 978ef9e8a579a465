"""Outputs appear whole or not at all, and nothing else is lost."""

import csv
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pyarrow.parquet
import pytest
import scipy.sparse
import zarr
from numpy.testing import assert_array_equal

import dmvf
from dmvf import errors
from dmvf.storage import files, locks
from dmvf.storage.scratch import Scratch
from tests.forms import in_blocks

X = np.arange(12.0).reshape(4, 3)


@pytest.fixture(params=["disk", "s3"])
def folder(request, tmp_path):
    return str(tmp_path) if request.param == "disk" else request.getfixturevalue("s3")


def listing(folder):
    return sorted(path.partition(folder.rpartition("/")[2])[2] for path in files.filesystem(folder).find(folder))


def test_only_overwrite_replaces(folder):
    dmvf.write_matrix(np.ones((300_000, 3)), f"{folder}/x")
    with pytest.raises(FileExistsError, match="overwrite=True"):
        dmvf.write_matrix(X, f"{folder}/x")
    assert_array_equal(dmvf.write_matrix(X, f"{folder}/x", overwrite=True), X)
    assert listing(folder) == ["/x/c.0.0", "/x/zarr.json"]


def test_a_store_can_be_rewritten_from_itself(folder):
    stored = dmvf.write_matrix(X, f"{folder}/x")
    assert_array_equal(
        dmvf.write_matrix((2 * stored[i : i + 1] for i in range(4)), f"{folder}/x", overwrite=True), 2 * X
    )


@pytest.mark.parametrize("name", ["content", "interactions"])
def test_a_model_is_not_saved_over_its_input(name, tmp_path):
    paths = [tmp_path / "content", tmp_path / "interactions"]
    for path in paths:
        dmvf.write_matrix(np.eye(3), path)
    with pytest.raises(errors.InputError, match="would change"):
        dmvf.LCE(1, max_iter=1).fit(*paths).save(tmp_path / name, overwrite=True)
    assert dmvf.open_matrix(tmp_path / name).shape == (3, 3)


@pytest.mark.parametrize("last", [np.ones((1, 4)), np.ones((1, 3), complex), np.ones(3)])
def test_a_failed_write_changes_nothing(last, folder):
    dmvf.write_matrix(X, f"{folder}/x")
    before = listing(folder)
    for name in "xy":
        with pytest.raises(errors.InputError):
            dmvf.write_matrix(iter([np.ones((200_000, 3)), last]), f"{folder}/{name}", overwrite=True)
    assert listing(folder) == before
    assert_array_equal(dmvf.open_matrix(f"{folder}/x"), X)


def test_later_blocks_are_not_rounded_to_fit_the_first(tmp_path):
    with pytest.raises(errors.InputError, match="At row 4, a block holds float64"):
        dmvf.write_matrix([X.astype(int), X + 0.5], tmp_path / "x")


def test_what_is_not_a_store_is_never_replaced(tmp_path):
    (tmp_path / "thesis.tex").write_text("mine")
    for path in tmp_path, tmp_path / "thesis.tex":
        with pytest.raises(FileExistsError, match="will not replace"):
            dmvf.write_matrix(X, path, overwrite=True)
    assert (tmp_path / "thesis.tex").read_text() == "mine"


@pytest.mark.parametrize("version", [2, 3])
def test_another_programs_store_is_never_replaced(version, folder):
    zarr.open_group(f"{folder}/x", zarr_format=version).create_array("data", data=X)
    with pytest.raises(FileExistsError, match="will not replace"):
        dmvf.write_matrix(X, f"{folder}/x", overwrite=True)
    assert_array_equal(zarr.open(f"{folder}/x/data"), X)


@pytest.mark.parametrize("name", ["notes.txt", "data/plot.png", "extra/zarr.json"])
def test_a_store_with_a_users_file_in_it_is_never_replaced(name, folder):
    def blocks():
        yield X
        files.make_folder(f"{folder}/x/{name}".rpartition("/")[0])
        files.write(f"{folder}/x/{name}", b"mine")

    dmvf.write_matrix(scipy.sparse.csr_array(X), f"{folder}/x", row_ids=list("abcd"))
    for source in blocks(), X:
        with pytest.raises(FileExistsError, match=f"will not replace it: '{name}'"):
            dmvf.write_matrix(source, f"{folder}/x", overwrite=True)
    assert files.read(f"{folder}/x/{name}") == b"mine"
    files.remove(f"{folder}/x/{name}")
    files.remove(f"{folder}/x/data/zarr.json")  # Damage is no bar.
    assert_array_equal(dmvf.write_matrix(X, f"{folder}/x", overwrite=True), X)


@pytest.mark.parametrize("name", ["lce.zarr", "deepmvc.zarr", "lce.checkpoint", "interactions.zarr", "content.zarr"])
def test_every_kind_of_own_store_is_replaced(name, tmp_path):
    shutil.copytree(f"{os.path.dirname(__file__)}/../formats/1/{name}", tmp_path / "x")
    assert_array_equal(dmvf.write_matrix(X, tmp_path / "x", overwrite=True), X)


@pytest.mark.parametrize("name", ["run[1]", "r*n?", "run1#2::memory"])
def test_names_are_never_patterns(name, folder):
    dmvf.write_matrix(X, f"{folder}/run1/x")
    dmvf.write_table([{"a": [1]}], f"{folder}/run1/t.csv")
    before, place = listing(folder), f"{folder}/{name}"
    for factor in 2, 3:
        stored = dmvf.write_matrix(factor * X, f"{place}/x", overwrite=True)
        dmvf.write_table([{"a": [factor]}], f"{place}/t.csv", overwrite=True)
    model = dmvf.LCE(2, max_iter=1, graph_weight=0, work_dir=place, checkpoint=f"{place}/saved")
    with in_blocks(2):
        model.fit(stored).save(f"{place}/model")
    dmvf.remove_checkpoint(f"{place}/saved")
    assert_array_equal(np.asarray(dmvf.load(f"{place}/model").embedding_), np.asarray(model.embedding_))
    assert (np.asarray(stored).sum(), files.read(f"{place}/t.csv")) == (198, b'"a"\n3\n')
    assert_array_equal(zarr.open(files.zarr_store(f"{place}/x"), mode="r"), 3 * X)
    files.remove(place)
    assert listing(folder) == before
    assert_array_equal(dmvf.open_matrix(f"{folder}/run1/x"), X)


KILLED_WRITER = """
import os, sys, numpy, dmvf
left = int(sys.argv[2])
def die(event, _):
    global left
    if event in ("os.rename", "os.remove", "os.rmdir") and (left := left - 1) == 0:
        os._exit(9)
write = dmvf.write_matrix
sys.addaudithook(die)
write(numpy.ones((4, 3)), sys.argv[1], overwrite=True)
"""


def test_a_writer_killed_at_any_step_leaves_the_old_store_or_the_new(tmp_path):
    outcomes = []
    for step in range(3, 11):
        dmvf.write_matrix(X, tmp_path / "x", overwrite=True)
        assert subprocess.run([sys.executable, "-c", KILLED_WRITER, tmp_path / "x", str(step)]).returncode == 9
        with dmvf.reserve_output(tmp_path / "x", overwrite=True):
            outcomes.append(np.asarray(dmvf.open_matrix(tmp_path / "x")).sum())
        assert os.listdir(tmp_path) == ["x"]
    assert outcomes == sorted(outcomes, reverse=True)
    assert set(outcomes) == {66, 12}


def test_everything_is_flushed_before_it_is_named(tmp_path, monkeypatch):
    flushed, fsync = [], os.fsync
    monkeypatch.setattr(os, "fsync", lambda fd: (flushed.append((os.fstat(fd).st_ino, path.exists())), fsync(fd)))
    path = tmp_path / "model"
    dmvf.DeepMVC(2).fit(X).save(path)
    assert {(entry.stat().st_ino, False) for entry in [path, *path.rglob("*")]} <= set(flushed)
    assert flushed[-1] == (tmp_path.stat().st_ino, True)


def test_one_writer_at_a_time(folder, monkeypatch):
    monkeypatch.setattr(locks, "_BEAT_SECONDS", 0.3)
    with dmvf.reserve_output(f"{folder}/x"), ThreadPoolExecutor(1) as rival:
        with pytest.raises(FileExistsError, match="Another process"):
            rival.submit(dmvf.write_matrix, X, f"{folder}/x").result()
        dmvf.write_matrix(X, f"{folder}/x")


def test_a_dead_writers_lease_runs_out_and_a_lost_one_commits_nothing(s3, monkeypatch):
    monkeypatch.setattr(locks, "_BEAT_SECONDS", 0.05)
    files.write(files.beside(f"{s3}/x", "lock"), b"a dead writer")
    dmvf.write_matrix(X, f"{s3}/x")

    def blocks():
        yield 2 * X
        files.write(files.beside(f"{s3}/x", "lock"), b"a rival")

    monkeypatch.setattr(locks, "_BEAT_SECONDS", 60)
    with pytest.raises(FileExistsError, match="Another process"):
        dmvf.write_matrix(blocks(), f"{s3}/x", overwrite=True)
    assert_array_equal(dmvf.open_matrix(f"{s3}/x"), X)


def test_urls_with_secrets_are_refused_without_repeating_them():
    with pytest.raises(errors.InputError, match="environment") as caught:
        dmvf.open_matrix("memory://key:hunter2@bucket/x")
    assert "hunter2" not in str(caught.value)


def test_a_dead_processs_scratch_is_removed_and_a_live_ones_is_not(tmp_path):
    live = Scratch(tmp_path)
    live.new_folder()
    shutil.copytree(live.url, dead := f"{live.url}ff")
    Scratch(tmp_path).new_folder()
    assert (os.path.exists(live.url), os.path.exists(dead)) == (True, False)
    del live
    assert os.listdir(tmp_path) == []


def test_tables(folder):
    batches = [{"=id": np.array(["007", "=1+1"], object), "x": [-1.5, 2]}, {"=id": ['a,"b"'], "x": [3.0]}]
    assert dmvf.write_table(batches, f"{folder}/t.parquet") == dmvf.write_table(batches, f"{folder}/t.csv") == 3
    table = pyarrow.parquet.read_table(pyarrow.BufferReader(files.read(f"{folder}/t.parquet")))
    assert table.to_pydict() == {"=id": ["007", "=1+1", 'a,"b"'], "x": [-1.5, 2, 3]}
    rows = list(csv.reader(files.read(f"{folder}/t.csv").decode().splitlines()))
    assert rows == [["'=id", "x"], ["007", "-1.5"], ["'=1+1", "2"], ['a,"b"', "3"]]
    with pytest.raises(FileExistsError):
        dmvf.write_table(batches, f"{folder}/t.csv")
    assert listing(folder) == ["/t.csv", "/t.parquet"]


def test_only_dmvfs_own_tables_and_reports_are_replaced(folder):
    frame, model = pd.DataFrame({"id": ["a"], "label": [1]}), dmvf.LCE(2, max_iter=1).fit(X)
    mine = {
        "pandas.csv": frame.to_csv(index=False).encode(),
        "r.csv": b'"name","age"\n"a",1\n',
        "pandas.parquet": frame.to_parquet(),
        "text.parquet": b"not Parquet",
        "page.html": b"<!doctype html><p>About dmvf",
    }
    for name, content in mine.items():
        files.write(f"{folder}/{name}", content)
        write, source = (dmvf.report.write_report, model) if ".html" in name else (dmvf.write_table, [frame])
        with pytest.raises(FileExistsError, match="will not replace"):
            write(source, f"{folder}/{name}", overwrite=True)
        assert files.read(f"{folder}/{name}") == content
        files.write(f"{folder}/{name}", b"")  # As mktemp leaves it
        for _ in range(2):
            write(source, f"{folder}/{name}", overwrite=True)
    for name in "t.csv", "t.parquet":
        dmvf.write_table([{"item": [1], "user": [2], "score": [0.5]}], f"{folder}/{name}")
        assert dmvf.write_table([frame], f"{folder}/{name}", overwrite=True) == 1
