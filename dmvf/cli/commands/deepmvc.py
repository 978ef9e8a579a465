"""`dmvf fit deepmvc` and `dmvf plan deepmvc`."""

import argparse
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from dmvf.cli.fitting import Method, register_method
from dmvf.cli.inputs import open_inputs
from dmvf.cli.options import SEED_AND_DTYPE, Option, word_or_none
from dmvf.cli.parser import Commands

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


def _add_inputs(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--view", action="append", required=True, metavar="PATH", help="samples × features; may repeat")


@contextmanager
def _open_inputs(arguments: argparse.Namespace) -> Iterator[dict[str, Any]]:
    with open_inputs(arguments, arguments.view) as (views,):
        yield {"views": views}


METHOD = Method("DeepMVC", "cluster samples by several views", OPTIONS, _add_inputs, lambda a: a.view, _open_inputs)
