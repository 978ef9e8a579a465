"""How the scheduler of a cluster over several hosts listens."""

from collections.abc import Mapping
from typing import Any

from distributed import Security

NETWORK_OPTIONS = ("interface", "scheduler_host", "scheduler_port")


def tls_scheduler(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the arguments of a `Scheduler` that admits only the holders of a key made for this run."""
    host = options.get("scheduler_host")
    return {
        "protocol": "tls",
        "security": Security.temporary(),
        "host": host,
        "interface": None if host else options.get("interface"),
        "port": options.get("scheduler_port", 0),
    }


def worker_keys(security: Security) -> dict[str, str]:
    """Return the contents of a worker's TLS files, named as `Security` names them."""
    return {key: getattr(security, key) for key in ("tls_ca_file", "tls_worker_cert", "tls_worker_key")}
