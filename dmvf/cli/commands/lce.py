"""`dmvf fit lce` and `dmvf plan lce`."""

import argparse
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from dmvf.cli.fitting import Method, register_method
from dmvf.cli.inputs import open_inputs
from dmvf.cli.options import SEED_AND_DTYPE, Option, word_or_none
from dmvf.cli.parser import Commands
from dmvf.errors import InputError

PREPROCESS = Option("preprocess", word_or_none, "auto", "auto weighs counts by tf-idf; none uses the matrices as given")
OPTIONS = (
    Option("n_components", int, 100, "the rank"),
    Option("content_weight", float, 0.5, "α, the content's share of the error"),
    Option("graph_weight", float, 0.05, "β; 0 uses no graph"),
    Option("regularization", float, 0.5, "λ, the penalty on the factors' size"),
    Option("n_neighbors", int, 1, "neighbours of each item, when no graph is given"),
    Option("solver", str, "cd", "coordinate descent, or the authors' multiplicative updates", ["cd", "mu"]),
    Option("scoring", str, "auto", "how new items are scored", ["auto", "clipped"]),
    PREPROCESS,
    Option("max_iter", int, 200, "the most iterations"),
    Option("tol", float, 1e-4, "stop when the objective moves by at most this share"),
    Option("atol", float, 0.0, "stop when the objective moves by at most this much"),
    *SEED_AND_DTYPE,
)


def register(commands: Commands) -> None:
    register_method(commands, METHOD)


def add_content(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--content", action="append", required=True, metavar="PATH", help="items × features; may repeat"
    )


def add_inputs(parser: argparse.ArgumentParser, needs_interactions: bool = False) -> None:
    add_content(parser)
    about = "items × users" + ("" if needs_interactions else "; without them, NMF of the content")
    parser.add_argument("--interactions", required=needs_interactions, metavar="PATH", help=about)
    parser.add_argument("--graph", metavar="PATH", help="symmetric items × items (default: built from the content)")


@contextmanager
def open_matrices(arguments: argparse.Namespace) -> Iterator[dict[str, Any]]:
    single = {name: path for name in ("interactions", "graph") if (path := getattr(arguments, name))}
    # Times are read like one more view, so that they come in the items' order.
    times = [{"path": path, "dates": True}] if (path := getattr(arguments, "times", None)) else []
    groups = [*arguments.content, *times], *([path] for path in single.values())
    with open_inputs(arguments, *groups) as (content, *others):
        inputs = {"times": content.pop()} if times else {}
        inputs["content"] = content if len(content) > 1 else content[0]
        for (name, path), found in zip(single.items(), others, strict=True):
            if len(found) != 1:
                raise InputError(f"{path} holds {len(found)} matrices, but --{name} takes one. Store that one alone.")
            inputs[name] = found[0]
        yield inputs


METHOD = Method("LCE", "factorize items' content and interactions", OPTIONS, add_inputs, open_matrices)
