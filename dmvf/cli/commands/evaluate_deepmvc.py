"""`dmvf evaluate deepmvc` and `dmvf sweep deepmvc`."""

import argparse

import dmvf
from dmvf import options
from dmvf.cli.arguments import add_computing, add_options, computing_of, flag, given
from dmvf.cli.inputs import add_deepmvc_files, deepmvc_files
from dmvf.cli.parser import Commands
from dmvf.cli.printing import Result, format_scores
from dmvf.errors import InputError

_SWEEP_OPTIONS = (options.VIEW_WEIGHTING, options.RANDOM_STATE, options.DTYPE)


def register(commands: Commands) -> None:
    parser = commands.add("evaluate deepmvc", "score clusters against known labels, numbers or text", _evaluate)
    parser.add_argument("model", nargs="?", help="a saved model (default: fit one, with a cluster for each label)")
    parser.add_argument("--labels", metavar="PATH", help="a table or vector (default: those in the first view's file)")
    add_deepmvc_files(parser, required=False)
    add_options(parser, options.DEEPMVC)
    add_computing(parser)

    parser = commands.add("sweep deepmvc", "suggest a number of clusters, without labels", _sweep)
    add_deepmvc_files(parser)
    about = "numbers or ranges to try (default: 2-12)"
    parser.add_argument("--n-clusters", type=_numbers, nargs="+", default=[range(2, 13)], metavar="N", help=about)
    add_options(parser, _SWEEP_OPTIONS)
    add_computing(parser)


def _numbers(text: str) -> range:
    first, dash, last = text.partition("-")
    if not first.isdecimal() or (dash and not (last.isdecimal() and int(first) <= int(last) < 10**6)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number, or a range such as 2-12")
    return range(int(first), int(last or first) + 1)


def _evaluate(arguments: argparse.Namespace) -> Result:
    files, labels = deepmvc_files(arguments), arguments.labels or None
    parameters, computing = given(arguments, options.DEEPMVC), computing_of(arguments)
    if not arguments.model:
        found = dmvf.workflows.evaluate_deepmvc(files, labels, parameters=parameters, computing=computing)
    elif parameters:
        raise InputError(f"A saved model is not fitted again. Leave out {flag(next(iter(parameters)))}.")
    else:
        found = dmvf.workflows.score_saved_deepmvc(arguments.model, files, labels, computing=computing)
    heading = "{n_samples:,} samples, {n_clusters} clusters".format(**found)
    return Result(found, f"{heading}\n{format_scores(found['scores'])}")


def _sweep(arguments: argparse.Namespace) -> Result:
    found = dmvf.workflows.sweep_deepmvc(
        deepmvc_files(arguments),
        [count for numbers in arguments.n_clusters for count in numbers],
        parameters=given(arguments, _SWEEP_OPTIONS),
        computing=computing_of(arguments),
    )
    lines = [
        f"{row['n_clusters']:8}{row['score']:8.3f}{row['smallest_share']:10.1%}  {'yes' if row['separated'] else 'no'}"
        for row in found["results"]
    ]
    is_clear = any(row["separated"] for row in found["results"])
    reason = "the most that are well separated" if is_clear else "the highest score; no number is well separated"
    header = "clusters   score  smallest  well separated"
    return Result(found, "\n".join([header, *lines, f"Suggested: --n-clusters {found['best']} ({reason})"]))
