"""Find the launcher for a kind of cluster."""

import signal
from contextlib import AbstractAsyncContextManager
from importlib import import_module
from importlib.util import find_spec

from dmvf.cluster.config import Config
from dmvf.cluster.endpoint import Endpoint
from dmvf.errors import ClusterError

# For each kind: its module and the packages it needs, which the extra of the same name installs.
LAUNCHERS: dict[str, tuple[str, list[str]]] = {
    "local": ("local", []),
    "scheduler": ("existing", []),
    "ssh": ("ssh", ["asyncssh", "cryptography"]),
    "slurm": ("jobqueue", ["dask_jobqueue", "cryptography"]),
    "pbs": ("jobqueue", ["dask_jobqueue", "cryptography"]),
    "kubernetes": ("kubernetes", ["dask_kubernetes"]),
}


def launcher(config: Config) -> AbstractAsyncContextManager[Endpoint]:
    """Return a context that runs the cluster. Nothing starts until it is entered."""
    name, packages = LAUNCHERS[config.kind]
    for package in packages:
        if find_spec(package) is None:
            raise ClusterError(
                f"A cluster of kind {config.kind} needs the package {package}. "
                f'In a clone of dmvf, run: pip install ".[{name}]"'
            )
    on_interrupt = signal.getsignal(signal.SIGINT)
    module = import_module(f"{__package__}.{name}")
    # Importing dask-jobqueue installs a handler that turns Ctrl-C into a successful exit.
    if signal.getsignal(signal.SIGINT) is not on_interrupt:
        signal.signal(signal.SIGINT, on_interrupt)
    return module.launch(config)
