"""The `zarr.json` of what dmvf writes. Its attribute "dmvf" holds the format version and a checksum."""

import json
from typing import Any

import crc32c

from dmvf.errors import DamagedStoreError, InputError, MissingPathError
from dmvf.storage import files
from dmvf.storage.remote import ZARR_FILES

FORMAT_VERSION = 1
FILE_NAME = "zarr.json"
Json = dict[str, Any]


def write(url: str, node: Json, record: Json, durable: bool = False) -> None:
    """Write a Zarr node with dmvf's `record` of it. This comes last, and marks the store as finished."""
    record = {"format": FORMAT_VERSION, **record}
    attributes = {**node.get("attributes", {}), "dmvf": {**record, "checksum": _checksum(node, record)}}
    document = {"zarr_format": 3, **node, "attributes": attributes}
    files.write(f"{url}/{FILE_NAME}", json.dumps(document, indent=1).encode(), durable=durable)


def read(url: str) -> tuple[Json, Json] | None:
    """Return the Zarr node and dmvf's record, or None for a Zarr store that dmvf did not write."""
    path = f"{url}/{FILE_NAME}"
    try:
        node = json.loads(files.read(path))
        record = dict(node.get("attributes", {}).get("dmvf", {}))
    except (FileNotFoundError, NotADirectoryError):
        _require_store(url)
        return None
    except (ValueError, TypeError, AttributeError):
        raise files.damaged(path, "is not Zarr metadata") from None
    if not record:
        return None
    if isinstance(record.get("format"), int) and record["format"] > FORMAT_VERSION:
        raise InputError(
            f"{url} has format version {record['format']}, and this dmvf reads up to {FORMAT_VERSION}. Upgrade dmvf."
        )
    if record.pop("checksum", None) != _checksum(node, record):
        raise files.damaged(path, "was changed after dmvf wrote it")
    return node, record


def read_part(url: str) -> tuple[Json, Json]:
    """Read the metadata of something that a dmvf store is known to hold."""
    try:
        found = read(url)
    except MissingPathError:
        raise files.damaged(url, "is missing") from None
    if found is None:
        raise files.damaged(f"{url}/{FILE_NAME}", "was changed after dmvf wrote it")
    return found


def is_store(url: str) -> bool:
    return any(files.exists(f"{url}/{name}") for name in ZARR_FILES)


def _require_store(url: str) -> None:
    """`zarr.json` was absent a moment ago. If it is there now, a writer has just put its store in place."""
    if any(files.exists(f"{url}/{name}") for name in ZARR_FILES if name != FILE_NAME):
        return
    if files.exists(f"{url}/{FILE_NAME}"):
        raise DamagedStoreError(f"{url} was replaced while it was being opened. Open it again.")
    if not files.exists(url):
        raise MissingPathError(f"{url} does not exist. Check the path.")
    if not files.is_folder(url):
        raise InputError(f"{url} is a file, not a Zarr store. Convert it with dmvf.convert (`dmvf convert`).")
    raise DamagedStoreError(
        f"{url} has no {FILE_NAME}: it is an unfinished store, or not a Zarr store. Write it again."
    )


def _checksum(node: Json, record: Json) -> int:
    # Only what decides how bytes are read: users and tools may add attributes of their own.
    layout = [node.get(key) for key in ("node_type", "shape", "data_type", "chunk_grid")]
    return crc32c.crc32c(json.dumps([layout, record], sort_keys=True).encode())
