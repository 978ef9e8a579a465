"""A cluster of pods. Dask's Kubernetes operator runs them and replaces those that are lost."""

import logging
import uuid
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any

from dask_kubernetes.operator import KubeCluster, make_cluster_spec
from tornado.ioloop import IOLoop

from dmvf.cluster.config import Config, check_keys
from dmvf.cluster.endpoint import Endpoint
from dmvf.cluster.supervisor import DEATH_TIMEOUT, PRIVATE_HTTP
from dmvf.errors import InputError

logger = logging.getLogger(__name__)

OPTIONS = ("image", "namespace", "env", "resources", "idle_timeout", "volumes", "volume_mounts")
# The pod's probes need /health. The other pages are unauthenticated, so they are left out.
HEALTH_ONLY = {"name": "DASK_DISTRIBUTED__SCHEDULER__HTTP__ROUTES", "value": "['distributed.http.health']"}


@asynccontextmanager
async def launch(config: Config) -> AsyncIterator[Endpoint]:
    cluster = KubeCluster(
        custom_cluster_spec=cluster_spec(config),
        namespace=config.options.get("namespace"),
        resource_timeout=config.timeout,
        shutdown_on_close=True,
        asynchronous=True,
        loop=IOLoop.current(),
        quiet=True,
    )
    try:
        await cluster
        yield Endpoint(cluster.scheduler_address, config.workers or 1)
    finally:
        try:
            await cluster.close(timeout=DEATH_TIMEOUT)
        except Exception as error:
            logger.warning("Could not delete the DaskCluster %s: %s", cluster.name, config.describe(error))


def cluster_spec(config: Config) -> dict[str, Any]:
    """Return a `DaskCluster` resource that exposes nothing outside the Kubernetes cluster."""
    options = config.options
    check_keys(options, OPTIONS)
    if "image" not in options:
        raise InputError("A kubernetes cluster needs the option `image`: one with this version of dmvf.")
    env = options.get("env", [])
    if isinstance(env, Mapping):
        env = [{"name": name, "value": str(value)} for name, value in env.items()]
    size = {"cpu": str(config.threads), "memory": str(config.memory)}

    resource = make_cluster_spec(
        name=f"dmvf-{uuid.uuid4().hex[:12]}",
        image=options["image"],
        n_workers=config.workers or 1,
        resources=options.get("resources", {"requests": size, "limits": size}),
        env=env,
        scheduler_service_type="ClusterIP",
        # The operator deletes an idle cluster, which is what a killed driver leaves.
        idle_timeout=options.get("idle_timeout", max(600, round(config.timeout))),
    )
    pods = [resource["spec"][role]["spec"] for role in ("scheduler", "worker")]
    for pod in pods:
        pod["volumes"] = options.get("volumes", [])
        pod["containers"][0]["volumeMounts"] = options.get("volume_mounts", [])
    scheduler, worker = (pod["containers"][0] for pod in pods)
    scheduler["args"] = ["dask", "scheduler", "--host=0.0.0.0", "--no-dashboard"]
    scheduler["env"] = [*env, HEALTH_ONLY]
    worker["args"] = [
        "dask",
        "worker",
        "--name=$(DASK_WORKER_NAME)",
        f"--nthreads={config.threads}",
        f"--memory-limit={config.memory}",
        "--no-dashboard",
        f"--dashboard-address={PRIVATE_HTTP['dashboard_address']}",
    ]
    del worker["ports"]
    return resource
