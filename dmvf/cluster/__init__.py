"""Start or join a Dask cluster from a short config. `distributed` is imported only by calling `connect`."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from os import PathLike
from typing import TYPE_CHECKING, Any

from dmvf.cluster.config import read_config
from dmvf.errors import InputError

if TYPE_CHECKING:
    from distributed import Client

__all__ = ["connect"]


def connect(
    config: str | PathLike[str] | Mapping[str, Any] | None = None, *, scheduler: str | None = None
) -> AbstractContextManager["Client"]:
    """Return a context manager that starts or joins a cluster and yields the active Dask client.

    Entering waits for the workers. Leaving shuts down what was started, but not a scheduler that was joined.

    Parameters
    ----------
    config : path or mapping
        A YAML file like those in `cluster_configs/`, or its contents.
    scheduler : str
        The address of a running scheduler, in place of `config`.

    Raises
    ------
    InputError
        If the config is not valid.
    ClusterError
        If the cluster does not start in time, or loses its workers for good.
    """
    from dmvf.cluster.client import open_client

    if config is not None and scheduler is None:
        return open_client(read_config(config))
    if scheduler is not None and config is None:
        return open_client(read_config({"kind": "scheduler", "options": {"address": scheduler}}))
    raise InputError("Give either a cluster config or the address of a scheduler.")
