"""Other systems as they really behave: object stores, web servers, SFTP, network disks and Windows."""

import errno
import fcntl
import gc
import ntpath
import os
import shutil
import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
import zarr
from numpy.testing import assert_array_equal

import dmvf
from dmvf import errors
from dmvf.storage import files, locks
from dmvf.storage.scratch import Scratch
from dmvf.workflows.jobs.fingerprints import fingerprint_file
from tests.forms import in_blocks
from tests.servers import serving

X = np.arange(12.0).reshape(4, 3)
DENIED = 403, {}, b"<Error><Code>AccessDenied</Code><Message>Access Denied</Message></Error>"


def test_a_lease_knows_its_own_repeated_request(s3, s3_through):
    repeats = []

    def lose_the_first_answer(request, forward):
        if "If-None-Match" not in request.headers:
            return forward()
        forward()
        repeats.append(forward())
        return repeats[-1]

    s3_through(lose_the_first_answer)
    assert_array_equal(dmvf.write_matrix(X, f"{s3}/x"), X)
    assert [status for status, *_ in repeats] == [412]
    assert sorted(files.names_under(s3)) == ["x/c.0.0", "x/zarr.json"]


def test_without_the_right_to_delete_nothing_is_left_behind(s3, s3_through):
    s3_through(lambda request, forward: DENIED if request.command in ("DELETE", "POST") else forward())
    for write in lambda: dmvf.write_matrix(X, f"{s3}/x"), Scratch(s3).new_folder:
        with pytest.raises(errors.StorageError, match="s3:DeleteObject"):
            write()
    assert files.names_under(s3) == []


def test_a_key_that_cannot_be_deleted_is_named(s3, s3_through):
    dmvf.write_matrix(X, f"{s3}/x")
    s3_through(lambda request, forward: DENIED if request.command == "DELETE" and "c.0" in request.path else forward())
    with pytest.raises(errors.StorageError, match=f"Cannot remove {s3}/x"):
        files.remove(f"{s3}/x")


def test_without_the_right_to_list_stores_are_read_and_the_right_is_named(s3, s3_through):
    def deny_listing(request, forward):
        answer = DENIED if "list-type" in request.path else forward()
        return DENIED if answer[0] == 404 else answer

    dmvf.LCE(2, max_iter=1).fit(dmvf.write_matrix(X, f"{s3}/x")).save(f"{s3}/model")
    s3_through(deny_listing)
    assert (files.exists(f"{s3}/x"), files.is_folder(f"{s3}/x")) == (True, True)
    assert_array_equal(dmvf.open_matrix(f"{s3}/x"), X)
    assert np.asarray(dmvf.load(f"{s3}/model").embedding_).shape == (4, 2)
    for call in dmvf.open_matrix, dmvf.load, dmvf.read_views, lambda url: dmvf.write_matrix(X, url):
        with pytest.raises(errors.StorageError, match="s3:ListBucket"):
            call(f"{s3}/absent")


@pytest.mark.parametrize("status", [403, 503])
def test_a_web_servers_failure_is_no_absence(status):
    with serving(lambda *_: (status, {}, b"")) as url:
        for call, name in (dmvf.open_matrix, "x.zarr"), (dmvf.load, "m.zarr"), (dmvf.read_views, "x.csv"):
            with pytest.raises(errors.StorageError, match=f"Cannot read {url}/{name}.*{status}"):
                call(f"{url}/{name}")


@pytest.mark.parametrize("folder_status", [403, 404])
def test_a_store_on_a_web_server_without_listings(folder_status, tmp_path):
    def answer(request, _):
        path = tmp_path / request.path[1:]
        return (200, {}, path.read_bytes()) if path.is_file() else (folder_status if path.is_dir() else 404, {}, b"")

    dmvf.write_matrix(X, tmp_path / "x.zarr")
    (tmp_path / "x.csv").write_text("a\n1\n")
    with serving(answer) as url:
        assert_array_equal(dmvf.open_matrix(f"{url}/x.zarr"), X)
        assert_array_equal(dmvf.read_views(f"{url}/x.zarr")[0][0], X)
        assert_array_equal(zarr.open(files.zarr_store(f"{url}/x.zarr"), mode="r"), X)
        found = [(files.exists(f"{url}/{n}"), files.is_folder(f"{url}/{n}")) for n in ("x.zarr", "x.csv", "y.zarr")]
        assert found == [(True, True), (True, False), (False, False)]
        with pytest.raises(errors.MissingPathError):
            dmvf.open_matrix(f"{url}/y.zarr")
        with pytest.raises(errors.InputError, match="Nothing can be written"):
            dmvf.write_matrix(X, f"{url}/y.zarr")
        # This server gives no dates, so a job must not take an input for unchanged.
        before = {name: fingerprint_file(f"{url}/{name}", None) for name in ("x.csv", "x.zarr")}
        (tmp_path / "x.csv").write_text("a\n2\n")
        assert all(fingerprint_file(f"{url}/{name}", last)["sha256"] != last["sha256"] for name, last in before.items())


