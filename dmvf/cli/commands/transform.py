"""`dmvf transform`."""

import argparse

import dmvf
from dmvf.cli import options, using
from dmvf.cli.inputs import open_inputs
from dmvf.cli.parser import Commands, Result
from dmvf.errors import InputError


def register(commands: Commands) -> None:
    parser = commands.add("transform", "write embeddings (LCE) or distances to the clusters (DeepMVC)", _transform)
    using.add_samples(parser, "LCE's fitted items")
    using.add_model_and_table(parser)


def _transform(arguments: argparse.Namespace) -> Result:
    model = using.load_model(arguments)
    is_lce = isinstance(model, dmvf.LCE)
    if not arguments.view:
        if not is_lce:
            raise InputError("There are no samples to transform. Name their views with --view.")
        return using.write_samples(arguments, using.fitted_ids(model), {"component": model.embedding_})
    with open_inputs(arguments, arguments.view, model=model) as (views,):
        with options.cluster_of(arguments):
            values = model.transform(using.loaded_if_small(views, model.n_components if is_lce else model.n_clusters))
        return using.write_samples(arguments, using.row_ids_of(views), {"component" if is_lce else "cluster": values})
