"""Data frames and Series of pandas and Dask: their values, and their IDs."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from operator import methodcaller
from types import SimpleNamespace
from typing import Any

import dask
import numpy as np

from dmvf.errors import InputError
from dmvf.storage.identifying import HEAD_ROWS, Columns, find_id_columns
from dmvf.storage.ids import Ids, id_blocks
from dmvf.storage.instances import is_instance
from dmvf.storage.looks import NAMELESS_INDEX
from dmvf.storage.matrices import Matrix
from dmvf.storage.pairing import match_ids, require_same_ids
from dmvf.storage.spelling import as_ids

# The most that is computed at once, unless one chunk is larger.
BATCH_BYTES = 32 << 20


def is_dask_frame(source: Any) -> bool:
    return is_instance(source, "dask.dataframe", "DataFrame")


def is_frame(source: Any) -> bool:
    return is_dask_frame(source) or is_instance(source, "pandas", "DataFrame")


def as_pandas(source: Any, name: str) -> Any:
    """Convert what polars, Arrow or xarray holds in memory, since NumPy would drop its names."""
    if not hasattr(type(source), "to_pandas") or dask.is_dask_collection(source):
        return source
    try:
        return source.to_pandas()
    except (ValueError, TypeError, NotImplementedError) as error:
        raise InputError(f"{name} is not a table of two dimensions ({error}). Convert it to one.") from error


def partitions_of(frame: Any) -> Iterator[Any]:
    """Yield a frame as pandas frames. Dask's are computed a few at a time, each with its index."""
    if not is_dask_frame(frame):
        yield frame
        return
    waiting, at_once = frame.to_delayed(), 1
    while waiting:
        computed, waiting = dask.compute(*waiting[:at_once]), waiting[at_once:]
        size = max(part.memory_usage().sum() for part in computed)
        at_once = min(max(BATCH_BYTES // max(size, 1), 1), 4 * at_once)
        yield from computed


def index_frames(sources: Mapping[str, Any], fitted: Sequence[tuple[Any, Any]] = ()) -> dict[str, Any]:
    """Return the inputs, with the column that holds a frame's IDs made its index.

    For new samples, `fitted` has each view's feature names and reading options, which tell what its columns were.
    """
    sources = {name: as_pandas(source, name) for name, source in sources.items()}
    known = dict(zip(sources, fitted, strict=False))
    frames = {name: source for name, source in sources.items() if is_frame(source) and source.columns.is_unique}
    if not frames:
        return dict(sources)
    tables = [_columns_of(frame, name, *known.get(name, (None, None))) for name, frame in frames.items()]
    others = [(name, x.row_ids) for name, x in sources.items() if isinstance(x, Matrix) and x.row_ids is not None]
    indexed = dict(sources)
    for (name, frame), found in zip(frames.items(), find_id_columns(tables, others), strict=True):
        labels = {str(label): label for label in frame.columns}
        if spare := [labels[column] for column in found.spare if column in labels]:
            frame = frame.drop(columns=spare)
        if found.column in labels:
            set_index = methodcaller("set_index", labels[found.column])  # Dask's own would sort the rows.
            frame = frame.map_partitions(set_index) if is_dask_frame(frame) else set_index(frame)
        indexed[name] = frame
    return indexed


def wrap_frame(frame: Any, name: str, wrap: Callable[[Any, str], Matrix]) -> Matrix:
    matrix = wrap(frame_values(frame, name), name).with_ids(frame_ids(frame.index), column_names(frame))
    matrix.has_default_index = matrix.row_ids is None
    return matrix.with_reading(reading_of(frame))


def frame_values(frame: Any, name: str) -> Any:
    for column, dtype in frame.dtypes.items():
        if dtype.kind not in "biuf":
            raise InputError(f"{name} has {dtype} values in column {column!r}. Drop or encode that column.")
    if len(frame.columns) and all(getattr(dtype, "fill_value", None) == 0 for dtype in frame.dtypes):
        return frame.sparse.to_coo()
    values = frame.to_numpy()
    return frame.to_numpy(float, na_value=np.nan) if values.dtype == object else values


def frame_ids(index: Any) -> np.ndarray | None:
    """An index that has no name and only counts from 0 names nothing."""
    counts = is_instance(index, "pandas", "RangeIndex") and (index.start, index.step, index.name) == (0, 1, None)
    return None if counts else as_ids(index)


def column_names(frame: Any) -> np.ndarray | None:
    """Floats, such as wavelengths, are spelled as in a header."""
    return frame_ids(frame.columns.astype(str) if frame.columns.dtype.kind == "f" else frame.columns)


def reading_of(frame: Any) -> dict[str, Any] | None:
    return {"row_id": [frame.index.name]} if isinstance(frame.index.name, str) else None


def rows_of(values: Any, name: str) -> Any:
    """Describe a vector's rows for `require_same_ids` and `in_order_of`."""
    is_indexed = is_instance(values, "pandas", "Series") or is_instance(values, "pandas", "DataFrame")
    ids = frame_ids(values.index) if is_indexed else getattr(values, "row_ids", None)
    return SimpleNamespace(name=name, row_ids=ids, has_default_index=is_indexed and ids is None)


def require_same_axes(matrices: Mapping[str, Any]) -> None:
    """Refuse pandas frames of one shape whose rows or columns are in different orders."""
    frames = {name: frame for name, frame in matrices.items() if is_instance(frame, "pandas", "DataFrame")}
    if len({frame.shape for frame in frames.values()}) == 1:
        require_same_ids([rows_of(frame, name) for name, frame in frames.items()])
        require_same_ids([rows_of(frame[:0].T, f"the transpose of {name}") for name, frame in frames.items()])


def in_order_of(samples: Sequence[Any], values: Any, name: str) -> Any:
    """Return a value for each sample. A Series is matched by its index, if the samples have IDs too."""
    values = values.compute() if dask.is_dask_collection(values) and hasattr(values, "to_frame") else values
    own, named = rows_of(values, name), next((x for x in samples if x.row_ids is not None), None)
    if named is not None and own.row_ids is not None and hasattr(values, "iloc") and values.index.is_unique:
        return values.iloc[_places(own.row_ids, named.row_ids, name, named.name)]
    if named is None or getattr(values, "shape", ())[:1] == (len(named.row_ids),):  # The caller reports other lengths.
        require_same_ids([*samples, own])
    return values


def _places(ids: Ids, wanted: Ids, name: str, owner: str) -> np.ndarray:
    places = match_ids(ids, wanted[:])
    if len(absent := np.flatnonzero(places < 0)):
        raise InputError(
            f"{name} lacks {len(absent):,} of the IDs in {owner}, such as {str(wanted[absent[0] :][0])!r}. "
            "Give it the same index or, to pair the rows by position, pass its to_numpy()."
        )
    return places


def _columns_of(frame: Any, name: str, features: Any, reading: Mapping[str, Any] | None) -> Columns:
    labels = {str(label): label for label in frame.columns}
    index = NAMELESS_INDEX if frame.index.name is None else f"the index {frame.index.name}"
    taken = set() if features is None else set(map(str, features))
    names = [column for column in labels if column not in taken]
    is_default = is_instance(frame.index, "pandas", "RangeIndex") and frame_ids(frame.index[:1]) is None

    @cache
    def first_rows() -> Any:
        # Cut where they are, since whole partitions would go to the driver.
        heads = frame.map_partitions(methodcaller("head", HEAD_ROWS)) if is_dask_frame(frame) else frame
        return next((part for part in partitions_of(heads) if len(part)), frame)[:HEAD_ROWS]

    def values_of(part: Any, column: str) -> Any:
        return part.index if column == index else part[labels[column]]

    def head(column: str) -> list[str]:
        return list(map(str, values_of(first_rows(), column).tolist()))

    def scan(column: str) -> Iterator[np.ndarray]:
        for part in partitions_of(frame[[] if column == index else [labels[column]]]):
            yield from id_blocks(as_ids(values_of(part, column)))

    given = next((column for column in (reading or {}).get("row_id", ()) if column in names), None)
    indexes = [] if is_default else [index]
    return Columns(name, [*indexes, *names], head, scan, given, indexes, has_other_features=bool(taken), is_frame=True)
