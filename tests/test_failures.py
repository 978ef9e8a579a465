"""Fits on real clusters and stores, and with real failures."""

import os
import pickle
import shutil
import signal

import dask
import numpy as np
import pytest
from distributed import Client
from numpy.testing import assert_allclose

import dmvf
from dmvf import errors
from tests import trials
from tests.forms import in_blocks, lce_case
from tests.servers import output_of, slurm_jobs
from tests.trials import Command

each_method = pytest.mark.parametrize("method", ["lce", "deepmvc"])


@pytest.mark.parametrize(("method", "victims"), [("lce", trials.VICTIMS[1::2]), ("deepmvc", trials.VICTIMS[::2])])
def test_killed_processes_change_no_bit(method, victims, dask_processes, tmp_path):
    job = [*trials.write_job(method, tmp_path), trials.cluster_option(trials.joining(dask_processes), tmp_path)]
    Command(*job, "-o", tmp_path / "undisturbed").finish()
    for index, victim in enumerate(victims):
        trials.disturb(job, tmp_path / f"trial{index}", victim, dask_processes, np.random.default_rng(index))
        trials.assert_identical(tmp_path / f"trial{index}", tmp_path / "undisturbed")


@each_method
def test_scancel_changes_no_bit(method, slurm, tmp_path):
    job = [*trials.write_job(method, tmp_path), trials.cluster_option(slurm, tmp_path)]
    Command(*job, "-o", tmp_path / "undisturbed").finish()
    command = Command(*job, "-o", tmp_path / "cancelled")
    command.read_until("iteration 2/")
    cancelled = slurm_jobs()
    output_of("scancel", *cancelled)
    assert (len(cancelled), command.poll()) == (2, None)
    command.finish()
    trials.assert_identical(tmp_path / "cancelled", tmp_path / "undisturbed")


def test_a_fit_over_ssh(sshd, tmp_path):
    expected = dmvf.LCE(3, max_iter=3, random_state=0).fit(*lce_case())
    with dmvf.connect(sshd), in_blocks(20):
        model = dmvf.LCE(3, max_iter=3, random_state=0, work_dir=tmp_path).fit(*lce_case())
    assert_allclose(model.embedding_, expected.embedding_, atol=1e-10)


@pytest.mark.parametrize(("method", "sent", "code"), [("lce", signal.SIGTERM, 143), ("deepmvc", signal.SIGINT, 130)])
def test_a_signal_leaves_a_checkpoint_and_a_second_driver_is_refused(method, sent, code, tmp_path, capsys):
    from dmvf.cli import main

    job = [*trials.write_job(method, tmp_path), "-o", str(tmp_path / "model")]
    command = Command(*job, "--max-iter=1000000", DASK_DMVF__CHECKPOINT_SECONDS="1000")
    command.read_until("iteration 2/")
    assert main(job) == 2
    assert "Another process is writing" in capsys.readouterr().err
    command.send_signal(sent)
    assert "Traceback" not in command.finish(code)
    assert [name for name in os.listdir(tmp_path) if not name.endswith(".zarr")] == ["model.checkpoint"]

    done = dmvf.inspect(tmp_path / "model.checkpoint", verify=True)["n_iter"]
    assert done >= 2
    assert main([*job, f"--max-iter={done + 1}"]) == 0
    assert f"resuming after iteration {done} " in capsys.readouterr().err
    assert [name for name in os.listdir(tmp_path) if not name.endswith(".zarr")] == ["model"]


