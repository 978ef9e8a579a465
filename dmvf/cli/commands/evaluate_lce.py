"""`dmvf evaluate lce` and `dmvf sweep lce`."""

import argparse
from collections.abc import Mapping
from typing import Any

import dmvf
from dmvf import options
from dmvf.cli.arguments import add_computing, add_options, computing_of, flag, given
from dmvf.cli.inputs import add_lce_files, lce_files
from dmvf.cli.parser import Commands
from dmvf.cli.printing import Result, format_scores

_SWEPT = ("n_components", "content_weight", "graph_weight", "regularization", "n_neighbors")
_GRID = [option for option in options.LCE if option.name in _SWEPT]
_FIXED = [option for option in options.LCE if option.name not in _SWEPT]


def register(commands: Commands) -> None:
    parser = commands.add("evaluate lce", "score LCE and its baselines on held-out items", _evaluate)
    add_lce_files(parser, needs_interactions=True)
    add_options(parser, options.LCE)
    _add_hold_out(parser)
    add_options(parser, [options.SCORED_LENGTH, options.NO_RIDGE])
    add_computing(parser)

    parser = commands.add("sweep lce", "try every combination of the values given, on validation items", _sweep)
    add_lce_files(parser, needs_interactions=True)
    add_options(parser, _GRID, nargs="+")
    add_options(parser, _FIXED)
    _add_hold_out(parser)
    add_options(parser, [options.SCORED_LENGTH])
    parser.add_argument("--metric", default="ndcg", help="ndcg, ndcg@n, recall@n or map@n (default: ndcg)")
    parser.add_argument("--checkpoint", metavar="PATH", help="where to keep the scores, so that a rerun skips them")
    add_computing(parser)


def _add_hold_out(parser: argparse.ArgumentParser) -> None:
    add_options(parser, options.SPLIT_SIZES)
    how = parser.add_mutually_exclusive_group()
    how.add_argument("--times", metavar="PATH", help="a number or an ISO date for each item; the latest are held out")
    how.add_argument("--split", metavar="PATH", help="an .npz file of row numbers: train, validation and test")
    add_options(how, [options.SPLIT_SEED])


def _hold_out(arguments: argparse.Namespace) -> "dmvf.workflows.HoldOut":
    numbers = given(arguments, options.SPLITTING)
    return dmvf.workflows.HoldOut(**numbers, times=arguments.times, split=arguments.split)


def _evaluate(arguments: argparse.Namespace) -> Result:
    found = dmvf.workflows.evaluate_lce(
        lce_files(arguments),
        _hold_out(arguments),
        parameters=given(arguments, options.LCE),
        **given(arguments, [options.SCORED_LENGTH, options.NO_RIDGE]),
        computing=computing_of(arguments),
    )
    note = "" if found["ridge"] or "no_ridge" in arguments else "\nThe data is too large for ridge regression."
    return Result(found, f"{_describe(found, 'test')}\n{format_scores(found['scores'])}{note}")


def _sweep(arguments: argparse.Namespace) -> Result:
    found = dmvf.workflows.sweep_lce(
        lce_files(arguments),
        _hold_out(arguments),
        grid=given(arguments, _GRID),
        parameters=given(arguments, _FIXED),
        **given(arguments, [options.SCORED_LENGTH]),
        metric=arguments.metric,
        checkpoint=arguments.checkpoint,
        computing=computing_of(arguments),
    )
    rows = {_as_options(result["parameters"]): result["scores"] for result in found["results"]}
    table = format_scores(rows | found["baselines"])
    return Result(found, f"{_describe(found, 'validation')}\n{table}\nBest: {_as_options(found['best'])}")


def _as_options(parameters: Mapping[str, Any]) -> str:
    return " ".join(f"{flag(name)} {value:g}" for name, value in parameters.items())


def _describe(found: Mapping[str, Any], part: str) -> str:
    items = found["items"]
    return f"{items['train']:,} training items, {items[part]:,} {part} items, {found['users']:,} users"
