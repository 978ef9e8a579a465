"""Apply a saved model of either method to samples, and write a table with their IDs."""

from collections.abc import Sequence
from typing import Any

import dmvf
from dmvf.errors import InputError
from dmvf.storage.batches import Axis, pair_batches, sample_batches
from dmvf.storage.ids import row_ids_of
from dmvf.workflows.computing import DEFAULT_COMPUTING, Computing, require_safe
from dmvf.workflows.inputs import DeepMVCFiles
from dmvf.workflows.methods import is_lce
from dmvf.workflows.saved import fitted_ids, load_for_computing, write_results
from dmvf.workflows.values import NO_KEYWORDS, Json, Keywords

_SMALL_BYTES = 16 << 20


def predict(
    model_path: str,
    output: str,
    *,
    views: Sequence[str] = (),
    mask: str | None = None,
    reading: Keywords = NO_KEYWORDS,
    overwrite: bool = False,
    computing: Computing = DEFAULT_COMPUTING,
) -> Json:
    """Write each sample's cluster (DeepMVC), or every user's score for each item (LCE).

    Without `views`, a DeepMVC's fitted samples are written. Returns `output` and `n_rows`.
    """
    require_safe([output], [model_path, *views, mask], computing)
    dmvf.check_table_path(output, overwrite=overwrite)
    computing = computing.beside(output)
    model = load_for_computing(model_path, computing)

    if is_lce(model):
        if not views or mask:
            raise InputError(f"{model_path} is an LCE model. Name the new items with --content, and no --mask.")
        with dmvf.open_files(views, like=model, **reading, **computing.resources) as (content,):
            with computing.connect():
                scores = model.predict(content)
            # A row for each pair, since a column for each user would be too wide for any reader.
            items, users = Axis("item", row_ids_of(content)), Axis("user", model.user_ids_)
            return write_results(pair_batches(items, users, scores), output, overwrite)

    if not views and not mask:
        fitted = {"label": model.labels_, "outlier_score": model.outlier_scores_, "margin": model.margins_}
        return write_results(sample_batches(fitted_ids(model), fitted), output, overwrite)

    with DeepMVCFiles(views, mask, reading).open(computing, like=model) as new:
        with computing.connect():
            columns = model.score_new(_loaded_if_small(new["views"], 1), mask=new.get("mask"))
        return write_results(sample_batches(row_ids_of(new["views"]), columns), output, overwrite)


def transform(
    model_path: str,
    output: str,
    *,
    views: Sequence[str] = (),
    reading: Keywords = NO_KEYWORDS,
    overwrite: bool = False,
    computing: Computing = DEFAULT_COMPUTING,
) -> Json:
    """Write each item's embedding (LCE), or each sample's distances to the clusters (DeepMVC).

    Without `views`, an LCE's fitted items are written. Returns `output` and `n_rows`.
    """
    require_safe([output], [model_path, *views], computing)
    dmvf.check_table_path(output, overwrite=overwrite)
    computing = computing.beside(output)
    model = load_for_computing(model_path, computing)
    column, width = ("component", model.n_components) if is_lce(model) else ("cluster", model.n_clusters)

    if not views:
        if not is_lce(model):
            raise InputError("There are no samples to transform. Name their views with --view.")
        return write_results(sample_batches(fitted_ids(model), {column: model.embedding_}), output, overwrite)

    with dmvf.open_files(views, like=model, **reading, **computing.resources) as (new,):
        with computing.connect():
            values = model.transform(_loaded_if_small(new, width))
        return write_results(sample_batches(row_ids_of(new), {column: values}), output, overwrite)


def _loaded_if_small(views: Sequence[Any], result_width: int) -> list[Any]:
    """Results for stores are Dask arrays, and importing those would take longer than a small job does."""
    if sum(view.nbytes for view in views) + 16 * len(views[0]) * result_width > _SMALL_BYTES:
        return list(views)
    return [view.loaded().with_ids(view.row_ids, view.column_ids) for view in views]