@pytest.mark.parametrize("full", ["checkpoint", "scratch"])
@pytest.mark.parametrize("kind", [dmvf.LCE, dmvf.DeepMVC])
def test_a_full_disk_is_named_and_the_checkpoint_resumes(kind, full, small_disk, tmp_path, monkeypatch):
    def fill_disk(self, done, objective, name="filler"):
        if done == 3:
            (small_disk / name).write_bytes(bytes(shutil.disk_usage(small_disk).free))

    settings = {"max_iter": 6, "tol": 0, "random_state": 0}
    places = {"checkpoint": small_disk / "saved", "work_dir": small_disk if full == "scratch" else tmp_path}
    with in_blocks(20), dask.config.set({"dmvf.checkpoint-seconds": 0}):
        expected = kind(3, **settings).fit(lce_case()[0])
        with monkeypatch.context() as patch:
            patch.setattr("dmvf.base.progress.Progress.advance", fill_disk)
            with pytest.raises(errors.StorageError, match=f"{small_disk}.*disk is full"):
                kind(3, **settings, **places).fit(lce_case()[0])
        fill_disk(None, 3, None, "more")
        with pytest.raises(errors.StorageError, match="disk is full"):
            expected.save(small_disk / "model")
        assert sorted(os.listdir(small_disk)) == ["filler", "more", "saved"]
        assert dmvf.inspect(small_disk / "saved", verify=True)["n_iter"] == 2
        (small_disk / "filler").unlink()
        (small_disk / "more").unlink()
        resumed = kind(3, **settings, **places).fit(lce_case()[0])
    assert resumed.objective_history_.tobytes() == expected.objective_history_.tobytes()


def test_everything_on_s3_and_no_secret_anywhere(s3, dask_processes, tmp_path):
    from dmvf.storage import files

    secret, cluster = (
        os.environ["AWS_SECRET_ACCESS_KEY"],
        trials.cluster_option(trials.joining(dask_processes), tmp_path),
    )
    for method in ("lce", "deepmvc"):
        on_disk, on_s3 = ([*trials.write_job(method, place), cluster, "--max-iter=4"] for place in (tmp_path, s3))
        Command(*on_disk, "-o", tmp_path / method).finish()
        command = Command(*on_s3, "-o", f"{s3}/{method}")
        command.read_until("iteration 1/")
        command.terminate()
        log = command.finish(143) + Command(*on_s3, "-o", f"{s3}/{method}").finish()
        assert "resuming" in log
        assert secret not in log
        trials.assert_identical(f"{s3}/{method}", tmp_path / method)
    left = {path.split("/")[1] for path in files.filesystem(s3).find(s3)}
    assert left == {f"{method}{end}" for method in ("deepmvc", "lce") for end in ("", "0.zarr", "1.zarr")}
    assert not any(secret.encode() in files.read(f"s3://{path}") for path in files.filesystem(s3).find(f"{s3}/lce"))
    files.remove(f"{s3}/lce0.zarr/data/c.0")
    with pytest.raises(errors.DamagedStoreError, match=r"data/c\.0 is missing"):
        dmvf.inspect(f"{s3}/lce0.zarr", verify=True)


def test_a_zarr_arrays_own_secret_stays_out_of_the_tasks(s3, client, monkeypatch):
    import zarr

    from dmvf.engine import shipping

    keys = {"key": os.environ["AWS_ACCESS_KEY_ID"], "secret": os.environ["AWS_SECRET_ACCESS_KEY"]}
    array = zarr.create_array(f"{s3}/x", data=lce_case()[0], storage_options=keys)
    assert keys["secret"].encode() in pickle.dumps(array)
    sent, pack = [], shipping.pack
    monkeypatch.setattr(shipping, "pack", lambda value, **options: sent.append(pack(value, **options)) or sent[-1])
    with in_blocks(20):
        dmvf.DeepMVC(2, max_iter=2).fit(array)
    assert len(sent) > 2
    assert keys["secret"].encode() not in pickle.dumps(sent)


def test_a_worker_with_another_version_is_named_before_the_fit(dask_processes):
    def set_version(version):
        import dmvf

        dmvf.__version__ = version

    with Client(dask_processes.address) as client, in_blocks(20):
        client.wait_for_workers(2)
        odd, fine = sorted(client.nthreads())
        client.run(set_version, "0.0.1", workers=[odd])
        with pytest.raises(errors.ClusterError, match=f"Worker {odd} has dmvf 0.0.1") as caught:
            dmvf.DeepMVC(2).fit(lce_case()[0])
        assert fine not in str(caught.value)
