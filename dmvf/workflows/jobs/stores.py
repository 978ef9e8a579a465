"""The steps that write a job's matrices. Each returns their paths by role, and those it wrote as "stores"."""

import io
import zipfile
from collections.abc import Iterator
from typing import Any

import numpy as np

import dmvf
from dmvf.kernels.blocks import slices
from dmvf.storage import files
from dmvf.storage.ids import id_slices
from dmvf.storage.publishing import publish
from dmvf.storage.writing import add_ids, blocks_of, write_blocks
from dmvf.workflows.evaluating import HoldOut
from dmvf.workflows.jobs.job import Job
from dmvf.workflows.jobs.outputs import ROWS_MARK
from dmvf.workflows.values import Json

_BLOCK_BYTES = 16 << 20


def convert(job: Job, roles: list[str], resources: Json) -> Json:
    """Write the inputs aligned by ID. A Zarr store that needs no change is used where it is."""
    groups = [job.inputs[role] for role in roles if role != "graph"]
    graph = job.inputs["graph"][0] if "graph" in roles else None
    bare = {files.locate(source["path"]) for group in groups for source in group if len(source) == 1}
    found: Json = {"stores": [], "shapes": {}}
    files.make_folder(f"{job.folder}/data")
    (labels,) = job.inputs.get("labels", [None])
    with dmvf.open_files(*groups, graph=graph, label_file=labels, **job.matching, **resources) as opened:
        for role, views in zip(sorted(roles, key=lambda role: role == "graph"), opened, strict=True):
            found[role], found["shapes"][role] = [], [view.shape for view in views]
            for place, view in enumerate(views):
                is_in_place = view.name in bare and view.urls and view.urls[0].startswith(view.name)
                path = view.name if is_in_place else f"{job.folder}/data/{role}{place}.zarr"
                if not is_in_place:
                    dmvf.write_matrix(view, path, overwrite=True)
                    found["stores"].append(path)
                found[role].append(path)
    return found


def split(job: Job, data: Json) -> Json:
    """Write the training items' matrices, the test items' content as "new", and the rows of each part."""
    assert job.hold_out is not None
    times = dmvf.open_matrix(data["times"][0]) if "times" in data else None
    parts = HoldOut(**job.hold_out).split_items(data["shapes"]["content"][0][0], times)
    files.make_folder(folder := f"{job.folder}/split")
    found: Json = {"stores": [f"{folder}/rows.npz"], "items": {part: len(rows) for part, rows in parts.items()}}
    wanted = [(role, role, "train") for role in ("content", "interactions", "graph")] + [("new", "content", "test")]
    for name, role, part in wanted:
        for place, path in enumerate(data.get(role, ())):
            target = f"{folder}/{part}-{role}{place}.zarr"
            _write_rows(dmvf.open_matrix(path), parts[part], target, is_square=role == "graph")
            found.setdefault(name, []).append(target)
            found["stores"].append(target)
    _write_parts(found["stores"][0], parts)
    return found


def _write_parts(path: str, parts: Json) -> None:
    np.savez(content := io.BytesIO(), train=parts["train"], validation=parts["validation"], test=parts["test"])
    with zipfile.ZipFile(content, "a") as archive:
        archive.comment = ROWS_MARK
    files.write(path, content.getbuffer(), durable=True)


def _write_rows(matrix: Any, rows: np.ndarray, path: str, is_square: bool) -> None:
    step = max(_BLOCK_BYTES * len(matrix) // max(matrix.nbytes, 1), 1)

    def chosen(array: Any, parts: list[slice]) -> Iterator[Any]:
        for part in parts:
            if len(here := rows[slice(*np.searchsorted(rows, [part.start, part.stop]))]):
                yield array[part][here - part.start]

    # Without IDs, the items go by their rows in the whole input.
    row_ids = rows if matrix.row_ids is None else chosen(matrix.row_ids, id_slices(matrix.row_ids))
    blocks = chosen(matrix, slices(len(matrix), step))
    blocks = (block[:, rows] for block in blocks) if is_square else blocks
    with publish(path, overwrite=True) as url:
        write_blocks(url, blocks_of(blocks, matrix.name))
        add_ids(url, row_ids, None if is_square else matrix.column_ids, matrix.reading)
