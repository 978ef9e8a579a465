"""Known labels, numbers or text, in the order of the samples."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dmvf.errors import InputError, listed
from dmvf.readers.cells import looks_like_id
from dmvf.readers.formats import File
from dmvf.readers.options import Reading
from dmvf.readers.streams import decoding, plain_file
from dmvf.readers.tables import Table
from dmvf.readers.workspace import Workspace


def read_labels(path: str, row_ids: Any = None, **options: Any) -> np.ndarray:
    """Read a table's column of labels, a vector, or the labels beside a file's views, into memory.

    If the file has IDs and the samples have `row_ids`, they are matched by ID. The options are those of `convert`.
    """
    work = Workspace.taking_from(options)
    options.pop("unmatched", None)
    with work:
        file = File(path, Reading.of(options))
        labels, ids = _read_table(file.table) if file.table else _read_array(work, file)
    work.stores.remove()
    if ids is None or row_ids is None:
        return labels
    known, wanted = (pa.array(np.asarray(values[:])).cast(pa.string()) for values in (ids, row_ids))
    if len(known.unique()) < len(known):
        raise InputError(f"{file.url} has an ID more than once. Give each sample one label.")
    places = pc.index_in(wanted, known)
    if places.null_count:
        absent = wanted.filter(places.is_null())
        raise InputError(f"{file.url} has no label for {len(absent):,} samples, such as {absent[0]}. Add them.")
    return labels[places.to_numpy()]


def _read_table(table: Table) -> tuple[np.ndarray, np.ndarray | None]:
    reading = table.reading
    others = [name for name in table.names if name != reading.labels and name not in reading.ignore]
    id_names = [name for name in others if name in reading.row_id] or list(filter(looks_like_id, others))[:1]
    free = [reading.labels] if reading.labels in table.names else [name for name in others if name not in id_names]
    if len(free) != 1:
        raise InputError(
            f"{table.url} has the columns {listed(table.names)}. Name the one with the labels= (--label-name), "
            "or give a file of labels (--labels)."
        )
    names = [str(free[0]), *id_names[:1]]
    parts = [[batch.ids(name).to_numpy(zero_copy_only=False) for name in names] for batch in table.batches(names)]
    labels, *ids = map(np.concatenate, zip(*parts, strict=True))
    return labels, ids[0] if ids else None


def _read_array(work: Workspace, file: File) -> tuple[np.ndarray, Any]:
    if file.url.lower().endswith(".npy"):  # It may hold text, which no matrix does.
        with decoding(file.url):
            labels, ids = np.load(plain_file(work, file.url), allow_pickle=False), None
    else:
        views, labels = file.read(work, None, False)
        ids = None if views[0].row_ids is None else views[0].row_ids[:]
        if labels is None and len(views) == 1 and views[0].values.shape[1] == 1:
            labels = np.asarray(views[0].stored(work))
    if labels is None or labels.shape[1:] not in [(), (1,)]:
        raise InputError(f"{file.url} holds no labels. Give a file of them (--labels), or their name (--label-name).")
    return labels[:].ravel(), ids
