"""Named arrays and a JSON record in one Zarr group: the form of saved models and checkpoints. No pickle."""

from collections.abc import Iterable, Mapping
from typing import Any

from dmvf.errors import DamagedStoreError, InputError
from dmvf.storage import metadata
from dmvf.storage.chunks import ChunkedArray, write_array
from dmvf.storage.ids import id_blocks, open_array, write_ids


def write_bundle(url: str, kind: str, record: metadata.Json, arrays: Mapping[str, Any]) -> None:
    written = [
        write_ids(f"{url}/{name}", id_blocks(array)) if array.dtype == object else write_array(f"{url}/{name}", array)
        for name, array in arrays.items()
    ]
    own = {"kind": kind, "arrays": list(arrays), "digests": _digests(written)}
    metadata.write(url, {"node_type": "group"}, {**own, **record})


def read_bundle(url: str, kind: str) -> tuple[metadata.Json, dict[str, Any]]:
    own = metadata.read(url)
    if own is None or own[1]["kind"] != kind:
        raise InputError(f"{url} is not a dmvf {kind}. `dmvf inspect` tells what it is.")
    record = own[1]
    arrays = {name: open_array(f"{url}/{name}") for name in record["arrays"]}
    require_unchanged(url, record, _digests(arrays.values()))
    return record, arrays


def require_unchanged(url: str, record: metadata.Json, digests: list[int] | None = None) -> None:
    """Refuse a bundle that was replaced while it was opened, which could mix two. Older ones list no digests."""
    if digests is not None and "digests" in record:
        is_same = digests == record["digests"]
    else:
        is_same = metadata.read_part(url)[1] == record
    if not is_same:
        raise DamagedStoreError(
            f"{url} does not hold the arrays that it listed. If it was replaced just now, open it again. "
            "Otherwise it is damaged: restore it, or write it again."
        )


def chunked_parts(array: Any) -> dict[str, ChunkedArray]:
    """Return a stored array itself, or the arrays that stored text is made of, by their attributes' names."""
    if isinstance(array, ChunkedArray):
        return {"": array}
    return {name: part for name, part in vars(array).items() if isinstance(part, ChunkedArray)}


def _digests(arrays: Iterable[Any]) -> list[int]:
    return [digest for array in arrays for digest in sorted(part.digest for part in chunked_parts(array).values())]
