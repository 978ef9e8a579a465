"""`connect` on real processes, a real SLURM and a real SSH server."""

import asyncio
import json
import logging
import os
import re
import signal
import socket
import subprocess
import sys
import time
import traceback
from concurrent.futures import CancelledError
from pathlib import Path
from types import SimpleNamespace

import dask
import psutil
import pytest
from distributed import Client, Security, default_client

from dmvf.cluster import connect
from dmvf.errors import ClusterError
from tests.servers import (
    DaskProcesses,
    Servers,
    free_ports,
    is_alive,
    kill_tree,
    listening,
    need_package,
    output_of,
    slurm_jobs,
    wait_until,
)

SECRET = "correct-horse"


@pytest.fixture
def local(tmp_path):
    options = {"local_directory": str(tmp_path)}
    return {"kind": "local", "workers": 2, "memory": "1GB", "timeout": 60, "options": options}


@pytest.fixture(params=["local", "sshd", "slurm"])
def config(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def start_driver():
    """Start a program that connects, prints its workers' and nannies' pids, and sleeps."""
    program = (
        "import json, os, signal, sys, time\n"
        "from dmvf.cluster import connect\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))\n"
        "with connect(json.loads(sys.argv[1])) as client:\n"
        "    print(*client.run(os.getpid).values(), *client.run(os.getppid).values(), flush=True)\n"
        "    time.sleep(120)"
    )
    drivers = []

    def start(config):
        command = [sys.executable, "-c", program, json.dumps(config)]
        drivers.append(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        return drivers[-1]

    yield start
    for driver in drivers:
        kill_tree(driver)
        driver.stdout.close()


def workers_of(client):
    return [psutil.Process(pid) for pid in client.run(os.getpid).values()]


def addresses(client):
    return set(client.nthreads())


def wait_for_end(processes):
    wait_until(lambda: not any(map(is_alive, processes)), timeout=30)


def key_folders(slurm):
    return list(Path(slurm["options"]["shared_temp_directory"]).glob(".dmvf-keys-*"))


def failure_of(config):
    with pytest.raises(ClusterError) as caught, connect(config):
        pass
    return "".join(traceback.format_exception(caught.value))


def with_options(config, **options):
    return config | {"options": config["options"] | options}


def test_a_cluster_is_private_replaces_lost_workers_and_shuts_down(config, caplog, monkeypatch):
    kind = config["kind"]
    secret = {
        "local": {"env": {"TOKEN": SECRET}},
        "ssh": {"forward_env": ["TOKEN"]},
        "slurm": {"job_script_prologue": [f"export TOKEN={SECRET}"]},
    }[kind]
    monkeypatch.setenv("TOKEN", SECRET if kind == "ssh" else "")
    caplog.set_level(logging.DEBUG)
    driver = psutil.Process()
    ports_before = listening([driver])

    with connect(with_options(config, **secret)) as client:
        assert default_client() is client
        assert dask.delayed(os.getenv)("TOKEN").compute() == SECRET
        details = client.scheduler_info()["workers"].values()
        assert [(worker["nthreads"], worker["memory_limit"]) for worker in details] == [(1, 10**9)] * 2
        assert client.scheduler.address.startswith("tcp://" if kind == "local" else "tls://")

        workers = workers_of(client)
        family = {driver, *workers, *(worker.parent() for worker in workers)}
        ports = listening(family) - ports_before
        # The scheduler, two nannies, two workers, and three HTTP servers.
        assert [host for host, _ in ports] == ["127.0.0.1"] * 8
        command_lines = str([process.cmdline() for process in family])
        assert SECRET not in command_lines
        assert "PRIVATE KEY" not in command_lines

        lost = addresses(client)
        results = client.map(time.sleep, [0.3] * 6, pure=False)
        if kind == "slurm":
            assert [folder.stat().st_mode & 0o777 for folder in key_folders(config)] == [0o700]
            output_of("scancel", *slurm_jobs())
        else:
            # A worker's nanny restarts it, so over SSH kill one nanny as well.
            (workers[0].parent() if kind == "ssh" else workers[0]).kill()
            workers[1].kill()
        wait_until(lambda: len(addresses(client) - lost) == 2)
        assert client.gather(results) == [None] * 6
        workers += workers_of(client)
        family = {*family, *workers, *(worker.parent() for worker in workers[2:])}

    wait_for_end(family - {driver})
    assert listening([driver]) == ports_before
    assert SECRET not in caplog.text
    assert "PRIVATE KEY" not in caplog.text
    with pytest.raises(ValueError, match="No clients found"):
        default_client()
    if kind == "slurm":
        assert not key_folders(config)
        wait_until(lambda: not slurm_jobs(), timeout=15)


def test_workers_end_when_the_driver_is_killed(config, start_driver):
    driver = start_driver(config | {"workers": 1})
    worker, nanny = (psutil.Process(int(pid)) for pid in driver.stdout.readline().split())
    driver.kill()
    wait_for_end([worker, nanny])
    if config["kind"] == "slurm":
        wait_until(lambda: not slurm_jobs(), timeout=15)


@pytest.mark.parametrize("error", [KeyboardInterrupt, SystemExit])
def test_an_error_in_the_block_shuts_the_cluster_down(local, error):
    workers = []

    def run():
        with connect(local | {"workers": 1}) as client:
            workers.extend(workers_of(client))
            raise error

    with pytest.raises(error):
        run()
    assert [is_alive(worker) for worker in workers] == [False]


@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, -signal.SIGINT), (signal.SIGTERM, 143)])
def test_a_signal_during_start_up_cancels_the_jobs(slurm, start_driver, number, code):
    driver = start_driver(with_options(slurm, queue="closed"))
    wait_until(slurm_jobs)
    driver.send_signal(number)
    assert driver.wait(30) == code
    assert not slurm_jobs()
    assert not key_folders(slurm)


