"""Named arrays and a JSON record in one Zarr group: the form of saved models and checkpoints. No pickle."""

from collections.abc import Mapping
from typing import Any

from dmvf.errors import InputError
from dmvf.storage import metadata
from dmvf.storage.chunks import write_array
from dmvf.storage.ids import id_blocks, open_array, write_ids


def write_bundle(url: str, kind: str, record: metadata.Json, arrays: Mapping[str, Any]) -> None:
    for name, array in arrays.items():
        if array.dtype == object:
            write_ids(f"{url}/{name}", id_blocks(array))
        else:
            write_array(f"{url}/{name}", array)
    metadata.write(url, {"node_type": "group"}, {"kind": kind, "arrays": list(arrays), **record})


def read_bundle(url: str, kind: str) -> tuple[metadata.Json, dict[str, Any]]:
    own = metadata.read(url)
    if own is None or own[1]["kind"] != kind:
        raise InputError(f"{url} is not a dmvf {kind}. `dmvf inspect` tells what it is.")
    record = own[1]
    return record, {name: open_array(f"{url}/{name}") for name in record["arrays"]}
