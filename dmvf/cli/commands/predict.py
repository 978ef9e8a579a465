"""`dmvf predict`."""

import argparse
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
    model = using.load_model(arguments)
    if isinstance(model, dmvf.LCE):
        return _score_users(arguments, model)
    if not deepmvc.input_paths(arguments):
        fitted = {"label": model.labels_, "outlier_score": model.outlier_scores_, "margin": model.margins_}
        return using.write_samples(arguments, using.fitted_ids(model), fitted)
    with deepmvc.open_views(arguments, model) as inputs:
        with options.cluster_of(arguments):
            columns = model.score_new(using.loaded_if_small(inputs["views"], 1), mask=inputs.get("mask"))
        return using.write_samples(arguments, using.row_ids_of(inputs["views"]), columns)


def _score_users(arguments: argparse.Namespace, model: Any) -> Result:
    """A row for each pair, since a column for each user would be too wide for any reader."""
    from dmvf.storage.batches import Axis, pair_batches

    if not arguments.view or arguments.mask:
        raise InputError(f"{arguments.model} is an LCE model. Name the new items with --content, and no --mask.")
    with open_inputs(arguments, arguments.view, model=model) as (views,):
        with options.cluster_of(arguments):
            scores = model.predict(views)
        items, users = Axis("item", using.row_ids_of(views)), Axis("user", model.user_ids_)
        return using.write_result(arguments, pair_batches(items, users, scores))
