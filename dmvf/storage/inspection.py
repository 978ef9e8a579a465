"""Tell what a store holds, and check all of it."""

from typing import Any

from dmvf.kernels.blocks import slices
from dmvf.storage import files, metadata
from dmvf.storage.bundles import read_bundle
from dmvf.storage.chunks import rows_per_chunk
from dmvf.storage.ids import id_slices
from dmvf.storage.opening import open_matrix
from dmvf.storage.ownership import GRAPH


def inspect(path: files.Location, *, verify: bool = False) -> metadata.Json:
    """Describe a matrix, a model or a checkpoint.

    With `verify`, also read every chunk, and raise `DamagedStoreError` at the first that is damaged.
    """
    url = files.locate(path)
    record = (metadata.read(url) or ({}, {}))[1]
    found: metadata.Json = {"path": url, "format_version": record.get("format")}
    if record.get("kind") == "model":
        found |= {key: record[key] for key in ("kind", "method", "dmvf_version", "parameters")}
        found |= {name: record["results"][name] for name in ("n_iter_", "converged_", "view_names_", "view_widths_")}
        found |= _describe_bundle(url, "model", verify)
    elif record.get("kind") == "checkpoint":
        found |= {"kind": "checkpoint", "job": record["job"], "n_iter": 0}
        if record["has_graph"]:
            found["graph"] = inspect(f"{url}/{GRAPH}", verify=verify)["shape"]
        if record["state"]:
            found |= _describe_bundle(f"{url}/{record['state']}", "state", verify)
            found["n_iter"] = found["arrays"]["history"]["shape"][0]
    elif record.get("kind") == "views":
        found |= {"kind": "views", "has_labels": record["labels"]}
        found |= {name: inspect(f"{url}/{name}", verify=verify) for name in record["views"]}
    else:
        matrix = open_matrix(url)
        found |= {
            "kind": "sparse matrix" if matrix.is_sparse else "dense matrix",
            "shape": list(matrix.shape),
            "dtype": matrix.dtype.name,
            "stored_values": matrix.n_values,
            "bytes": matrix.nbytes,
            "has_row_ids": matrix.row_ids is not None,
            "has_column_ids": matrix.column_ids is not None,
        }
        for ids in (matrix.row_ids, matrix.column_ids):
            if verify and ids is not None:
                _read_all(ids)
        for _ in matrix.stream() if verify else ():
            pass
    if verify:
        found["verified"] = "every checksum matches" if record else "readable; other programs' stores may omit chunks"
    return found


def _read_all(array: Any) -> None:
    is_text = array.dtype == object
    for rows in id_slices(array) if is_text else slices(len(array), rows_per_chunk(array.shape[1:], array.dtype)):
        array[rows]


def _describe_bundle(url: str, kind: str, verify: bool) -> metadata.Json:
    _, arrays = read_bundle(url, kind)
    for array in arrays.values() if verify else ():
        _read_all(array)
    return {"arrays": {name: {"shape": list(a.shape), "dtype": a.dtype.name} for name, a in arrays.items()}}