def test_a_job_cancelled_while_it_waits_is_replaced(slurm, start_driver):
    start_driver(with_options(slurm, queue="closed") | {"workers": 1})
    (job,) = wait_until(slurm_jobs)
    output_of("scancel", job)
    wait_until(lambda: set(slurm_jobs()) - {job}, timeout=20)


def test_a_failed_squeue_does_not_count_as_leaving_the_queue(slurm, tmp_path, monkeypatch):
    from dmvf.cluster.jobqueue import STATUS_COMMANDS, QueuedWorker

    def may_be_queued(job):
        worker = QueuedWorker(SimpleNamespace(job_id=job), None, STATUS_COMMANDS["slurm"])
        return asyncio.run(worker.may_be_queued())

    job = output_of("sbatch", "--parsable", "--partition=closed", "--output=/dev/null", "--wrap=true").strip()
    assert (may_be_queued(job), may_be_queued("999999")) == (True, False)
    with monkeypatch.context() as patch, socket.socket() as down:
        down.bind(("127.0.0.1", 0))  # A controller's port, on which nothing answers
        conf = re.sub(
            r"SlurmctldPort=\d+", f"SlurmctldPort={down.getsockname()[1]}", Path(os.environ["SLURM_CONF"]).read_text()
        )
        (tmp_path / "slurm.conf").write_text(f"{conf}MessageTimeout=1\n")
        patch.setenv("SLURM_CONF", str(tmp_path / "slurm.conf"))
        assert subprocess.run(["squeue"], capture_output=True).returncode
        assert may_be_queued(job)
    output_of("scancel", job)
    wait_until(lambda: not may_be_queued(job), timeout=15)


def test_local_workers_share_the_limit_of_a_nested_control_group(monkeypatch):
    monkeypatch.setattr("dmvf.engine.resources.cgroup_limits", lambda: [10**12, 900_000_000])
    with connect({"kind": "local", "workers": 1}) as client:
        assert [worker["memory_limit"] for worker in client.scheduler_info()["workers"].values()] == [900_000_000]


def test_jobs_that_never_start_time_out(slurm):
    assert "Only 0 of 2 workers connected within 2 s" in failure_of(
        with_options(slurm, queue="closed") | {"timeout": 2}
    )
    assert not slurm_jobs()


def test_a_rejected_job_is_reported(slurm):
    assert "invalid partition" in failure_of(with_options(slurm, queue="absent"))
    assert not key_folders(slurm)


def test_slurm_accepts_the_sample_batch_script(slurm):
    script = Path(__file__).parents[2] / "cluster_configs" / "fit.sbatch"
    job = output_of("sbatch", "--parsable", "--partition=closed", script).strip()
    assert "Requeue=1" in output_of("scontrol", "show", "job", job)


def test_a_refused_login_is_reported_without_the_password(sshd):
    sshd["options"]["connect_options"] |= {"client_keys": None, "password": SECRET}
    message = failure_of(sshd)
    assert "cannot log in to 127.0.0.1: Permission denied" in message
    assert SECRET not in message


