"""`dmvf predict` and `dmvf transform`."""

import argparse

import dmvf
from dmvf.cli.arguments import add_model_and_table, common_keywords
from dmvf.cli.inputs import add_mask
from dmvf.cli.parser import Commands
from dmvf.cli.printing import Result, saved_table


def register(commands: Commands) -> None:
    parser = commands.add("predict", "write samples' clusters (DeepMVC) or every user's score (LCE)", _predict)
    _add_samples(parser, "DeepMVC's fitted samples")
    add_mask(parser)
    add_model_and_table(parser)

    parser = commands.add("transform", "write embeddings (LCE) or distances to the clusters (DeepMVC)", _transform)
    _add_samples(parser, "LCE's fitted items")
    add_model_and_table(parser)


def _add_samples(parser: argparse.ArgumentParser, default: str) -> None:
    """Add the samples to apply the model to, under either method's name for them."""
    about = f"the samples' views, as in the fit; may repeat (default: {default})"
    parser.add_argument("--view", "--content", action="append", default=[], metavar="PATH", help=about)


def _predict(arguments: argparse.Namespace) -> Result:
    found = dmvf.workflows.predict(
        arguments.model, arguments.output, views=arguments.view, mask=arguments.mask, **common_keywords(arguments)
    )
    return saved_table(found)


def _transform(arguments: argparse.Namespace) -> Result:
    found = dmvf.workflows.transform(
        arguments.model, arguments.output, views=arguments.view, **common_keywords(arguments)
    )
    return saved_table(found)
