"""`dmvf report`."""

import argparse

import dmvf
from dmvf import options
from dmvf.cli.arguments import add_computing, add_model, add_options, add_output, add_reading, common_keywords, given
from dmvf.cli.parser import Commands
from dmvf.cli.printing import Result


def register(commands: Commands) -> None:
    parser = commands.add("report", "show a model as one self-contained HTML page", _report)
    add_model(parser)
    about = "a DeepMVC's samples, to map; may repeat"
    parser.add_argument("--view", action="append", default=[], metavar="PATH", help=about)
    parser.add_argument("--scores", metavar="FILE", help="what `dmvf evaluate --json` printed")
    add_options(parser, [options.TITLE])
    add_output(parser, "the page to write (default: the model's path, ending in .html)", required=False)
    add_reading(parser)
    add_computing(parser)


def _report(arguments: argparse.Namespace) -> Result:
    found = dmvf.workflows.report(
        arguments.model,
        arguments.output,
        views=arguments.view,
        scores=arguments.scores,
        **given(arguments, [options.TITLE]),
        **common_keywords(arguments),
    )
    return Result(found, f"Saved {found['output']}.")
