"""The results of `transform` as the data frames that scikit-learn's `set_output` asks for.

scikit-learn's own wrapper would load a Dask array whole, miss the samples' IDs, and rename the first argument.
"""

from typing import Any

import dask
import numpy as np
from sklearn.utils._set_output import _get_container_adapter

from dmvf.engine.arguments import name_views
from dmvf.engine.lazy import as_dask
from dmvf.errors import InputError
from dmvf.storage.ids import Ids
from dmvf.storage.instances import is_instance
from dmvf.storage.spelling import as_ids


def as_configured(estimator: Any, values: Any, views: Any, row_ids: Ids | None) -> Any:
    """Return `values`, which have a row for each sample of `views`, in the estimator's output format."""
    adapter = _get_container_adapter("transform", estimator)
    if adapter is None:
        return values

    columns, library = estimator.get_feature_names_out(), adapter.container_lib
    if dask.is_dask_collection(values):
        if library != "pandas":
            raise InputError(
                f"The result may be larger than memory, so it cannot be a {library} frame. "
                'Call set_output with transform="pandas" for a Dask frame, or "default" for a Dask array.'
            )
        return _dask_frame(values, columns, row_ids)

    frame = adapter.create_container(values, None, columns)
    if library == "pandas" and row_ids is not None:
        frame.index = _index(views, row_ids[:])
    return frame


def _index(views: Any, row_ids: np.ndarray) -> Any:
    """Prefer the index that the IDs came from, with its type and name: scikit-learn joins frames on it."""
    for view in name_views(views, "view").values():
        if is_instance(view, "pandas", "DataFrame") and np.array_equal(as_ids(view.index), row_ids):
            return view.index
    return row_ids


def _dask_frame(values: Any, columns: np.ndarray, row_ids: Ids | None) -> Any:
    import dask.dataframe

    values, index = values.rechunk({1: -1}), None
    if row_ids is not None:
        ids = as_dask(row_ids).rechunk(values.chunks[:1])
        index = dask.dataframe.from_dask_array(ids, columns="id").map_partitions(_as_index)
    return dask.dataframe.from_dask_array(values, list(columns), index)


def _as_index(ids: Any) -> Any:
    return ids.set_axis(ids.array).index
