"""One network for all these tests: a driver, a scheduler, three workers and an S3 server, each on its own host."""

import os
import secrets
import sys

import pytest

from tests.hosts.driver import Driver
from tests.hosts.jobs import METHODS, WORKERS, on_threads
from tests.hosts.network import DATA, Network
from tests.servers import start_s3

# Dask waits 30 s for a silent host, and allows no less than 11 s.
_TIMEOUTS = {"DASK_DISTRIBUTED__COMM__TIMEOUTS__TCP": "11s", "DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "8s"}


class Cluster:
    """`dask scheduler`, and `dask worker` on each worker's host. No nanny restarts one."""

    def __init__(self, network):
        self._hosts, self._workers = network.hosts, {}
        scheduler = network.hosts["scheduler"]
        self._dask(scheduler, "scheduler", "--port=8786", ready=lambda: scheduler.accepts(8786))
        self._address = f"tcp://{scheduler.address}:8786"
        self.config = {"kind": "scheduler", "workers": 3, "timeout": 60, "options": {"address": self._address}}
        self.restart(*WORKERS)

    def restart(self, *names):
        for name in names:
            if name in self._workers:
                self._hosts[name].stop(self._workers[name])
            options = ["--no-nanny", "--nthreads=1", "--memory-limit=2GB"]
            self._workers[name] = self._dask(self._hosts[name], "worker", self._address, *options)

    def _dask(self, host, *arguments, **waiting):
        private = [f"--host={host.address}", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
        return host.start(sys.executable, "-m", "dask", *arguments, *private, **waiting)


@pytest.fixture(scope="package")
def network():
    with pytest.MonkeyPatch.context() as patch, Network() as network:
        # The user's own settings could name another service.
        for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_S3", "DASK_"))]:
            patch.delenv(name)
        network.environment |= _TIMEOUTS
        for name in ("driver", "scheduler", "storage", *WORKERS):
            network.add_host(name)
        network.environment |= start_s3(network.hosts["storage"])
        yield network


@pytest.fixture(scope="package")
def driver(network):
    return Driver(network.hosts["driver"])


@pytest.fixture(scope="package")
def cluster(network):
    return Cluster(network)


@pytest.fixture(scope="package")
def expected(driver):
    """Each method's results on threads. Fitting them also compiles the kernels, once for all hosts."""
    return {method: driver.call(on_threads, method) for method in METHODS}


@pytest.fixture
def folder(network):
    """A path that only the driver has."""
    network.hosts["driver"].outside(path := DATA / secrets.token_hex(4)).mkdir()
    return path


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """Show the hosts' logs with a failure."""
    report = yield
    if report.failed and (network := getattr(item, "funcargs", {}).get("network")):
        for name, host in network.hosts.items():
            for log in sorted(host.folder.glob("python*.log")):
                report.sections.append((f"{name}: {log.name}", log.read_text()[-2000:]))
    return report
