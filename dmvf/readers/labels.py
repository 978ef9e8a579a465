"""Known labels, numbers or text, in the order of the samples."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dmvf.errors import InputError, listed
from dmvf.kernels.blocks import to_dense
from dmvf.readers.aligning import no_match, stage_distinct
from dmvf.readers.formats import File, Source
from dmvf.readers.identifiers import respelled, stage_ids, store_column, with_places
from dmvf.readers.reading import Reading
from dmvf.readers.streams import decoding, plain_file, suffix_of
from dmvf.readers.tables.roles import blank_columns, id_candidates
from dmvf.readers.tables.table import Table
from dmvf.readers.workspace import Workspace
from dmvf.storage.identifying import find_id_columns, indexes_of
from dmvf.storage.ids import Ids, id_blocks
from dmvf.storage.looks import MAX_DISTINCT_LABELS, MISSING, holds_whole_numbers, looks_like_number
from dmvf.storage.pairing import are_row_numbers, only_count, same_ids
from dmvf.storage.spelling import as_ids


@dataclass(frozen=True)
class Labels:
    classes: Ids  # each sample's, as a number
    n_classes: int


@contextmanager
def open_labels(source: Source, n_samples: int, row_ids: Any = None, **options: Any) -> Iterator[Labels]:
    """Yield a table's column of labels, a vector, or the labels beside a file's views, on scratch storage.

    If the file has IDs and the samples have `row_ids`, they are matched by ID. The options are those of `convert`.
    """
    work = Workspace.taking_from(options)
    options.pop("unmatched", None)
    with work:
        file = File(work, source, Reading.of(options), holds_labels=True)
        labels, ids = _read_table(work, file.table, row_ids) if file.table else _read_array(work, file)
        names: dict[str, int] = {}
        classes = work.store_ids(_numbered(labels, names, file.url))
        if ids is not None and row_ids is None:
            row_ids = _row_numbers(ids, n_samples, file)
        if ids is not None and row_ids is not None and not same_ids(ids, row_ids):
            classes = _in_order(work, classes, ids, row_ids, file.url)
        if len(classes) != n_samples:
            raise InputError(
                f"{file.url} has {len(classes):,} labels, for {n_samples:,} samples. Give one for each, or say whether "
                "the first line is a header= (--header, --no-header)."
            )
        found = _checked(work, classes, list(names), row_ids, file.url)
    try:
        yield found
    finally:
        work.stores.remove()


def _read_table(work: Workspace, table: Table, row_ids: Any) -> tuple[Iterator[pa.Array], Ids | None]:
    reading = table.reading
    left_out = {*reading.ignore, *blank_columns(table)}
    free = [name for name in table.names if name not in left_out]
    indexes = indexes_of(free, table.index)
    plain = [name for name in free if name not in indexes]
    name = reading.labels if reading.labels in table.names else plain[0] if len(plain) == 1 else None
    columns = id_candidates(table, None, has_features=False)
    columns = replace(columns, names=[other for other in columns.names if other != name])
    (found,) = find_id_columns([columns], [] if row_ids is None else [("the samples", row_ids)])
    id_name = found.column
    if name is None and len(free := [n for n in plain if n != id_name and n not in found.spare]) != 1:
        raise InputError(
            f"{table.url} has the columns {listed(table.names)}. Name the one with the labels= (--label-name), "
            "or give a file of labels (--labels)."
        )
    wanted = [str(name or free[0]), *([] if id_name is None else [id_name])]

    def column(name: str) -> Iterator[pa.Array]:
        for batch in table.batches(wanted):
            yield batch.keep(~batch.empty_rows(wanted[-1])).ids(name).cast(pa.string())

    if id_name is None or (row_ids is None and not holds_whole_numbers(table.head(id_name))):
        return column(wanted[0]), None
    staged = work.stage(with_places(column(id_name)))
    spelled = f"(SELECT n, {respelled(work, staged, 'id', f'Column {id_name!r} of {table.url}')} AS id FROM {staged})"
    if empty := work.first(f"SELECT n FROM {spelled} WHERE id IS NULL"):
        raise InputError(f"Row {empty[0] + 1:,} of {table.url} has no ID in column {id_name!r}. Fill it in.")
    ids = store_column(work, spelled, "id")
    return column(wanted[0]), None if found.may_only_count and table.index and _is_in_place(ids, row_ids) else ids


def _is_in_place(ids: Ids, row_ids: Any) -> bool:
    """Dask records row numbers as an index. They are no IDs, unless the samples' are row numbers too."""
    if not only_count(ids):
        return False
    return row_ids is None or row_ids.dtype == object or ids[len(ids) - 1 :][0] + 1 < len(ids)


