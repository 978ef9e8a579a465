"""Real servers for the tests, on loopback, on free ports and in temporary folders.

`.ci/install-servers` installs them. A missing one skips its tests, or fails them where CI is set.
"""

import getpass
import http.client
import http.server
import ipaddress
import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path

import psutil
import pytest

LOOPBACK = "127.0.0.1"


def unavailable(reason):
    if os.environ.get("CI"):
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


def need_program(name):
    """Return the path of a program. Servers live in sbin, which a user's PATH may lack."""
    path = shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin")
    return path or unavailable(f"{name} is not installed; .ci/install-servers installs it")


def need_package(name, extra):
    if find_spec(name) is None:
        unavailable(f'{name} is not installed; pip install ".[{extra}]" installs it')


def free_ports(count):
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server((LOOPBACK, 0))) for _ in range(count)]
        return [server.getsockname()[1] for server in sockets]


def accepts(port, host=LOOPBACK):
    with socket.socket() as probe:
        return probe.connect_ex((host, port)) == 0


def wait_until(condition, timeout=60):
    """Return the first true result of `condition()`."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"{condition} was not true within {timeout} s")
        time.sleep(0.05)
    return result


def is_alive(process):
    """Whether a psutil process runs. In a container, nothing may reap an orphan."""
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def listening(processes):
    """Return the (host, port) pairs on which these psutil processes accept TCP connections."""
    connections = (connection for process in processes for connection in process.net_connections("tcp"))
    return {tuple(c.laddr) for c in connections if c.status == psutil.CONN_LISTEN}


def kill_tree(process):
    """SIGKILL a process that `Servers.start` returned, and its descendants."""
    if process.poll() is None:
        for member in [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                member.kill()
        process.wait()


class Servers(ExitStack):
    """Processes that share a temporary folder, and are killed on exit."""

    address = LOOPBACK

    def __init__(self, parent=None):
        super().__init__()
        # Not pytest's folder, whose path can be too long for a Unix socket.
        temporary = tempfile.TemporaryDirectory(prefix="dmvf-", dir=parent, ignore_cleanup_errors=True)
        self.folder = Path(self.enter_context(temporary))
        self.processes = []

    def start(self, *command, ready=lambda: True, env=None):
        """Start a server and wait until `ready()`. If it is never ready, show its log."""
        log = self.folder / f"{Path(command[0]).name}-{len(self.processes)}.log"
        with log.open("w") as output:
            process = subprocess.Popen(
                self.command_line(*command),
                cwd=self.folder,
                env=os.environ | (env or {}),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        self.processes.append(process)
        self.callback(self.stop, process)
        try:
            wait_until(lambda: process.poll() is not None or ready())
        except TimeoutError:
            self.stop(process)
        if process.poll() is not None:
            pytest.fail(f"{command[0]} did not start:\n{log.read_text()[-3000:]}", pytrace=False)
        return process

    def stop(self, process):
        kill_tree(process)

    def command_line(self, *command):
        return command

    def accepts(self, port):
        return accepts(port)

    def check_private(self):
        ports = listening(psutil.Process(process.pid) for process in self.processes)
        assert all(ipaddress.ip_address(host).is_loopback for host, _ in ports), ports


class DaskProcesses:
    """`dask scheduler` and one-thread `dask worker` processes. No nanny restarts a killed worker."""

    def __init__(self, servers, scheduler_arguments=(), worker_arguments=()):
        self.servers, self.worker_arguments = servers, worker_arguments
        self.scheduler_file = servers.folder / "scheduler.json"
        self.workers = []
        self.scheduler = self._dask("scheduler", "--port=0", *scheduler_arguments, ready=self._read_address)
        self.address = self._read_address()

    def add_worker(self, memory="1GB", env=None):
        """Start a worker and return its `Popen`, without waiting for it to connect."""
        arguments = ["--no-nanny", "--nthreads=1", f"--memory-limit={memory}", "--local-directory=."]
        self.workers.append(self._dask("worker", *arguments, *self.worker_arguments, env=env))
        return self.workers[-1]

    def kill_worker(self, index=0):
        """SIGKILL one of the running `workers`."""
        kill_tree(self.workers.pop(index))

    def kill_all_workers(self):
        while self.workers:
            self.kill_worker()

    def _dask(self, role, *arguments, env=None, **waiting):
        private = [f"--host={LOOPBACK}", "--no-dashboard", f"--dashboard-address={LOOPBACK}:0"]
        command = [sys.executable, "-m", "dask", role, f"--scheduler-file={self.scheduler_file}", *private]
        # As a nanny would, keep BLAS to one thread. The path lets tasks be defined in test modules.
        defaults = {"OMP_NUM_THREADS": "1", "PYTHONPATH": str(Path(__file__).parents[1])}
        return self.servers.start(*command, *arguments, env=defaults | (env or {}), **waiting)

    def _read_address(self):
        with suppress(FileNotFoundError, json.JSONDecodeError):
            return json.loads(self.scheduler_file.read_text())["address"]


@pytest.fixture
def dask_processes():
    """A `DaskProcesses` with two workers, which may still be connecting."""
    with Servers() as servers:
        cluster = DaskProcesses(servers)
        cluster.add_worker()
        cluster.add_worker()
        yield cluster


SLURM_CONF = """\
ClusterName=test
SlurmctldHost={host}({address})
SlurmctldPort={controller_port}
SlurmdPort={node_port}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
KillWait=2
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
NodeName={host} NodeAddr={address} CPUs=8 RealMemory=16000
PartitionName=main Nodes=ALL Default=YES
PartitionName=closed Nodes=ALL State=DOWN
"""


def output_of(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def slurm_jobs():
    """Return the ids of the jobs that wait, run or are ending in the `slurm` fixture."""
    return output_of("squeue", "--noheader", "--format=%i").split()


@pytest.fixture(scope="session")
def slurm_server():
    munged, controller, node, _ = map(need_program, ["munged", "slurmctld", "slurmd", "sbatch"])
    need_package("dask_jobqueue", "jobqueue")
    host = socket.gethostname().partition(".")[0]
    address = socket.gethostbyname(socket.gethostname())
    if not ipaddress.ip_address(address).is_loopback:
        unavailable(f"SLURM listens on the address of {host}, which /etc/hosts must map to loopback")

    with Servers() as servers:
        folder = servers.folder
        folder.chmod(0o755)
        (folder / "munge.key").touch(mode=0o600)
        (folder / "munge.key").write_bytes(secrets.token_bytes(128))
        files = [f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "seed")]
        munge_socket = folder / "munge.socket"
        servers.start(munged, "--foreground", f"--socket={munge_socket}", *files, ready=munge_socket.exists)

        controller_port, node_port = free_ports(2)
        conf = folder / "slurm.conf"
        ports = {"controller_port": controller_port, "node_port": node_port}
        user = getpass.getuser()
        conf.write_text(SLURM_CONF.format(host=host, address=address, folder=folder, user=user, **ports))
        env = {"SLURM_CONF": str(conf)}
        state = ["env", f"SLURM_CONF={conf}", "sinfo", "--noheader", "--partition=main", "--format=%T"]
        servers.start(controller, "-D", env=env, ready=lambda: accepts(controller_port, address))
        servers.start(node, "-D", env=env, ready=lambda: output_of(*state).strip() == "idle")
        servers.check_private()
        yield conf


@pytest.fixture
def slurm(slurm_server, tmp_path_factory, monkeypatch):
    """A config for two workers on a SLURM of one host. Jobs sent to the queue `closed` never start."""
    monkeypatch.setenv("SLURM_CONF", str(slurm_server))
    folder = str(tmp_path_factory.mktemp("slurm"))
    folders = dict.fromkeys(["shared_temp_directory", "log_directory", "local_directory"], folder)
    options = {"interface": "lo", **folders}
    yield {"kind": "slurm", "workers": 2, "memory": "1GB", "timeout": 60, "options": options}
    if jobs := slurm_jobs():
        output_of("scancel", *jobs)
        wait_until(lambda: not slurm_jobs())


SSHD_CONFIG = """\
ListenAddress {address}:{port}
HostKey {folder}/host
AuthorizedKeysFile {folder}/user.pub
PidFile none
StrictModes no
UsePAM no
PasswordAuthentication no
KbdInteractiveAuthentication no
DisableForwarding yes
Subsystem sftp internal-sftp
"""


def start_sshd(servers, port, settings=""):
    """Start OpenSSH's server. Its folder gets the key `user`, which it admits, and `known_hosts`."""
    sshd, keygen = map(need_program, ["sshd", "ssh-keygen"])
    need_package("asyncssh", "ssh")
    folder, address = servers.folder, servers.address
    for key in ("host", "user"):
        output_of(keygen, "-t", "ed25519", "-N", "", "-f", folder / key)
    (folder / "known_hosts").write_text(f"[{address}]:{port} {(folder / 'host.pub').read_text()}")
    (folder / "config").write_text(SSHD_CONFIG.format(address=address, port=port, folder=folder) + settings)
    return servers.start(sshd, "-D", "-e", "-f", folder / "config", ready=lambda: servers.accepts(port))


