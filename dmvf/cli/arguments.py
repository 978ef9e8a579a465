"""The arguments that several commands share, and what the user gave as the workflows take it."""

import argparse
from collections.abc import Iterable
from typing import Any

import dmvf
from dmvf import options
from dmvf.options import Option

# These reading options would be mistaken for --view, and for the commands' own --labels.
_RENAMED = {"views": "variables", "labels": "label_name"}
# Left out, these are found from the file, so they need a way to say no.
_NEGATABLE = ("header", "quotes")


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def add_options(parser: Any, described: Iterable[Option], nargs: str | None = None) -> None:
    """Add options to a parser or to a group of its arguments. With `nargs`, each takes several values."""
    for option in described:
        settings: dict[str, Any] = {"default": argparse.SUPPRESS, "help": option.help}
        if option.default is not None:
            shown = " ".join(map(str, option.default)) if option.is_list else option.default
            settings["help"] += f" (default: {shown})"

        if option.kind is bool:
            settings["action"] = argparse.BooleanOptionalAction if option.name in _NEGATABLE else "store_true"
        else:
            settings |= {"type": option.kind, "choices": option.choices or None, "metavar": option.placeholder}
            if option.is_list and option.kind is str:  # A list of words would swallow the paths that follow it.
                settings |= {"action": "append", "help": f"{settings['help']}; may repeat"}
            else:
                settings["nargs"] = "*" if option.is_list else nargs

        short = [f"-{option.name}"] if len(option.name) == 1 else []
        parser.add_argument(*short, flag(_destination(option)), **settings)


def given(arguments: argparse.Namespace, described: Iterable[Option]) -> dict[str, Any]:
    """Return the options that the user set."""
    values = vars(arguments)
    return {option.name: values[_destination(option)] for option in described if _destination(option) in values}


def _destination(option: Option) -> str:
    return _RENAMED.get(option.name, option.name)


def add_reading(parser: argparse.ArgumentParser, has_graph: bool = False) -> None:
    group = parser.add_argument_group("reading files", "A column's name applies to each table that has that column.")
    add_options(group, [*options.READING, options.UNMATCHED, *([options.UNDIRECTED] if has_graph else [])])


def reading_options(arguments: argparse.Namespace) -> dict[str, Any]:
    return given(arguments, [*options.READING, options.UNMATCHED, options.UNDIRECTED])


def add_computing(parser: argparse.ArgumentParser) -> None:
    add_options(parser, options.RESOURCES)
    add_options(parser.add_mutually_exclusive_group(), options.CLUSTER)
    parser.add_argument("-q", "--quiet", action="store_true", help="report no progress")
    parser.add_argument("--verbose", type=int, default=1, metavar="N", help="0 is the same as --quiet (default: 1)")


def computing_of(arguments: argparse.Namespace) -> "dmvf.workflows.Computing":
    verbose = 0 if arguments.quiet else arguments.verbose
    return dmvf.workflows.Computing(**given(arguments, [*options.RESOURCES, *options.CLUSTER]), verbose=verbose)


def add_output(parser: argparse.ArgumentParser, what: str, required: bool = True) -> None:
    parser.add_argument("-o", "--output", required=required, metavar="PATH", help=what)
    parser.add_argument("--overwrite", action="store_true", help="replace dmvf's own output, once the new one is whole")


def common_keywords(arguments: argparse.Namespace) -> dict[str, Any]:
    """Return what `add_reading`, `add_output` and `add_computing` stand for, but for the output's path."""
    return {
        "reading": reading_options(arguments),
        "overwrite": arguments.overwrite,
        "computing": computing_of(arguments),
    }


def add_model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="a saved model: a path or URL")


def add_model_and_table(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    add_output(parser, "the table to write: .parquet or .csv")
    add_reading(parser)
    add_computing(parser)
