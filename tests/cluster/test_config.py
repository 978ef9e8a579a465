"""Configs, and the job scripts and resources made from them. Nothing here contacts a cluster."""

import shlex
import subprocess
import sys
import traceback
from importlib.resources import files
from pathlib import Path

import pytest
import yaml
from distributed import Security
from distributed.cli import dask_scheduler, dask_worker

from dmvf.cluster import connect
from dmvf.cluster.config import KINDS, read_config
from dmvf.cluster.launchers import launcher
from dmvf.errors import ClusterError, InputError
from tests.servers import need_package

SAMPLES = Path(__file__).parents[2] / "cluster_configs"
SECRET = "correct-horse"
EXTRAS = {
    "ssh": ("asyncssh", "ssh"),
    "slurm": ("dask_jobqueue", "jobqueue"),
    "pbs": ("dask_jobqueue", "jobqueue"),
    "kubernetes": ("dask_kubernetes", "kubernetes"),
}


def sample(kind, **options):
    """Return a sample config with more options, having imported its launcher as `connect` does."""
    need_package(*EXTRAS[kind])
    given = yaml.safe_load((SAMPLES / f"{kind}.yaml").read_text())
    config = read_config(given | {"options": given["options"] | options})
    launcher(config)
    return config


def refusal(config, error=InputError):
    with pytest.raises(error) as caught, connect(config):
        pass
    assert SECRET not in "".join(traceback.format_exception(caught.value))
    return str(caught.value)


def run_python(code):
    subprocess.run([sys.executable, "-c", code], check=True)


def test_importing_does_not_import_distributed():
    run_python("import sys, dmvf.cluster; assert 'distributed' not in sys.modules")


@pytest.mark.parametrize("kind", KINDS)
def test_there_is_a_valid_sample_of_each_kind(kind):
    assert read_config(SAMPLES / f"{kind}.yaml").kind == kind


def test_sizes_and_durations_have_units():
    config = read_config({"kind": "local", "memory": "2GiB", "timeout": "2m"})
    assert (config.memory, config.timeout) == (2**31, 120)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (None, "either a cluster config or the address"),
        ({}, "There are: 'kubernetes', 'local'"),
        ({"kind": "SLRUM"}, "Did you mean 'slurm'?"),
        ({"kind": "local", "wrokers": 2}, "Did you mean 'workers'?"),
        ({"kind": "local", "workers": 0}, "`workers` must be"),
        ({"kind": "local", "threads": True}, "`threads` must be"),
        ({"kind": "local", "memory": 16}, "with a unit"),
        ({"kind": "local", "memory": SECRET}, "with a unit"),
        ({"kind": "local", "timeout": SECRET}, "positive duration"),
        ({"kind": "local", "timeout": -1}, "positive duration"),
        ({"kind": "local", "options": [SECRET]}, "must be a mapping"),
        ({"kind": "local", "options": {"host": SECRET}}, "no option 'host'"),
        ({"kind": "slurm"}, "needs each worker's `memory`"),
        ({"kind": "scheduler", "memory": "1GB"}, "already running"),
        ({"kind": "scheduler"}, "either its `address` or"),
        ({"kind": "scheduler", "options": {"address": "127.0.0.1:1", "tls_client_key": SECRET}}, "tls_ca"),
    ],
)
def test_bad_configs_are_refused(config, message):
    assert message in refusal(config)


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("ssh", {}, "needs the option `hosts`"),
        ("ssh", {"hosts": "127.0.0.1"}, "list of strings"),
        ("ssh", {"hosts": ["127.0.0.1"], "connect_options": {"pasword": SECRET}}, "mean 'password'?"),
        ("ssh", {"hosts": ["127.0.0.1"], "forward_env": [f"TOKEN={SECRET}"]}, "TOKEN, which is not set"),
        ("slurm", {"qeue": "main"}, "Did you mean 'queue'?"),
        ("slurm", {"security": False}, "no option 'security'"),
        ("slurm", yaml.safe_load("walltime: 10:00:00"), "in quotes"),
        ("pbs", {"job_script_prologue": f"export TOKEN={SECRET}"}, "list of strings"),
        ("pbs", {"shared_temp_directory": __file__}, "is not a folder"),
        ("kubernetes", {}, "needs the option `image`"),
        ("kubernetes", {"scheduler_service_type": "LoadBalancer"}, "no option 'scheduler_service_type'"),
    ],
)
def test_bad_options_are_refused(kind, options, message):
    need_package(*EXTRAS[kind])
    assert message in refusal({"kind": kind, "memory": "1GB", "options": options})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"kind: ssh\npassword: *{SECRET}\n", "not valid YAML at line 2"),
        ("kind: !!python/name:os.getcwd", "not valid YAML at line 1"),
        ("", "must be a mapping"),
        (None, "No such file"),
    ],
)
def test_bad_files_are_refused(tmp_path, text, message):
    if text is not None:
        (tmp_path / "cluster.yaml").write_text(text)
    assert message in refusal(tmp_path / "cluster.yaml")


