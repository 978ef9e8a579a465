"""`dmvf fit deepmvc` and `dmvf plan deepmvc`."""

import argparse
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from dmvf.cli.fitting import Method, register_method
from dmvf.cli.inputs import open_inputs
from dmvf.cli.options import SEED_AND_DTYPE, Option, word_or_none
from dmvf.cli.parser import Commands
from dmvf.errors import InputError

OPTIONS = (
    Option("n_clusters", int, 10, "the number of clusters"),
    Option("hidden_layer_sizes", int, (100, 50), "the widths of the hidden layers, if any", nargs="*"),
    Option("init", str, "auto", "the start; layerwise is the authors'", ["auto", "spectral", "kmeans", "layerwise"]),
    Option("residuals", str, "current", "the labels at which residuals are taken", ["current", "previous"]),
    Option("preprocess", word_or_none, "auto", "auto weighs each view by its values; none uses the views as given"),
    Option("max_iter", int, 100, "the most iterations"),
    Option("tol", float, 1e-7, "stop when the objective moves by at most this share"),
    *SEED_AND_DTYPE,
)


def register(commands: Commands) -> None:
    register_method(commands, METHOD)


def add_inputs(parser: argparse.ArgumentParser, required: bool = True) -> None:
    parser.add_argument(
        "--view", action="append", default=[], required=required, metavar="PATH", help="samples × features; may repeat"
    )
    add_mask(parser)


def add_mask(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--mask", metavar="PATH", help="samples × views: 1 where a sample has a view, 0 where not")


def input_paths(arguments: argparse.Namespace) -> list[str]:
    return [*arguments.view, *([arguments.mask] if arguments.mask else [])]


@contextmanager
def open_views(arguments: argparse.Namespace, model: Any = None) -> Iterator[dict[str, Any]]:
    """Yield `views` and `mask`, aligned by ID. `model` is the fitted model that they are new data for, if any."""
    if not arguments.view:
        raise InputError("There are no views for the mask. Name them with --view.")
    with open_inputs(arguments, input_paths(arguments), model=model) as (views,):
        yield {"views": views[:-1], "mask": views[-1]} if arguments.mask else {"views": views}


METHOD = Method("DeepMVC", "cluster samples by several views", OPTIONS, add_inputs, open_views)
