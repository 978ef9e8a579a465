"""`dmvf fit` and `dmvf plan`, for either method."""

import argparse
import os
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from typing import Any

import dmvf
from dmvf.cli import options
from dmvf.cli.inputs import add_reading
from dmvf.cli.parser import Commands, Result
from dmvf.cli.paths import beside_output


@dataclass(frozen=True)
class Method:
    estimator: str  # the public name of the class
    summary: str
    options: Sequence[options.Option]
    add_inputs: Callable[[argparse.ArgumentParser], None]
    # Yields the keyword arguments of the estimator's `fit` and `plan`.
    open_inputs: Callable[[argparse.Namespace], AbstractContextManager[dict[str, Any]]]

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        self.add_inputs(parser)
        add_reading(parser)
        options.add_options(parser, self.options)
        options.add_computing(parser)

    def build(self, arguments: argparse.Namespace, **more: Any) -> Any:
        parameters = {**options.given(arguments, self.options), **options.run_settings(arguments)}
        return getattr(dmvf, self.estimator)(**{**more, **parameters})


def register_method(commands: Commands, method: Method) -> None:
    for verb, run in ("fit", _fit), ("plan", _plan):
        parser = commands.add(f"{verb} {method.estimator.lower()}", method.summary, partial(run, method), _outputs)
        method.add_arguments(parser)
        # `plan` takes these too, so that a fit's command can be planned by changing one word.
        options.add_output(parser, "the model to write: a path or URL", required=verb == "fit")
        saving = parser.add_mutually_exclusive_group()
        saving.add_argument(
            "--checkpoint",
            metavar="PATH",
            help="where to save progress (default: OUTPUT.checkpoint, removed at the end)",
        )
        saving.add_argument("--no-checkpoint", action="store_true", help="save no progress")


def _checkpoint(arguments: argparse.Namespace) -> str | None:
    default = arguments.output and f"{arguments.output.rstrip('/' + os.sep)}.checkpoint"
    return None if arguments.no_checkpoint else arguments.checkpoint or default


def _outputs(arguments: argparse.Namespace) -> list[str]:
    return [path for path in (arguments.output, _checkpoint(arguments)) if path]


def _fit(method: Method, arguments: argparse.Namespace) -> Result:
    began, output, checkpoint = time.monotonic(), arguments.output, _checkpoint(arguments)
    model = method.build(arguments, checkpoint=checkpoint, work_dir=beside_output(arguments))
    with dmvf.reserve_output(output, overwrite=arguments.overwrite), method.open_inputs(arguments) as inputs:
        with options.cluster_of(arguments):
            model.fit(**inputs)
        model.save(output, overwrite=arguments.overwrite)
        if checkpoint and not arguments.checkpoint:
            dmvf.remove_checkpoint(checkpoint)
    objective, seconds = float(model.objective_history_[-1]), time.monotonic() - began
    verdict = "converged" if model.converged_ else "not converged"
    return Result(
        {
            "output": output,
            "n_iter": model.n_iter_,
            "converged": model.converged_,
            "objective": objective,
            "seconds": seconds,
        },
        f"Saved {output}: {model.n_iter_} iterations, {verdict}, objective {objective:.8g}, {seconds:.1f} s.",
    )


def _plan(method: Method, arguments: argparse.Namespace) -> Result:
    with method.open_inputs(arguments) as inputs, options.cluster_of(arguments):
        plan = method.build(arguments).plan(**inputs)
    return Result(plan.to_dict(), str(plan))
