"""Fit either method, or plan its fit."""

import os
import time

import dmvf
from dmvf.engine.plan import Plan
from dmvf.workflows.computing import DEFAULT_COMPUTING, Computing, require_safe
from dmvf.workflows.inputs import DeepMVCFiles, LCEFiles
from dmvf.workflows.values import NO_KEYWORDS, Json, Keywords


def fit(
    files: LCEFiles | DeepMVCFiles,
    output: str,
    *,
    parameters: Keywords = NO_KEYWORDS,
    checkpoint: str | bool = True,
    overwrite: bool = False,
    computing: Computing = DEFAULT_COMPUTING,
) -> Json:
    """Fit the method that `files` are for, and save the model.

    `checkpoint` is where to save progress. True is `OUTPUT.checkpoint`, which is removed at the end,
    and False saves none. Returns `output`, `n_iter`, `converged`, `objective` and `seconds`.
    """
    began, checkpoint_path = time.monotonic(), _checkpoint_path(output, checkpoint)
    require_safe([output, checkpoint_path], files.paths, computing)
    computing = computing.beside(output)
    model = files.model({**parameters, "checkpoint": checkpoint_path}, computing)

    with dmvf.reserve_output(output, overwrite=overwrite), files.open(computing) as matrices:
        with computing.connect():
            model.fit(**matrices)
        model.save(output, overwrite=overwrite)
        if checkpoint is True:
            dmvf.remove_checkpoint(default_checkpoint(output))

    return {
        "output": output,
        "n_iter": model.n_iter_,
        "converged": model.converged_,
        "objective": float(model.objective_history_[-1]),
        "seconds": time.monotonic() - began,
    }


def plan(
    files: LCEFiles | DeepMVCFiles,
    output: str | None = None,
    *,
    parameters: Keywords = NO_KEYWORDS,
    checkpoint: str | bool = True,
    computing: Computing = DEFAULT_COMPUTING,
) -> Plan:
    """Return the memory, disk, passes and block sizes that `fit` would use with these arguments."""
    require_safe([output, _checkpoint_path(output, checkpoint)], files.paths, computing)
    with files.open(computing.beside(output)) as matrices, computing.connect():
        return files.model(parameters, computing).plan(**matrices)


def default_checkpoint(output: str) -> str:
    return f"{output.rstrip('/' + os.sep)}.checkpoint"


def _checkpoint_path(output: str | None, checkpoint: str | bool) -> str | None:
    if isinstance(checkpoint, str | os.PathLike):
        return os.fspath(checkpoint)
    return default_checkpoint(output) if checkpoint and output else None
