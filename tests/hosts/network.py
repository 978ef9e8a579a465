"""Test hosts: Linux namespaces on a bridge, with no route to anywhere else.

The namespaces have no names, so runs cannot collide. Each lasts as long as its first process, which reads a pipe
from this one. So even if the tests are killed, the kernel ends every process of a host and removes its links.
"""

import os
import subprocess
import sys
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

import dmvf
from tests.servers import Servers, need_program, output_of, unavailable, wait_until

_REPOSITORY = Path(__file__).parents[2]
# Every host has its own folder at this path.
DATA = Path("/tmp/data")

# A host gets its own /tmp, with only its folder and what Python needs of the machine's. The rest of the disk is
# read-only, but for the compiled kernels.
_BOOT = """
name=$1 folder=$2 kernels=$3
shift 3
show() {
    case $2 in /tmp/*) place=$folder$2 ;; *) place=$2 ;; esac
    mkdir -p "$place"
    mount --bind -o "$1" "$2" "$place"
}
for path; do show ro "$path"; done
show rw "$kernels"
show rw "$folder"
mount --rbind "$folder/tmp" /tmp
mount --bind "$folder/hosts" /etc/hosts
mount -t tmpfs none /dev/shm
mount -t tmpfs -o mode=755 none /run
mkdir /run/sshd
mount -o remount,bind,ro /
hostname "$name"
echo ready
exec cat
"""


@dataclass(frozen=True)
class Traffic:
    """Bytes through a host's interface."""

    received: int
    sent: int

    def __sub__(self, earlier):
        return Traffic(self.received - earlier.received, self.sent - earlier.sent)

    @property
    def total(self):
        return self.received + self.sent


class Host(Servers):
    """Servers in namespaces of their own. `folder` has the same path inside and outside."""

    def __init__(self, network, name, address):
        super().__init__(network.folder)
        self.network, self.name, self.address = network, name, address
        self.outside(DATA).mkdir(parents=True)
        (self.folder / "hosts").write_text(f"127.0.0.1 localhost\n{address} {name}\n")

    def boot(self):
        python = {Path(sys.prefix), Path(sys.base_prefix), _REPOSITORY, Path(sys.pycache_prefix or _REPOSITORY)}
        kernels = Path(os.environ.get("NUMBA_CACHE_DIR") or Path(dmvf.__file__).parent).absolute()
        kernels.mkdir(parents=True, exist_ok=True)
        arguments = [self.name, self.folder, kernels, *sorted(python)]
        self.pid = _hold(self, ["--mount", "--uts", "--ipc", "--mount-proc"], _BOOT, *arguments)

    def outside(self, path):
        """Return where this process finds a path under the host's /tmp."""
        return self.folder / path.relative_to("/")

    def command_line(self, *command):
        variables = [f"{name}={value}" for name, value in self.network.environment.items()]
        spaces = ["--net", "--pid", "--mount", "--uts", "--ipc"]
        return ["nsenter", f"--target={self.pid}", *spaces, "env", f"--chdir={self.folder}", *variables, *command]

    def stop(self, process):
        """Kill what `nsenter` runs, and let it reap that. A namespace cannot end while it has a zombie."""

        def has_ended():
            with suppress(psutil.NoSuchProcess):
                for member in psutil.Process(process.pid).children(recursive=True):
                    member.kill()
            return process.poll() is not None

        if process.poll() is None:
            wait_until(has_ended)

    def run(self, *command):
        return output_of(*self.command_line(*command))

    def accepts(self, port):
        return bool(self.run("ss", "--no-header", "--tcp", "--listening", f"sport = {port}"))

    def traffic(self):
        lines = Path(f"/proc/{self.pid}/net/dev").read_text().splitlines()
        counters = next(line.partition(":")[2].split() for line in lines if "eth0:" in line)
        return Traffic(int(counters[0]), int(counters[8]))

    def unplug(self):
        """Take the link down at the bridge. The host's processes live on, and nobody is told."""
        self.network.ip(f"link set dev {self.name} down")

    def plug_in(self):
        self.network.ip(f"link set dev {self.name} up")


class Network(Servers):
    """A bridge, and the hosts on it."""

    def __init__(self):
        if os.geteuid() != 0:
            unavailable("test hosts are network namespaces, which need root on Linux")
        self._ip, *_ = map(need_program, ["ip", "ss", "unshare", "nsenter", "findmnt"])
        super().__init__("/tmp")
        self.hosts = {}
        self.environment = {"TMPDIR": "/tmp", "HOME": "/tmp", "PYTHONPATH": _REPOSITORY, "OMP_NUM_THREADS": 1}

    def __enter__(self):
        with ExitStack() as on_failure:
            on_failure.push(self)
            self.pid = _hold(self, [], "echo ready; exec cat")
            self.ip("link add bridge0 type bridge", "link set bridge0 up")
            on_failure.pop_all()
        return self

    def add_host(self, name):
        host = self.hosts[name] = self.enter_context(Host(self, name, f"10.77.0.{len(self.hosts) + 1}"))
        host.boot()
        self.ip(f"link add name {name} up master bridge0 type veth peer name eth0 netns {host.pid}")
        self.ip("link set lo up", f"address add {host.address}/24 dev eth0", "link set eth0 up", on=host)
        return host

    def ip(self, *commands, on=None):
        """Run iproute2's commands beside the bridge, or on a host."""
        inside = ["nsenter", f"--target={(on or self).pid}", "--net"]
        subprocess.run([*inside, self._ip, "-batch", "-"], input="\n".join(commands), text=True, check=True)

    def traffic(self):
        return {name: host.traffic() for name, host in self.hosts.items()}


def _hold(stack, flags, script, *arguments):
    """Run `script` as the first process of new namespaces, until `stack` closes. Returns its process ID."""
    command = ["unshare", "--net", "--pid", "--fork", "--kill-child", *flags, "sh", "-ec", script, "sh", *arguments]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    holder = stack.enter_context(subprocess.Popen(command, text=True, **pipes))
    if (answer := holder.stdout.readline().strip()) != "ready":
        unavailable(f"namespaces cannot be made here: {answer}")
    (first,) = psutil.Process(holder.pid).children()
    return first.pid
