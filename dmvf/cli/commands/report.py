"""`dmvf report`."""

import argparse
import json
import os
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import dmvf
from dmvf.cli import options
from dmvf.cli.inputs import add_reading, open_inputs
from dmvf.cli.parser import Commands, Result
from dmvf.cli.using import load_with_resources
from dmvf.errors import InputError, MissingPathError


def register(commands: Commands) -> None:
    parser = commands.add("report", "show a model as one self-contained HTML page", _report, _outputs)
    parser.add_argument("model", help="a saved model: a path or URL")
    parser.add_argument("--view", action="append", metavar="PATH", help="a DeepMVC's samples, to map; may repeat")
    parser.add_argument("--scores", metavar="FILE", help="what `dmvf evaluate --json` printed")
    parser.add_argument("--title", metavar="TEXT", help="the page's heading")
    options.add_output(parser, "the page to write (default: the model's path, ending in .html)", required=False)
    add_reading(parser)
    options.add_computing(parser)


def _outputs(arguments: argparse.Namespace) -> list[str]:
    return [arguments.output or f"{arguments.model.rstrip('/' + os.sep).removesuffix('.zarr')}.html"]


def _report(arguments: argparse.Namespace) -> Result:
    (output,) = _outputs(arguments)
    dmvf.report.check_report_path(output, overwrite=arguments.overwrite)
    scores = _read_scores(arguments.scores) if arguments.scores else None
    model, views = load_with_resources(arguments), None
    with ExitStack() as stack:
        if arguments.view:
            (views,) = stack.enter_context(open_inputs(arguments, arguments.view, model=model))
            stack.enter_context(options.cluster_of(arguments))
        page = {"views": views, "scores": scores, "title": arguments.title}
        dmvf.report.write_report(model, output, overwrite=arguments.overwrite, **page)
    return Result({"output": output}, f"Saved {output}.")


def _read_scores(path: str) -> Any:
    try:
        return json.loads(Path(path).read_bytes())
    except FileNotFoundError:
        raise MissingPathError(f"{path} does not exist. Check the path.") from None
    except ValueError as error:
        raise InputError(f"{path} is not JSON ({error}). Give what `dmvf evaluate --json` prints.") from None
