"""`dmvf graph`."""

import argparse

import dmvf
from dmvf.cli import options
from dmvf.cli.commands.lce import PREPROCESS, add_content
from dmvf.cli.inputs import add_reading, open_inputs
from dmvf.cli.options import Option
from dmvf.cli.parser import Commands, Result
from dmvf.cli.using import computing_settings, row_ids_of

OPTIONS = (
    Option("n_neighbors", int, 1, "neighbours of each item"),
    Option("method", str, "auto", "auto is exact up to 8,192 items", ["auto", "exact", "approximate"]),
    PREPROCESS,
    options.SEED_AND_DTYPE[1],
)


def register(commands: Commands) -> None:
    parser = commands.add("graph", "join each item to its nearest by cosine", _graph)
    add_content(parser)
    options.add_options(parser, OPTIONS)
    parser.add_argument("--weighted", action="store_true", help="give an edge its cosine, not 1")
    options.add_output(parser, "the graph to write: a path or URL")
    add_reading(parser)
    options.add_computing(parser)


def _graph(arguments: argparse.Namespace) -> Result:
    output, settings = arguments.output, {**computing_settings(arguments), **options.given(arguments, OPTIONS)}
    with (
        dmvf.reserve_output(output, overwrite=arguments.overwrite),
        open_inputs(arguments, arguments.content) as (views,),
    ):
        with options.cluster_of(arguments):
            graph = dmvf.neighbor_graph(views, weighted=arguments.weighted, **settings)
        ids = row_ids_of(views)
        written = dmvf.write_matrix(graph, output, row_ids=ids, column_ids=ids, overwrite=arguments.overwrite)
    n_items, n_edges = len(written), written.n_values // 2
    return Result(
        {"output": output, "n_items": n_items, "n_edges": n_edges},
        f"Saved {output}: {n_items:,} items, {n_edges:,} edges.",
    )
