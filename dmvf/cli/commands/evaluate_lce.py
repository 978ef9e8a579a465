"""`dmvf evaluate lce` and `dmvf sweep lce`."""

import argparse
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import dmvf
from dmvf.cli import options
from dmvf.cli.commands import lce
from dmvf.cli.inputs import add_reading
from dmvf.cli.options import Option
from dmvf.cli.parser import Commands, Result, score_table
from dmvf.errors import InputError

_SWEPT = ("n_components", "content_weight", "graph_weight", "regularization", "n_neighbors")
_GRID = tuple(replace(option, nargs="+") for option in lce.OPTIONS if option.name in _SWEPT)
_FIXED = tuple(option for option in lce.OPTIONS if option.name not in _SWEPT)
_SIZES = (
    Option("test_size", float, 0.1, "the share of the items to test on"),
    Option("validation_size", float, 0.1, "the share of the items to tune on"),
)


def register(commands: Commands) -> None:
    parser = commands.add("evaluate lce", "score LCE and its baselines on held-out items", _evaluate)
    _add_arguments(parser, lce.OPTIONS)
    parser.add_argument("--no-ridge", action="store_true", help="leave out ridge regression, the slowest baseline")

    parser = commands.add("sweep lce", "try every combination of the values given, on validation items", _sweep)
    _add_arguments(parser, (*_GRID, *_FIXED))
    parser.add_argument("--metric", default="ndcg", help="ndcg, ndcg@n, recall@n or map@n (default: ndcg)")
    parser.add_argument("--checkpoint", metavar="PATH", help="where to keep the scores, so that a rerun skips them")


def _add_arguments(parser: argparse.ArgumentParser, parameters: tuple[Option, ...]) -> None:
    lce.add_inputs(parser, needs_interactions=True)
    options.add_options(parser, (*parameters, *_SIZES))
    how = parser.add_mutually_exclusive_group()
    how.add_argument("--times", metavar="PATH", help="a number or an ISO date for each item; the latest are held out")
    how.add_argument("--split", metavar="PATH", help="an .npz file of row numbers: train, validation and test")
    how.add_argument("--split-seed", type=int, default=0, metavar="N", help="for a random split (default: 0)")
    parser.add_argument("-n", "--n", type=int, default=50, help="the length of each user's list (default: 50)")
    add_reading(parser)
    options.add_computing(parser)


@contextmanager
def _opened(arguments: argparse.Namespace) -> Iterator[dict[str, Any]]:
    """Yield the arguments that `evaluate_lce` and `sweep_lce` share."""
    import numpy as np

    sizes, split = options.given(arguments, _SIZES), None
    if arguments.split:
        if sizes:
            raise InputError("--split names the items itself. Leave out --test-size and --validation-size.")
        try:
            split = dict(np.load(arguments.split, allow_pickle=False).items())
        except (ValueError, AttributeError, EOFError, FileNotFoundError) as error:
            raise InputError(f"{arguments.split} is not an .npz file of row numbers ({error}).") from error
    with lce.open_matrices(arguments) as inputs, options.cluster_of(arguments):
        n_items, times = len(inputs["interactions"]), inputs.pop("times", None)
        if split is None:
            split = dmvf.model_selection.split_items(n_items, times=times, random_state=arguments.split_seed, **sizes)
        yield {**inputs, "split": split, "n": arguments.n}


def _evaluate(arguments: argparse.Namespace) -> Result:
    model = lce.METHOD.build(arguments)
    with _opened(arguments) as inputs:
        found = dmvf.model_selection.evaluate_lce(model, **inputs, ridge=not arguments.no_ridge)
    note = "" if found["ridge"] or arguments.no_ridge else "\nThe data is too large for ridge regression."
    return Result(found, f"{_describe(found, 'test')}\n{score_table(found['scores'])}{note}")


def _sweep(arguments: argparse.Namespace) -> Result:
    given = options.given(arguments, _GRID)
    grid = {name: values for name, values in given.items() if len(values) > 1}
    single = {name: values[0] for name, values in given.items() if len(values) == 1}
    model = dmvf.LCE(**single, **options.given(arguments, _FIXED), **options.run_settings(arguments))
    with _opened(arguments) as inputs:
        found = dmvf.model_selection.sweep_lce(
            model, **inputs, grid=grid or given or None, metric=arguments.metric, checkpoint=arguments.checkpoint
        )
    rows = {_as_options(result["parameters"]): result["scores"] for result in found["results"]}
    table = score_table(rows | found["baselines"])
    return Result(found, f"{_describe(found, 'validation')}\n{table}\nBest: {_as_options(found['best'])}")


def _as_options(parameters: Mapping[str, Any]) -> str:
    return " ".join(f"--{name.replace('_', '-')} {value:g}" for name, value in parameters.items())


def _describe(found: Mapping[str, Any], part: str) -> str:
    return (
        f"{found['items']['train']:,} training items, {found['items'][part]:,} {part} items, {found['users']:,} users"
    )
