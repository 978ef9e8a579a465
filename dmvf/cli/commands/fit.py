"""`dmvf fit` and `dmvf plan`, for either method."""

import argparse
from typing import Any

import dmvf
from dmvf import options
from dmvf.cli import inputs
from dmvf.cli.arguments import add_computing, add_options, add_output, computing_of, given
from dmvf.cli.parser import Commands
from dmvf.cli.printing import Result

_METHODS = {
    "lce": ("factorize items' content and interactions", options.LCE, inputs.add_lce_files, inputs.lce_files),
    "deepmvc": ("cluster samples by several views", options.DEEPMVC, inputs.add_deepmvc_files, inputs.deepmvc_files),
}


def register(commands: Commands) -> None:
    for verb, run in ("fit", _fit), ("plan", _plan):
        for method, (summary, parameters, add_files, _) in _METHODS.items():
            parser = commands.add(f"{verb} {method}", summary, run)
            parser.set_defaults(method=method)
            add_files(parser)
            add_options(parser, parameters)
            add_computing(parser)
            # `plan` takes these too, so that a fit's command can be planned by changing one word.
            add_output(parser, "the model to write: a path or URL", required=verb == "fit")
            saving = parser.add_mutually_exclusive_group()
            about = "where to save progress (default: OUTPUT.checkpoint, removed at the end)"
            saving.add_argument("--checkpoint", metavar="PATH", help=about)
            saving.add_argument("--no-checkpoint", action="store_true", help="save no progress")


def _keywords(arguments: argparse.Namespace) -> dict[str, Any]:
    _, parameters, _, files_of = _METHODS[arguments.method]
    return {
        "files": files_of(arguments),
        "output": arguments.output,
        "parameters": given(arguments, parameters),
        "checkpoint": arguments.checkpoint or not arguments.no_checkpoint,
        "computing": computing_of(arguments),
    }


def _fit(arguments: argparse.Namespace) -> Result:
    found = dmvf.workflows.fit(**_keywords(arguments), overwrite=arguments.overwrite)
    verdict = "converged" if found["converged"] else "not converged"
    text = "Saved {output}: {n_iter} iterations, {verdict}, objective {objective:.8g}, {seconds:.1f} s."
    return Result(found, text.format(**found, verdict=verdict))


def _plan(arguments: argparse.Namespace) -> Result:
    plan = dmvf.workflows.plan(**_keywords(arguments))
    return Result(plan.to_dict(), str(plan))