@pytest.mark.parametrize("kind", EXTRAS)
def test_a_missing_extra_gives_the_install_command(kind, monkeypatch):
    package, extra = EXTRAS[kind]
    monkeypatch.setitem(sys.modules, package, None)
    assert f'pip install ".[{extra}]"' in refusal({"kind": kind, "memory": "1GB"}, ClusterError)


def test_ctrl_c_still_raises_after_dask_jobqueue_is_imported():
    need_package(*EXTRAS["slurm"])
    run_python(
        "import signal\n"
        "from dmvf.cluster import config, launchers\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "launchers.launcher(config.read_config({'kind': 'slurm', 'memory': '1GB'}))\n"
        "assert signal.getsignal(signal.SIGINT) is signal.default_int_handler"
    )


def parsed(command, arguments):
    """Return the options as Dask's own command line reads them."""
    return command.main.make_context("dask", list(arguments)).params


@pytest.mark.parametrize(
    ("kind", "directives"),
    [
        ("pbs", ["#PBS -q fast", "#PBS -l select=1:ncpus=4:mem=15GB", "#PBS -l walltime=04:00:00"]),
        ("slurm", ["#SBATCH -p fast", "#SBATCH --cpus-per-task=4", "#SBATCH --mem=15G"]),
    ],
)
def test_job_script(kind, directives, tmp_path, monkeypatch):
    config = sample(kind, queue="fast", job_script_prologue=[f"export TOKEN={SECRET}"])
    from dmvf.cluster.jobqueue import JOBS, check_options, job_arguments

    monkeypatch.chdir(tmp_path)
    check_options(config)
    folder = tmp_path / "with space"
    folder.mkdir()
    security = Security.temporary()
    script = JOBS[kind]("tls://127.0.0.1:1", name="w", **job_arguments(config, security, folder)).job_script()

    *lines, command = script.splitlines()
    assert set(directives) <= set(lines)
    assert SECRET not in script
    assert subprocess.check_output(["sh", "-c", f"{lines[-1]}; echo $TOKEN"], text=True).strip() == SECRET
    worker = parsed(dask_worker, shlex.split(command)[3:])
    assert (worker["nthreads"], worker["memory_limit"]) == (4, "16000000000")
    assert (worker["protocol"], worker["dashboard_address"]) == ("tls", "127.0.0.1:0")
    assert Path(worker["tls_key"]).read_text() == security.tls_worker_key
    assert {path.stat().st_mode & 0o777 for path in folder.iterdir()} == {0o600}


def test_kubernetes_resource():
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    mounts = [{"name": "data", "mountPath": "/data"}]
    config = sample("kubernetes", env={"LEVEL": 3}, volumes=volumes, volume_mounts=mounts)
    import jsonschema

    from dmvf.cluster.kubernetes import cluster_spec

    resource = cluster_spec(config)
    chart = files("dask_kubernetes") / "operator/deployment/helm/dask-kubernetes-operator"
    (version,) = yaml.safe_load((chart / "crds/daskcluster.yaml").read_text())["spec"]["versions"]
    jsonschema.Draft4Validator(version["schema"]["openAPIV3Schema"]).validate(resource)

    spec = resource["spec"]
    assert (spec["worker"]["replicas"], spec["idleTimeout"]) == (8, 600)
    assert spec["scheduler"]["service"]["type"] == "ClusterIP"
    assert not any(word in str(resource) for word in ("hostPort", "nodePort", "hostNetwork", "externalIPs"))
    (scheduler,), (worker,) = (spec[role]["spec"]["containers"] for role in ("scheduler", "worker"))
    assert worker["resources"]["limits"] == {"cpu": "4", "memory": "16000000000"}
    assert (worker["env"], worker["volumeMounts"]) == ([{"name": "LEVEL", "value": "3"}], mounts)
    assert parsed(dask_scheduler, scheduler["args"][2:])["dashboard"] is False
    options = parsed(dask_worker, worker["args"][2:])
    assert (options["nthreads"], options["memory_limit"]) == (4, "16000000000")
    assert options["dashboard_address"] == "127.0.0.1:0"


def test_a_kubernetes_cluster_that_fails_to_start_is_deleted_and_tells_no_secret(monkeypatch):
    need_package(*EXTRAS["kubernetes"])
    from dask_kubernetes.operator import KubeCluster
    from distributed.deploy import Cluster

    closed = []

    async def reject(cluster):
        raise RuntimeError(f"invalid value {SECRET}")

    async def delete(cluster, timeout):
        closed.append(cluster.name)
        await Cluster._close(cluster)

    # These two are the methods that would talk to Kubernetes.
    monkeypatch.setattr(KubeCluster, "_start", reject)
    monkeypatch.setattr(KubeCluster, "_close", delete)
    config = {"kind": "kubernetes", "memory": "1GB", "options": {"image": "dmvf", "env": {"TOKEN": SECRET}}}
    assert "invalid value ***" in refusal(config, ClusterError)
    assert [name[:5] for name in closed] == ["dmvf-"]
