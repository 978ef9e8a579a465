"""The three ways to read users' files: into a store, into scratch for one job, or into memory."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dmvf.base.parameters import require_choice, require_dtype
from dmvf.engine.arguments import require_same_rows
from dmvf.errors import InputError
from dmvf.kernels.blocks import cast
from dmvf.readers.aligning import UNMATCHED, align_columns, align_graph, align_labels, align_rows
from dmvf.readers.formats import File, Fitted, Source, read_files, require_named_columns
from dmvf.readers.reading import Reading
from dmvf.readers.tables.roles import Vocabulary
from dmvf.readers.views import View
from dmvf.readers.workspace import Workspace
from dmvf.storage import files, metadata
from dmvf.storage.chunks import write_array
from dmvf.storage.ids import id_blocks, write_ids
from dmvf.storage.matrices import Matrix
from dmvf.storage.opening import open_matrix
from dmvf.storage.overlap import require_apart
from dmvf.storage.publishing import publish, reserve_output
from dmvf.storage.writing import add_ids, blocks_of, write_blocks


def convert(
    source: Source | Sequence[Source],
    path: files.Location,
    *,
    like: Any = None,
    unmatched: str = "error",
    dtype: Any = None,
    overwrite: bool = False,
    max_memory: str | int | None = None,
    n_jobs: int | None = None,
    work_dir: files.Location | None = None,
    **reading: Any,
) -> Matrix | list[Matrix]:
    """Write users' files as Zarr, with their IDs, and return the result opened.

    Parameters
    ----------
    source : path, URL, data frame, AnnData or MuData; a dict of that "path" and its reading options; or a list of these
        One view gives a matrix. Several are aligned by ID, stored as one group and returned as a list.
    path : path or URL
    like : fitted model, optional
        Read new items with this model's vocabulary and columns.
    unmatched : "error", "drop" or "keep"
        What becomes of samples that only some views have.
    dtype : "float32", "float64" or None
        None keeps the file's type. Numbers in text are float64, and counts int32.
    overwrite : bool
        Replace a store that dmvf wrote at `path`, once the new one is whole.
    max_memory, n_jobs, work_dir
        As for `LCE`. The default `work_dir` is the folder of a local `path`.
    **reading
        How to read the files, such as `row_id`, `column_id`, `value`, `text` and `categories`. See docs/files.md.
    """
    require_dtype(dtype)
    url, sources = files.locate(path), _as_list(source)
    work = Workspace(max_memory, n_jobs, work_dir or (os.path.dirname(url) if files.is_local(url) else None))
    paths = (source.get("path") if isinstance(source, Mapping) else source for source in sources)
    require_apart(path, [given for given in paths if isinstance(given, str | os.PathLike)])
    with reserve_output(url, overwrite=overwrite), work:
        read = _read(work, [sources], None, like, unmatched, reading)
        views, labels = read.groups[0], read.labels
        require_same_rows({view.name: view.values.shape for view in views})
        if len(views) == 1 and labels is None:
            converted: Matrix | list[Matrix] = _write(work, views[0], url, dtype, overwrite)
        else:
            names = [f"view{place}" for place in range(len(views))]
            with publish(url, overwrite) as draft:
                for name, view in zip(names, views, strict=True):
                    _write(work, view, f"{draft}/{name}", dtype, False)
                if labels is not None and labels.dtype.kind == "f":
                    write_array(f"{draft}/labels", labels)
                elif labels is not None:
                    write_ids(f"{draft}/labels", id_blocks(labels))
                record = {"kind": "views", "views": names, "labels": labels is not None}
                metadata.write(draft, {"node_type": "group"}, record)
            converted = [open_matrix(f"{url}/{name}") for name in names]
    work.stores.remove()
    return converted


@contextmanager
def open_files(
    *groups: Source | Sequence[Source],
    graph: Source | None = None,
    undirected: bool = False,
    label_file: Source | None = None,
    like: Any = None,
    unmatched: str = "error",
    max_memory: str | int | None = None,
    n_jobs: int | None = None,
    work_dir: files.Location | None = None,
    **reading: Any,
) -> Iterator[list[list[Matrix]]]:
    """Yield the views in each group of files, aligned by ID. What had to be converted lasts until the block ends.

    The first group says which samples there are. A sparse view in a later one, such as interactions, may lack
    some. A `graph` between the samples comes as one more group; `undirected` adds the reverse of its edges.
    A `label_file` is not read, but helps to find the IDs, and may hold columns that the options name.
    The other parameters are those of `convert`; `like` applies to the first group.
    """
    work = Workspace(max_memory, n_jobs, work_dir)
    with work:
        read = _read(
            work, [_as_list(group) for group in groups], graph, like, unmatched, reading, undirected, label_file
        )
        matrices = [[view.stored(work) for view in views] for views in read.groups]
    try:
        yield matrices
    finally:
        work.stores.remove()


def read_views(source: Source | Sequence[Source], **options: Any) -> tuple[list[Any], np.ndarray | None]:
    """Read files into memory, as a list of views (samples × features) and a label vector or None.

    Sparse views stay sparse. A .mat file needs options only where it is ambiguous, and the error then says
    which: `views` and `labels` name variables, `labels=False` reads none, and `samples` is "rows" or "columns".
    In other files `labels` names an array or a column. For the rest, see `convert`, which also keeps the IDs.
    """
    work = Workspace.taking_from(options)
    like, unmatched = options.pop("like", None), options.pop("unmatched", "error")
    with work:
        read = _read(work, [_as_list(source)], None, like, unmatched, options)
        require_same_rows({view.name: view.values.shape for view in read.groups[0]})
        views = [view.stored(work)[:] for view in read.groups[0]]
        labels = None if read.labels is None else read.labels[:]
    work.stores.remove()
    return views, labels


def check_files(sources: Sequence[Source]) -> None:
    """Refuse now the files whose names, options or first lines are wrong."""
    with Workspace(None, None, None) as work:
        require_named_columns([File(work, source, Reading()) for source in sources], Reading())


@dataclass(frozen=True)
class _Read:
    groups: list[list[View]]
    labels: Any  # those of a lone file


def _as_list(sources: Source | Sequence[Source]) -> list[Source]:
    return list(sources) if isinstance(sources, list | tuple | Iterator) else [sources]


def _read(
    work: Workspace,
    groups: list[list[Source]],
    graph: Source | None,
    like: Any,
    unmatched: str,
    options: Mapping[str, Any],
    undirected: bool = False,
    label_file: Source | None = None,
) -> _Read:
    require_choice("unmatched", unmatched, UNMATCHED)
    if not groups or not groups[0]:
        raise InputError("There is no file to read. Name at least one.")
    reading, features = Reading.of(options), [] if like is None else like.feature_names_
    vocabularies = [None if names is None else Vocabulary(names) for names in features]
    fitted = list(map(Fitted, vocabularies, [] if like is None else like.readings_))
    opened = [[File(work, source, reading, fitted) for source in group] for group in groups]
    edges = [] if graph is None else [File(work, graph, reading)]
    unread = [] if label_file is None else [File(work, label_file, reading, holds_labels=True)]
    require_named_columns([file for group in (*opened, edges, unread) for file in group], reading)
    if unread and unread[0].table:  # The labels' name is that of its column, which no file of arrays need have.
        for file in (file for group in opened for file in group if not file.table and reading.labels):
            file.reading = replace(file.reading, labels=None)

    read = read_files(work, [*opened, edges], fitted, unread)
    views = [view for group in read[:-1] for found, _ in group for view in found]
    homes = [home for home, group in enumerate(read[:-1]) for found, _ in group for _ in found]
    first, labels = views[0], read[0][0][1] if sum(map(len, opened)) == 1 else None
    if homes.count(0) >= len(features):  # A mask may follow the views.
        for place, names in enumerate(features):
            views[place] = views[place] if names is None else align_columns(work, views[place], names)
    views = align_rows(work, views, [home == 0 for home in homes], unmatched)
    aligned = [[view for view, home in zip(views, homes, strict=True) if home == group] for group in range(len(opened))]
    for graphs, _ in read[-1]:
        aligned.append([align_graph(work, view, views, unmatched, undirected) for view in graphs])
    return _Read(aligned, labels if labels is None else align_labels(labels, first, views[0]))


def _write(work: Workspace, view: View, url: str, dtype: Any, overwrite: bool) -> Matrix:
    with publish(url, overwrite) as draft:
        if dtype is not None or not work.hand_over(view.values, draft):
            blocks = blocks_of(view.blocks(work), view.name)
            write_blocks(draft, blocks if dtype is None else (cast(block, dtype) for block in blocks))
        add_ids(draft, view.row_ids, view.column_ids, view.reading)
    return open_matrix(url)
