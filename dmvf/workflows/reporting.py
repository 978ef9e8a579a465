"""Write a saved model's report."""

import json
import os
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import dmvf
from dmvf.errors import InputError, MissingPathError
from dmvf.workflows.computing import DEFAULT_COMPUTING, Computing, require_safe
from dmvf.workflows.saved import load_for_computing
from dmvf.workflows.values import NO_KEYWORDS, Json, Keywords


def report(
    model_path: str,
    output: str | None = None,
    *,
    views: Sequence[str] = (),
    scores: str | None = None,
    title: str | None = None,
    reading: Keywords = NO_KEYWORDS,
    overwrite: bool = False,
    computing: Computing = DEFAULT_COMPUTING,
) -> Json:
    """Write the page of `dmvf.report.write_report`, by default beside the model, and return its `output`.

    `scores` is the path of an evaluation in JSON.
    """
    page = output or f"{model_path.rstrip('/' + os.sep).removesuffix('.zarr')}.html"
    require_safe([page], [model_path, *views, scores], computing)
    dmvf.report.check_report_path(page, overwrite=overwrite)
    evaluation = _read_scores(scores) if scores else None
    computing = computing.beside(output)
    model, samples = load_for_computing(model_path, computing), None

    with ExitStack() as stack:
        if views:
            (samples,) = stack.enter_context(dmvf.open_files(views, like=model, **reading, **computing.resources))
            stack.enter_context(computing.connect())
        dmvf.report.write_report(model, page, views=samples, scores=evaluation, title=title, overwrite=overwrite)
    return {"output": page}


def _read_scores(path: str) -> Any:
    try:
        return json.loads(Path(path).read_bytes())
    except FileNotFoundError:
        raise MissingPathError(f"{path} does not exist. Check the path.") from None
    except ValueError as error:
        raise InputError(f"{path} is not JSON ({error}). Give what `dmvf evaluate --json` prints.") from None
