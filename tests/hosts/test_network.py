"""The other tests mean something only if the hosts are apart."""

import subprocess

import psutil
import pytest

from tests.hosts.network import DATA, Network
from tests.servers import is_alive


def test_hosts_share_no_disk_and_have_no_route_out(network):
    one, other = network.hosts["driver"], network.hosts["worker0"]
    paths = [DATA / "mine", "/tmp/mine", one.folder / "mine", "/dev/shm/mine"]
    one.run("touch", *paths)
    for path in paths:
        one.run("test", "-e", path)
        other.run("test", "!", "-e", path)
    with pytest.raises(subprocess.CalledProcessError) as refusal:
        one.run("touch", "/usr")
    assert "Read-only" in refusal.value.stderr
    assert [line.split()[0] for line in one.run("ip", "route").splitlines()] == ["10.77.0.0/24"]


def test_a_failure_leaves_nothing_behind():
    interfaces, before = set(psutil.net_if_addrs()), set(psutil.Process().children(recursive=True))
    with pytest.raises(KeyError), Network() as network:  # noqa: PT012
        network.add_host("one").run("setsid", "--fork", "sh", "-c", "exec sleep 600 >/dev/null 2>&1")
        started = set(psutil.Process().children(recursive=True)) - before
        assert set(psutil.net_if_addrs()) == interfaces
        raise KeyError
    assert len(started) == 5  # Two for the bridge, two for the host, and the orphan.
    assert not any(map(is_alive, started))
    assert not network.folder.exists()
