"""The SSH launcher, with an sshd on each worker's host."""

import os
import socket
import sys
from functools import partial

from tests.hosts import jobs
from tests.servers import ssh_login, start_sshd, wait_until

PORT = 2222


def test_ssh_starts_a_worker_on_each_host_with_tls(network, driver, expected, folder, request):
    hosts, home = [network.hosts[name] for name in jobs.WORKERS], driver.host.folder
    # What a login would set up.
    variables = {"PYTHONPATH": network.environment["PYTHONPATH"]}
    variables |= {name: os.environ[name] for name in ("NUMBA_CACHE_DIR", "PYTHONPYCACHEPREFIX") if name in os.environ}
    settings = f"SetEnv {' '.join(f'{name}={value}' for name, value in variables.items())}\n"
    for host in hosts:
        request.addfinalizer(partial(host.stop, start_sshd(host, PORT, settings)))
        (home / host.name).write_bytes((host.folder / "user").read_bytes())
    (home / "known_hosts").write_text("".join((host.folder / "known_hosts").read_text() for host in hosts))

    login = ssh_login(PORT, [home / host.name for host in hosts], home / "known_hosts")
    options = {"hosts": [host.address for host in hosts], "interface": "eth0", "connect_options": login}
    config = {"kind": "ssh", "memory": "2GB", "timeout": 120, "options": options}

    def fit_both():
        with jobs.connected(config) as client:
            models = {method: jobs.fit(method, jobs.write_inputs(method, folder)) for method in jobs.METHODS}
            places = client.run(socket.gethostname) | {client.scheduler.address: socket.gethostname()}
            has_scikit_learn = client.run(lambda: "sklearn" in sys.modules)
        # The workers have gone, and the lazy results remain.
        return {method: jobs.fitted(model) for method, model in models.items()}, places, has_scikit_learn

    results, places, has_scikit_learn = driver.call(fit_both)
    for method in jobs.METHODS:
        jobs.assert_close(results[method], expected[method])
    assert {address.rpartition(":")[0]: name for address, name in places.items()} == {
        f"tls://{host.address}": host.name for host in [*hosts, driver.host]
    }
    assert not any(has_scikit_learn.values())
    for address in places:
        host, port = network.hosts[places[address]], address.rpartition(":")[2]
        wait_until(lambda host=host, port=port: not host.accepts(port))
