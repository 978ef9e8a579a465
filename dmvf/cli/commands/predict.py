"""`dmvf predict`."""

import argparse
from collections.abc import Iterator, Mapping
from typing import Any

import dmvf
from dmvf.cli import options, using
from dmvf.cli.commands import deepmvc
from dmvf.cli.inputs import open_inputs
from dmvf.cli.parser import Commands, Result
from dmvf.errors import InputError


def register(commands: Commands) -> None:
    parser = commands.add("predict", "write samples' clusters (DeepMVC) or every user's score (LCE)", _predict)
    using.add_samples(parser, "DeepMVC's fitted samples")
    deepmvc.add_mask(parser)
    using.add_model_and_table(parser)


def _predict(arguments: argparse.Namespace) -> Result:
    model = using.load_model(arguments, deepmvc.input_paths(arguments))
    if isinstance(model, dmvf.LCE):
        return _score_users(arguments, model)
    if not deepmvc.input_paths(arguments):
        fitted = {"label": model.labels_, "outlier_score": model.outlier_scores_, "margin": model.margins_}
        return using.write_result(arguments, _cluster_batches(fitted, model.row_ids_))
    with deepmvc.open_views(arguments, model) as inputs:
        with options.cluster_of(arguments):
            columns = model.score_new(using.loaded_if_small(inputs["views"], 1), mask=inputs.get("mask"))
        return using.write_result(arguments, _cluster_batches(columns, using.row_ids_of(inputs["views"])))


def _score_users(arguments: argparse.Namespace, model: Any) -> Result:
    if not arguments.view or arguments.mask:
        raise InputError(f"{arguments.model} is an LCE model. Name the new items with --content, and no --mask.")
    with open_inputs(arguments, arguments.view, model=model) as (views,):
        with options.cluster_of(arguments):
            scores = model.predict(views)
        return using.write_result(arguments, _score_batches(scores, using.row_ids_of(views), model.user_ids_))


def _cluster_batches(columns: Mapping[str, Any], ids: Any) -> Iterator[dict[str, Any]]:
    import numpy as np

    for start in range(0, len(columns["label"]), using.BATCH_VALUES):
        batch = {name: np.asarray(values[start : start + using.BATCH_VALUES]) for name, values in columns.items()}
        yield {"id": using.ids_at(ids, start, len(batch["label"])), **batch}


def _score_batches(scores: Any, item_ids: Any, user_ids: Any) -> Iterator[dict[str, Any]]:
    """A row for each pair, since a column for each user would be too wide for any reader."""
    import numpy as np

    users, step = using.ids_at(user_ids, 0, scores.shape[1]), max(using.BATCH_VALUES // scores.shape[1], 1)
    for start in range(0, len(scores), step):
        batch = np.asarray(scores[start : start + step])
        items = using.ids_at(item_ids, start, len(batch))
        rows, columns = np.indices(batch.shape, np.int32).reshape(2, -1)
        yield {"item": using.id_column(items, rows), "user": using.id_column(users, columns), "score": batch.ravel()}
