"""`dmvf evaluate deepmvc` and `dmvf sweep deepmvc`."""

import argparse
from contextlib import ExitStack
from typing import Any

import dmvf
from dmvf.cli import options, using
from dmvf.cli.commands import deepmvc
from dmvf.cli.inputs import add_reading, reading_options
from dmvf.cli.parser import Commands, Result, score_table
from dmvf.errors import InputError

_SWEEP_OPTIONS = tuple(option for option in deepmvc.OPTIONS if option.name in ("preprocess", "random_state", "dtype"))


def register(commands: Commands) -> None:
    parser = commands.add("evaluate deepmvc", "score clusters against known labels, numbers or text", _evaluate)
    parser.add_argument("model", nargs="?", help="a saved model (default: fit one, with a cluster for each label)")
    parser.add_argument("--labels", metavar="PATH", help="a table or vector (default: those in the first view's file)")
    deepmvc.add_inputs(parser, required=False)
    options.add_options(parser, deepmvc.OPTIONS)
    add_reading(parser)
    options.add_computing(parser)

    parser = commands.add("sweep deepmvc", "suggest a number of clusters, without labels", _sweep)
    deepmvc.add_inputs(parser)
    parser.add_argument(
        "--n-clusters", type=_numbers, nargs="+", metavar="N", help="numbers or ranges to try (default: 2-12)"
    )
    options.add_options(parser, _SWEEP_OPTIONS)
    add_reading(parser)
    options.add_computing(parser)


def _numbers(text: str) -> range:
    first, dash, last = text.partition("-")
    if not first.isdecimal() or (dash and not (last.isdecimal() and int(first) <= int(last) < 10**6)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number, or a range such as 2-12")
    return range(int(first), int(last or first) + 1)


def _evaluate(arguments: argparse.Namespace) -> Result:
    if not arguments.view and not (arguments.model and arguments.labels):
        raise InputError("Name the samples with --view, or give a saved model and the --labels of its samples.")
    found = _evaluate_saved(arguments) if arguments.model else _fit_and_evaluate(arguments)
    return Result(
        found, f"{found['n_samples']:,} samples, {found['n_clusters']} clusters\n{score_table(found['scores'])}"
    )


def _fit_and_evaluate(arguments: argparse.Namespace) -> dict[str, Any]:
    with deepmvc.open_views(arguments) as inputs, _known_labels(arguments, inputs, None) as known:
        model = deepmvc.METHOD.build(arguments, n_clusters=known.n_classes)
        with options.cluster_of(arguments):
            return dmvf.model_selection.evaluate_deepmvc(model, labels=known.classes, **inputs)


def _evaluate_saved(arguments: argparse.Namespace) -> dict[str, Any]:
    if given := options.given(arguments, deepmvc.OPTIONS):
        raise InputError(f"A saved model is not fitted again. Leave out --{next(iter(given)).replace('_', '-')}.")
    model = using.load_with_resources(arguments)
    if not isinstance(model, dmvf.DeepMVC):
        raise InputError(f"{arguments.model} is an LCE model. Try `dmvf evaluate lce`.")
    with ExitStack() as stack:
        inputs = stack.enter_context(deepmvc.open_views(arguments, model)) if deepmvc.input_paths(arguments) else None
        labels = stack.enter_context(_known_labels(arguments, inputs, model)).classes
        if inputs is None:
            clusters = model.labels_
        else:
            with options.cluster_of(arguments):
                clusters = model.predict(**inputs)
        scores = {"DeepMVC": dmvf.metrics.clustering_scores(labels, clusters)}
    return {"n_samples": len(labels), "n_clusters": len(model.cluster_sizes_), "scores": scores}


def _known_labels(arguments: argparse.Namespace, inputs: dict[str, Any] | None, model: Any) -> Any:
    """Open the labels of the samples given or, without any, of the model's own."""
    from dmvf.readers import open_labels

    if inputs is None:
        samples = len(model.labels_), using.fitted_ids(model)
    else:
        samples = len(inputs["views"][0]), using.row_ids_of(inputs["views"])
    return open_labels(arguments.labels or arguments.view[0], *samples, **reading_options(arguments))


def _sweep(arguments: argparse.Namespace) -> Result:
    model = dmvf.DeepMVC(**options.given(arguments, _SWEEP_OPTIONS), **options.run_settings(arguments))
    counts = [count for numbers in arguments.n_clusters or [range(2, 13)] for count in numbers]
    with deepmvc.open_views(arguments) as inputs, options.cluster_of(arguments):
        found = dmvf.model_selection.sweep_deepmvc(model, n_clusters=counts, **inputs)
    lines = [
        f"{row['n_clusters']:8}{row['score']:8.3f}{row['smallest_share']:10.1%}  {'yes' if row['separated'] else 'no'}"
        for row in found["results"]
    ]
    is_clear = any(row["separated"] for row in found["results"])
    reason = "the most that are well separated" if is_clear else "the highest score; no number is well separated"
    header = "clusters   score  smallest  well separated"
    return Result(found, "\n".join([header, *lines, f"Suggested: --n-clusters {found['best']} ({reason})"]))
