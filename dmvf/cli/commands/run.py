"""`dmvf run`."""

import argparse

import dmvf
from dmvf.cli.arguments import add_computing, computing_of
from dmvf.cli.parser import Commands
from dmvf.cli.printing import Result


def register(commands: Commands) -> None:
    parser = commands.add("run", "convert, fit, evaluate, export and report, as a job file says", _run)
    parser.add_argument("job", help="a YAML file")
    parser.add_argument("--data", metavar="FOLDER", help="where the inputs' paths start (default: at the job file)")
    parser.add_argument("-o", "--output", metavar="FOLDER", help="the folder to write (default: the job's output)")
    parser.add_argument("--check", action="store_true", help="check the job and list the steps that are due; run none")
    parser.add_argument("--overwrite", action="store_true", help="redo every step, and replace dmvf's other outputs")
    add_computing(parser)


def _run(arguments: argparse.Namespace) -> Result:
    workflow = dmvf.workflows.check_job if arguments.check else dmvf.workflows.run_job
    found = workflow(
        arguments.job,
        data=arguments.data,
        output=arguments.output,
        overwrite=arguments.overwrite,
        computing=computing_of(arguments),
    )
    if arguments.check:
        lines = [f"{arguments.job} is valid."]
        lines += [f"  {name}: {'due' if is_due else 'up to date'}" for name, is_due in found["due"].items()]
    else:
        lines = [f"Saved {found['output']}; see run.json."]
        for name, step in found["steps"].items():
            time = "up to date" if step["skipped"] else f"{step['seconds']:.1f} s"
            lines.append(f"  {name:<12}{time:>11}  {step['output']}")
    return Result(found, "\n".join(lines))
