"""`dmvf run`."""

import argparse
from contextlib import nullcontext

from dmvf.cli import options
from dmvf.cli.parser import Commands, Result


def register(commands: Commands) -> None:
    # Its folder may hold its inputs. What it writes there is checked once the job has been read.
    parser = commands.add("run", "convert, fit, evaluate, export and report, as a job file says", _run, lambda _: [])
    parser.add_argument("job", help="a YAML file")
    parser.add_argument("--data", metavar="FOLDER", help="where the inputs' paths start (default: at the job file)")
    parser.add_argument("-o", "--output", metavar="FOLDER", help="the folder to write (default: the job's output)")
    parser.add_argument("--check", action="store_true", help="check the job and list the steps that are due; run none")
    parser.add_argument("--overwrite", action="store_true", help="redo every step, and replace dmvf's other outputs")
    options.add_computing(parser)


def _run(arguments: argparse.Namespace) -> Result:
    from dmvf.cli.jobs.job import load_job
    from dmvf.cli.jobs.running import RECORD, Run, require_safe_job
    from dmvf.cli.jobs.steps import Steps
    from dmvf.storage import files, locks

    job = load_job(arguments.job, arguments.data, arguments.output)
    resources = {**job.resources, **options.run_settings(arguments)}
    cluster, scheduler, verbose = (resources.pop(name, None) for name in ("cluster", "scheduler", "verbose"))
    if not (arguments.cluster or arguments.scheduler):
        arguments.cluster, arguments.scheduler = cluster, scheduler
    steps = list(Steps(job, resources, verbose))
    inputs = [*job.paths, arguments.job, *filter(None, [arguments.cluster])]
    require_safe_job(job.folder, steps, inputs, resources.get("work_dir"))
    if arguments.check:
        due = Run(job.folder, steps, inputs, arguments.overwrite, verbose).due()
        lines = [f"  {name}: {'due' if is_due else 'up to date'}" for name, is_due in due.items()]
        return Result({"output": job.folder, "due": due}, "\n".join([f"{arguments.job} is valid.", *lines]))
    with locks.lock(files.locate(f"{job.folder}/job")):  # Keeps a second run out.
        run = Run(job.folder, steps, inputs, arguments.overwrite, verbose)
        with options.cluster_of(arguments) if any(run.due().values()) else nullcontext():
            done = run.run()
    times = {name: "up to date" if step["skipped"] else f"{step['seconds']:.1f} s" for name, step in done.items()}
    lines = [f"  {name:<12}{times[name]:>11}  {step['output']}" for name, step in done.items()]
    return Result({"output": job.folder, "steps": done}, "\n".join([f"Saved {job.folder}; see {RECORD}.", *lines]))