def _row_numbers(ids: Ids, n_samples: int, file: File) -> np.ndarray | None:
    """The samples have no IDs, but the labels' may be their row numbers, in another order."""
    if (first := file.reading.count_from) is not None:
        return first + np.arange(n_samples)
    for first in (0, 1):
        if are_row_numbers(ids, first) and not same_ids(ids, first + np.arange(len(ids))):
            raise InputError(
                f"The IDs in {file.url} are row numbers in another order, and the samples have no IDs. To match them, "
                f"say count_from={first} (--count-from {first}). To pair by position, name them in ignore= (--ignore)."
            )
    return None


def _read_array(work: Workspace, file: File) -> tuple[Iterator[pa.Array], Any]:
    ids = None
    if suffix_of(file.url) == ".npy":  # It may hold text, which no matrix does.
        with decoding(file.url):
            try:
                labels = np.load(plain_file(work, file.url), "r", allow_pickle=False)
            except ValueError as error:
                raise InputError(f"{file.url} is no plain NumPy array ({error}). Save numbers or text.") from error
    else:
        views, labels = file.read_arrays(work)
        ids = views[0].row_ids
        if labels is None and len(views) == 1 and views[0].values.shape[1] == 1:
            return (_as_text(to_dense(block)) for block in views[0].stored(work).stream()), ids
    if labels is None or not labels.shape or labels.shape[1:] not in [(), (1,)]:
        raise InputError(f"{file.url} holds no labels. Give a file of them (--labels), or their name (--label-name).")
    return map(_as_text, id_blocks(labels.ravel() if len(labels.shape) > 1 else labels)), ids


def _as_text(values: np.ndarray) -> pa.Array:
    return pa.array(as_ids(values.ravel())).cast(pa.string())


def _numbered(blocks: Iterable[pa.Array], names: dict[str, int], url: str) -> Iterator[np.ndarray]:
    """Yield each label's place in `names`, which grows."""
    for block in blocks:
        encoded = pc.dictionary_encode(pc.replace_substring_regex(block.fill_null(""), r"^(-?\d+)\.0$", r"\1"))
        places = np.array([names.setdefault(name, len(names)) for name in encoded.dictionary.to_pylist()], np.int64)
        if len(names) > MAX_DISTINCT_LABELS:
            raise InputError(
                f"{url} has over {MAX_DISTINCT_LABELS:,} different labels. Name another column (--label-name)."
            )
        yield places[encoded.indices.to_numpy()]


def _in_order(work: Workspace, classes: Ids, ids: Ids, row_ids: Any, url: str) -> Ids:
    known, wanted, numbers = stage_distinct(work, ids, url), stage_ids(work, row_ids), stage_ids(work, classes)
    places = work.table(f"SELECT a.n, b.n AS place FROM {wanted} a JOIN {known} b USING (id)")
    if not (n_found := work.first(f"SELECT count(*) FROM {places}")[0]):
        raise no_match(url, ids, "the samples", row_ids)
    if n_absent := len(row_ids) - n_found:
        (absent,) = work.first(f"SELECT arg_min(id, n) FROM {wanted} ANTI JOIN {places} USING (n)")
        raise InputError(f"{url} has no label for {n_absent:,} samples, such as {absent!r}. Add them.")
    return store_column(work, f"(SELECT a.n, b.id FROM {places} a JOIN {numbers} b ON a.place = b.n)", "id")


def _checked(work: Workspace, classes: Ids, names: list[str], row_ids: Any, url: str) -> Labels:
    """`NA` is a missing label among numbers. Among text it may be a class."""
    are_numbers = all(looks_like_number(name) or name.lower() in MISSING for name in names)
    is_missing = np.array([name.lower() in MISSING if are_numbers else name in ("", "nan", "NaN") for name in names])
    is_used, top = np.zeros(len(names), bool), 0
    for block in id_blocks(classes):
        if (missing := is_missing[block]).any():
            row = top + int(missing.argmax())
            sample = f"row {row + 1:,}" if row_ids is None else repr(str(np.asarray(row_ids[row : row + 1])[0]))
            raise InputError(f"{url} has no label for {sample}: it is empty. Fill it in, or leave the sample out.")
        is_used[block], top = True, top + len(block)
    return Labels(classes, int(is_used.sum()))
