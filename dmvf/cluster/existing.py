"""Join a scheduler that someone else runs."""

import asyncio
import json
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

from distributed import Security

from dmvf.cluster.config import Config, check_keys
from dmvf.cluster.endpoint import Endpoint
from dmvf.errors import InputError

TLS_FILES = ("tls_ca_file", "tls_client_cert", "tls_client_key")


@asynccontextmanager
async def launch(config: Config) -> AsyncIterator[Endpoint]:
    options = config.options
    check_keys(options, ["address", "scheduler_file", *TLS_FILES])
    if bool(options.get("address")) == bool(options.get("scheduler_file")):
        raise InputError("To join a scheduler, give either its `address` or its `scheduler_file`.")
    security = read_security(options)
    address = options.get("address") or await read_address(Path(options["scheduler_file"]).expanduser())
    yield Endpoint(str(address), config.workers or 1, security)


def read_security(options: Mapping[str, Any]) -> Security | None:
    if not options.keys() & TLS_FILES:
        return None
    files = {key: Path(options.get(key, "")).expanduser() for key in TLS_FILES}
    for key, path in files.items():
        if not path.is_file():
            raise InputError(f"For TLS, the cluster option `{key}` must name an existing file.")
    return Security(require_encryption=True, **{key: str(path) for key, path in files.items()})


async def read_address(path: Path) -> str:
    """Wait for a scheduler that may still be starting. Dask's client would wait for ever."""
    while True:
        with suppress(FileNotFoundError, json.JSONDecodeError):
            return json.loads(path.read_text())["address"]
        await asyncio.sleep(0.1)
