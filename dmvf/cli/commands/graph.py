"""`dmvf graph`."""

import argparse

import dmvf
from dmvf import options
from dmvf.cli.arguments import add_computing, add_options, add_output, add_reading, common_keywords, given
from dmvf.cli.inputs import add_content
from dmvf.cli.parser import Commands
from dmvf.cli.printing import Result
from dmvf.options import Option

_OPTIONS = (
    Option("n_neighbors", int, "neighbours of each item", 1),
    Option("method", str, "auto is exact up to 8,192 items", "auto", ("auto", "exact", "approximate")),
    options.TFIDF,
    options.DTYPE,
    Option("weighted", bool, "give an edge its cosine, not 1"),
)


def register(commands: Commands) -> None:
    parser = commands.add("graph", "join each item to its nearest by cosine", _graph)
    add_content(parser)
    add_options(parser, _OPTIONS)
    add_output(parser, "the graph to write: a path or URL")
    add_reading(parser)
    add_computing(parser)


def _graph(arguments: argparse.Namespace) -> Result:
    found = dmvf.workflows.build_graph(
        arguments.content, arguments.output, parameters=given(arguments, _OPTIONS), **common_keywords(arguments)
    )
    return Result(found, "Saved {output}: {n_items:,} items, {n_edges:,} edges.".format(**found))