def ssh_login(port, keys, known_hosts):
    """Return `connect_options` that ignore the user's own SSH settings and agent."""
    files = {"client_keys": list(map(str, keys)), "known_hosts": str(known_hosts)}
    return {"port": port, **files, "config": None, "agent_path": None}


@pytest.fixture(scope="session")
def sshd_server():
    if os.geteuid() == 0:
        # sshd needs this empty folder, which its system service would have made.
        Path("/run/sshd").mkdir(mode=0o755, exist_ok=True)
    with Servers() as servers:
        (port,) = free_ports(1)
        start_sshd(servers, port)
        servers.check_private()
        yield servers.folder, port


@pytest.fixture
def sshd(sshd_server, tmp_path_factory):
    """A config for two workers started through OpenSSH's server."""
    folder, port = sshd_server
    options = {
        "hosts": [LOOPBACK],
        "interface": "lo",
        "local_directory": str(tmp_path_factory.mktemp("ssh")),
        "connect_options": ssh_login(port, [folder / "user"], folder / "known_hosts"),
    }
    return {"kind": "ssh", "workers": 2, "memory": "1GB", "timeout": 60, "options": options}


@pytest.fixture
def sftp(sshd_server, tmp_path, monkeypatch):
    """The URL of an empty folder on OpenSSH's server."""
    import fsspec

    need_package("paramiko", "test")
    folder, port = sshd_server
    login = {"key_filename": str(folder / "user"), "allow_agent": False, "look_for_keys": False}
    monkeypatch.setitem(fsspec.config.conf, "sftp", login)
    (tmp_path / "sftp").mkdir()
    return f"sftp://{getpass.getuser()}@{LOOPBACK}:{port}{tmp_path}/sftp"


