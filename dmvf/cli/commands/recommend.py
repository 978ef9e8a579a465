"""`dmvf recommend` and `dmvf components`."""

import argparse

import dmvf
from dmvf import options
from dmvf.cli.arguments import add_model, add_model_and_table, add_options, common_keywords, given
from dmvf.cli.parser import Commands
from dmvf.cli.printing import Result, saved_table


def register(commands: Commands) -> None:
    summary = "write the best users for new items, items for users, or similar items"
    parser = commands.add("recommend", summary, _recommend)
    add_options(parser, options.RECOMMENDING)
    about = "new items' content; may repeat (default for --what items: the fitted items)"
    parser.add_argument("--content", action="append", default=[], metavar="PATH", help=about)
    parser.add_argument("--exclude", metavar="PATH", help="for --what items: interactions to leave out")
    add_model_and_table(parser)

    parser = commands.add("components", "show the top features of each of LCE's components", _components)
    add_model(parser)
    parser.add_argument("-n", "--n", type=int, default=10, help="features of each component (default: 10)")


def _recommend(arguments: argparse.Namespace) -> Result:
    found = dmvf.workflows.recommend(
        arguments.model,
        arguments.output,
        content=arguments.content,
        exclude=arguments.exclude,
        **given(arguments, options.RECOMMENDING),
        **common_keywords(arguments),
    )
    return saved_table(found)


def _components(arguments: argparse.Namespace) -> Result:
    found = dmvf.workflows.describe_components(arguments.model, arguments.n)
    label = "{view}: {feature}" if found["n_views"] > 1 else "{feature}"
    names = (", ".join(label.format(**entry) for entry in top) for top in found["components"])
    return Result(found, "\n".join(f"{index:>4}  {line}" for index, line in enumerate(names)))