def test_sftp(sftp, tmp_path):
    (tmp_path / "sftp/x.csv").write_text("a,b\n1.5,2\n")
    assert dmvf.read_views(f"{sftp}/x.csv")[0][0].tolist() == [[1.5, 2]]
    for factor in 1, 2:
        stored = dmvf.write_matrix(factor * X, f"{sftp}/new/x[1]", row_ids=list("abcd"), overwrite=True)
    assert_array_equal(stored, 2 * X)
    assert_array_equal(zarr.open(files.zarr_store(f"{sftp}/new/x[1]"), mode="r"), 2 * X)
    assert_array_equal(dmvf.open_matrix(tmp_path / "sftp/new/x[1]"), 2 * X)
    dmvf.write_table([{"a": [1]}], f"{sftp}/new/t.csv")
    assert sorted(os.listdir(tmp_path / "sftp/new")) == ["t.csv", "x[1]"]


@pytest.fixture(params=["ENOSYS", "ENOLCK", "EOPNOTSUPP", "one host only"])
def network_disk(request, monkeypatch):
    """Locks fail or keep nobody out, and folders cannot be flushed."""

    def flock(*_):
        if code := getattr(errno, request.param, None):
            raise OSError(code, os.strerror(code))

    def fsync(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise OSError(errno.EINVAL, "Invalid argument")

    monkeypatch.setattr(fcntl, "flock", flock)
    monkeypatch.setattr(os, "fsync", fsync)
    monkeypatch.setattr(locks, "_BEAT_SECONDS", 0.1)


def test_a_network_disk_keeps_a_rival_out_and_lets_a_requeued_job_in(network_disk, tmp_path, monkeypatch):
    (tmp_path / "first").mkdir()
    with dmvf.reserve_output(tmp_path / "first/x"), ThreadPoolExecutor(1) as rival:
        (tmp_path / "killed").mkdir()
        for name in ".x.dmvf-lock", ".x.dmvf-lease":
            shutil.copy(tmp_path / "first" / name, tmp_path / "killed")
        monkeypatch.setattr("socket.gethostname", lambda: "another-node")
        with pytest.raises(FileExistsError, match="Another process"):
            rival.submit(dmvf.write_matrix, X, tmp_path / "first/x").result()
    stored = dmvf.write_matrix(X, tmp_path / "killed/x")
    with in_blocks(2):
        model = dmvf.LCE(2, max_iter=2, graph_weight=0, work_dir=tmp_path, checkpoint=tmp_path / "saved").fit(stored)
    assert dmvf.inspect(tmp_path / "saved", verify=True)["n_iter"] == 2
    del model
    gc.collect()
    assert (sorted(os.listdir(tmp_path)), os.listdir(tmp_path / "killed")) == (["first", "killed", "saved"], ["x"])


def test_without_locks_a_living_scratch_folder_is_left_alone(tmp_path, monkeypatch):
    monkeypatch.setattr(locks, "file_lock", lambda _: nullcontext(False))
    living = Scratch(tmp_path)
    folder = living.new_folder()
    Scratch(tmp_path).new_folder()
    assert os.path.isdir(folder)


@pytest.mark.parametrize("folder", ["C:\\data", "\\\\server\\share\\data"])
def test_windows_paths(folder, monkeypatch):
    monkeypatch.setattr(files, "os", SimpleNamespace(path=ntpath, fspath=os.fspath, PathLike=os.PathLike))
    url = files.locate(f"{folder}\\model.zarr")
    for name in url, f"{folder}\\model.zarr":
        assert ntpath.normpath(files.beside(name, "lock")) == f"{folder}\\.model.zarr.dmvf-lock"
    assert files.contains(files.locate(folder), url)
