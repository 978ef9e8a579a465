"""Options that several commands share. An estimator's options are its parameters' names, with hyphens."""

import argparse
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import dmvf
from dmvf.errors import InputError


@dataclass(frozen=True)
class Option:
    """An estimator's parameter. `default` is only shown: an option that is left out is not passed."""

    name: str
    parse: Callable[[str], Any]
    default: Any
    help: str
    choices: Sequence[Any] | None = None
    nargs: str | None = None


def word_or_none(text: str) -> str | None:
    return None if text.lower() == "none" else text


SEED_AND_DTYPE = (
    Option("random_state", int, None, "seed, for a repeatable result"),
    Option("dtype", str, None, "precision (default: float32 if the input's only floats are)", ["float32", "float64"]),
)
RESOURCES = (
    Option("max_memory", str, None, "resident size of a process or worker, such as 2GB (default: half the limit)"),
    Option("n_jobs", int, None, "threads, without a cluster (default: every core)"),
    Option("work_dir", str, None, "folder or URL for temporary data, which a cluster's workers must share"),
)


def add_options(parser: argparse.ArgumentParser, options: Iterable[Option]) -> None:
    for option in options:
        shown = " ".join(map(str, option.default)) if isinstance(option.default, tuple) else option.default
        parser.add_argument(
            f"--{option.name.replace('_', '-')}",
            type=option.parse,
            default=argparse.SUPPRESS,
            choices=option.choices,
            nargs=option.nargs,
            help=option.help + ("" if shown is None else f" (default: {shown})"),
        )


def given(arguments: argparse.Namespace, options: Iterable[Option]) -> dict[str, Any]:
    """Return the parameters that the user set."""
    return {option.name: getattr(arguments, option.name) for option in options if option.name in arguments}


def add_computing(parser: argparse.ArgumentParser) -> None:
    """Add the options of every command that computes."""
    add_options(parser, RESOURCES)
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--cluster", metavar="FILE", help="start the cluster that this YAML file describes")
    where.add_argument("--scheduler", metavar="ADDRESS", help="use this running Dask scheduler")
    parser.add_argument("-q", "--quiet", action="store_true", help="report no progress")
    parser.add_argument("--verbose", type=int, default=1, metavar="N", help="0 is the same as --quiet (default: 1)")


def run_settings(arguments: argparse.Namespace) -> dict[str, Any]:
    """Return the estimator parameters that `add_computing` stands for."""
    return {**given(arguments, RESOURCES), "verbose": 0 if arguments.quiet else arguments.verbose}


def cluster_of(arguments: argparse.Namespace) -> AbstractContextManager[Any]:
    if "" in (arguments.cluster, arguments.scheduler):
        raise InputError("--cluster or --scheduler is empty. Give it a value, or leave it out.")
    if arguments.cluster or arguments.scheduler:
        return dmvf.connect(arguments.cluster, scheduler=arguments.scheduler)
    return nullcontext()


def add_output(parser: argparse.ArgumentParser, what: str, required: bool = True) -> None:
    parser.add_argument("-o", "--output", required=required, metavar="PATH", help=what)
    parser.add_argument("--overwrite", action="store_true", help="replace dmvf's own output, once the new one is whole")