def test_a_host_with_an_unknown_key_is_refused(sshd, tmp_path):
    (tmp_path / "known_hosts").touch()
    sshd["options"]["connect_options"]["known_hosts"] = str(tmp_path / "known_hosts")
    assert "Host key is not trusted" in failure_of(sshd)


def test_a_missing_remote_python_is_reported(sshd):
    assert "/absent/python" in failure_of(with_options(sshd, python="/absent/python"))


def test_a_joined_scheduler_is_left_as_it_was(dask_processes):
    def limits(dask_scheduler):
        return dask_scheduler.allowed_failures, dask_scheduler.no_workers_timeout

    options = {"scheduler_file": dask_processes.scheduler_file}
    with Client(dask_processes.address) as owner:
        before = owner.run_on_scheduler(limits)
        with connect({"kind": "scheduler", "workers": 2, "options": options}) as client:
            assert client.run_on_scheduler(limits) == (20, 300)
        with connect(scheduler=dask_processes.address) as client:
            assert default_client() is client
        assert default_client() is owner
        assert owner.run_on_scheduler(limits) == before
        assert len(addresses(owner)) == 2


def test_a_computation_fails_when_no_worker_comes_back(dask_processes):
    with Client(dask_processes.address) as owner:
        owner.wait_for_workers(2, timeout=60)

    def run():
        with connect({"kind": "scheduler", "timeout": 2, "options": {"address": dask_processes.address}}):
            dask_processes.kill_all_workers()
            dask.delayed(abs)(-1).compute()

    with pytest.raises(ClusterError, match="none came back within 2 s"):
        run()


def test_losing_a_joined_scheduler_does_not_hang(dask_processes):
    with connect(scheduler=dask_processes.address) as client:
        result = client.submit(time.sleep, 60)
        kill_tree(dask_processes.scheduler)
        with pytest.raises(CancelledError):
            result.result(timeout=20)
        lost = time.monotonic()
    assert time.monotonic() - lost < 20


def test_a_task_outlives_repeated_worker_deaths(local, tmp_path):
    deaths = tmp_path / "deaths"
    deaths.touch()

    def die_twice():
        if len(deaths.read_text()) < 2:
            deaths.write_text(deaths.read_text() + "x")
            os._exit(1)
        return deaths.read_text()

    with dask.config.set({"distributed.scheduler.allowed-failures": 1}), connect(local) as client:
        assert client.submit(die_twice).result() == "xx"


def test_joining_over_tls(tmp_path):
    need_package("cryptography", "ssh")
    security = Security.temporary()
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    cert.write_text(security.tls_client_cert)
    key.write_text(security.tls_client_key)
    tls = ["--protocol=tls", f"--tls-ca-file={cert}", f"--tls-cert={cert}", f"--tls-key={key}"]
    with Servers() as servers:
        cluster = DaskProcesses(servers, tls, tls)
        cluster.add_worker()
        config = {"kind": "scheduler", "timeout": 60, "options": {"address": cluster.address}}
        assert "TLS" in failure_of(config)
        with connect(with_options(config, tls_ca_file=cert, tls_client_cert=cert, tls_client_key=key)):
            assert dask.delayed(os.getpid)().compute() == cluster.workers[0].pid


def test_an_absent_scheduler_times_out(tmp_path):
    config = {"kind": "scheduler", "timeout": 0.5, "options": {}}
    address = f"tcp://127.0.0.1:{free_ports(1)[0]}"
    assert f"Timed out trying to connect to {address}" in failure_of(with_options(config, address=address))
    assert "not ready within" in failure_of(with_options(config, scheduler_file=tmp_path / "absent.json"))


def test_the_s3_server_needs_credentials_and_creates_conditionally(s3):
    import s3fs

    store = s3fs.S3FileSystem()
    store.pipe_file(f"{s3}/claim", b"first", mode="create")
    # s3fs raises FileExistsError only if the refusal names the condition, which this server's does not.
    with pytest.raises(OSError, match="pre-conditions"):
        store.pipe_file(f"{s3}/claim", b"second", mode="create")
    assert store.cat_file(f"{s3}/claim") == b"first"
    with pytest.raises(PermissionError):
        s3fs.S3FileSystem(anon=True).cat_file(f"{s3}/claim")