@contextmanager
def serving(answer):
    """Yield the URL of a web server. `answer(request, body)` returns a status, headers and a body."""

    class Handler(http.server.BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def respond(self):
            status, headers, body = answer(self, self.rfile.read(int(self.headers.get("Content-Length", 0))))
            self.send_response_only(status)
            for name, value in {"Content-Length": len(body), **headers, "Connection": "close"}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else body)

        do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = respond

    with http.server.ThreadingHTTPServer((LOOPBACK, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://{LOOPBACK}:{server.server_port}"
        server.shutdown()


def start_s3(servers):
    """Start SeaweedFS, and return the environment that leads a client to it and nowhere else."""
    weed = need_program("weed")
    need_package("s3fs", "s3")
    folder = servers.folder
    keys = {"accessKey": secrets.token_hex(10), "secretKey": secrets.token_hex(20)}
    identity = {"name": "test", "credentials": [keys], "actions": ["Admin", "Read", "Write", "List"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    parts = ("master", "volume", "filer", "s3")
    flags = [f"{part}.{port}" for part in parts for port in ("port", "port.grpc")]
    ports = dict(zip(flags, free_ports(len(flags)), strict=True))
    servers.start(
        weed,
        "server",
        "-s3",
        f"-dir={folder}",
        f"-ip={servers.address}",
        f"-ip.bind={servers.address}",
        *(f"-{flag}={port}" for flag, port in ports.items()),
        f"-s3.config={folder}/s3.json",
        "-s3.port.iceberg=0",
        f"-s3.localSocket={folder}/s3.socket",
        f"-filer.localSocket={folder}/filer.socket",
        "-master.telemetry=false",
        "-master.raftHashicorp",
        "-master.electionTimeout=1s",
        # Each bucket takes several volumes, and by default there are only eight.
        "-master.volumeSizeLimitMB=256",
        "-volume.max=2000",
        "-volume.minFreeSpace=0",
        ready=lambda: servers.accepts(ports["s3.port"]),
    )
    return {
        "AWS_ACCESS_KEY_ID": keys["accessKey"],
        "AWS_SECRET_ACCESS_KEY": keys["secretKey"],
        "AWS_ENDPOINT_URL": f"http://{servers.address}:{ports['s3.port']}",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }


@pytest.fixture(scope="session")
def s3_server():
    with Servers() as servers:
        environment = start_s3(servers)
        servers.check_private()
        yield environment


@pytest.fixture
def s3(s3_server, monkeypatch):
    """The URL of a new, empty bucket. The credentials are in the environment of processes started later."""
    import fsspec
    import s3fs

    # The user's own settings could point the tests at a real service.
    for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_S3"))]:
        monkeypatch.delenv(name)
    monkeypatch.delitem(fsspec.config.conf, "s3", raising=False)
    for name, value in s3_server.items():
        monkeypatch.setenv(name, value)
    s3fs.S3FileSystem.clear_instance_cache()
    url = f"s3://test-{secrets.token_hex(6)}"
    s3fs.S3FileSystem().mkdir(url)
    yield url
    s3fs.S3FileSystem.clear_instance_cache()


@pytest.fixture
def s3_through(s3, s3_server, monkeypatch):
    """Call this with `meddle(request, forward)` to put a proxy before the S3 server. `forward()` gives its answer."""
    import s3fs

    def forward(request, body):
        server = http.client.HTTPConnection(s3_server["AWS_ENDPOINT_URL"].removeprefix("http://"))
        server.request(request.command, request.path, body, dict(request.headers))
        with server.getresponse() as answer:
            headers = {name: value for name, value in answer.getheaders() if name != "Transfer-Encoding"}
            return answer.status, headers, answer.read()

    def start(meddle):
        url = stack.enter_context(serving(lambda request, body: meddle(request, lambda: forward(request, body))))
        monkeypatch.setenv("AWS_ENDPOINT_URL", url)
        s3fs.S3FileSystem.clear_instance_cache()

    with ExitStack() as stack:
        yield start


@pytest.fixture
def small_disk(tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    if not shutil.which("mount") or subprocess.run(["mount", "-t", "tmpfs", "-o", "size=2m", "none", disk]).returncode:
        unavailable("a full disk is made by mounting a small tmpfs, which needs root on Linux")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)
