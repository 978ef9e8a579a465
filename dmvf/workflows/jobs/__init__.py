"""Job files: check one, or run it from its inputs to a report."""

import os
from contextlib import nullcontext
from dataclasses import replace

from dmvf.storage import files, locks
from dmvf.workflows.computing import DEFAULT_COMPUTING, Computing, require_safe
from dmvf.workflows.jobs.job import Job
from dmvf.workflows.jobs.running import Run, written_paths
from dmvf.workflows.jobs.steps import JobSteps
from dmvf.workflows.values import Json, Keywords


def check_job(
    path: files.Location,
    *,
    data: files.Location | None = None,
    output: files.Location | None = None,
    overwrite: bool = False,
    computing: Computing = DEFAULT_COMPUTING,
) -> Json:
    """Refuse a job that `run_job` would refuse at its start, and write nothing.

    Returns the `output` folder, and whether each step is `due`.
    """
    job, computing = _load(path, data, output, computing)
    return {"output": job.folder, "due": _open_run(job, overwrite, computing).due()}


def run_job(
    path: files.Location,
    *,
    data: files.Location | None = None,
    output: files.Location | None = None,
    overwrite: bool = False,
    computing: Computing = DEFAULT_COMPUTING,
) -> Json:
    """Run the steps of a job that are due. Returns the `output` folder, and the record of each of the `steps`.

    Parameters
    ----------
    path : path
        A YAML file. See docs/jobs.md.
    data : path, optional
        Where the inputs' relative paths start. The default is the job file's folder.
    output : path, optional
        A folder in place of the job's.
    overwrite : bool
        Redo every step, and replace other outputs of dmvf that are in the way.
    computing : Computing
        What it sets overrides the job's `resources`.
    """
    job, computing = _load(path, data, output, computing)
    with locks.lock(files.locate(f"{job.folder}/job")):  # Keeps a second run out.
        run = _open_run(job, overwrite, computing)
        with computing.connect() if any(run.due().values()) else nullcontext():
            return {"output": job.folder, "steps": run.run()}


def _load(
    path: files.Location,
    data: files.Location | None,
    output: files.Location | None,
    computing: Computing,
) -> tuple[Job, Computing]:
    from dmvf.workflows.jobs.loading import load_job  # No other workflow should wait for pydantic.

    job = load_job(os.fspath(path), os.fspath(data) if data else None, os.fspath(output) if output else None)
    computing = _fill_in(computing, job.resources)
    # The folder itself may hold the inputs.
    require_safe(written_paths(job.folder, list(JobSteps(job, computing))), job.paths, computing)
    return job, computing


def _open_run(job: Job, overwrite: bool, computing: Computing) -> Run:
    inputs = [*job.paths, *filter(None, [computing.cluster])]
    return Run(job.folder, list(JobSteps(job, computing)), inputs, overwrite, computing.verbose)


def _fill_in(computing: Computing, resources: Keywords) -> Computing:
    """Take from the job's resources what the caller has not set. Either kind of cluster replaces both."""
    taken = ("cluster", "scheduler") if computing.cluster or computing.scheduler else ()
    unset = [name for name in resources if name not in taken and getattr(computing, name) is None]
    return replace(computing, **{name: resources[name] for name in unset})
