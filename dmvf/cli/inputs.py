"""The arguments that name each method's input files."""

import argparse

import dmvf
from dmvf.cli.arguments import add_reading, reading_options


def add_content(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--content", action="append", required=True, metavar="PATH", help="items × features; may repeat"
    )


def add_lce_files(parser: argparse.ArgumentParser, needs_interactions: bool = False) -> None:
    add_content(parser)
    about = "items × users" + ("" if needs_interactions else "; without them, NMF of the content")
    parser.add_argument("--interactions", required=needs_interactions, metavar="PATH", help=about)
    parser.add_argument("--graph", metavar="PATH", help="symmetric items × items (default: built from the content)")
    add_reading(parser, has_graph=True)


def lce_files(arguments: argparse.Namespace) -> "dmvf.workflows.LCEFiles":
    return dmvf.workflows.LCEFiles(
        arguments.content, arguments.interactions, arguments.graph, reading_options(arguments)
    )


def add_mask(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--mask", metavar="PATH", help="samples × views: 1 where a sample has a view, 0 where not")


def add_deepmvc_files(parser: argparse.ArgumentParser, required: bool = True) -> None:
    parser.add_argument(
        "--view", action="append", default=[], required=required, metavar="PATH", help="samples × features; may repeat"
    )
    add_mask(parser)
    add_reading(parser)


def deepmvc_files(arguments: argparse.Namespace) -> "dmvf.workflows.DeepMVCFiles":
    return dmvf.workflows.DeepMVCFiles(arguments.view, arguments.mask, reading_options(arguments))
