"""Read a job file, and refuse now what a later step would."""

import os

from dmvf import options
from dmvf.readers import check_files
from dmvf.workflows.computing import Computing
from dmvf.workflows.evaluating import HoldOut
from dmvf.workflows.jobs.document import Document
from dmvf.workflows.jobs.job import Job
from dmvf.workflows.jobs.schema import validate
from dmvf.workflows.methods import model_class

_SPLITTING = [option.name for option in options.SPLITTING]


def load_job(path: str, data: str | None, output: str | None) -> Job:
    """`data` is where the inputs' relative paths start, and `output` replaces the file's."""
    document = Document(path)
    found = validate(document, data, os.path.dirname(path))

    folder = output or found["output"]
    if "://" in folder or (os.path.exists(folder) and not os.path.isdir(folder)):
        problem = f"{folder} is not a local folder. Name one on this machine's disk."
        raise document.error((("output",), problem))

    inputs, export = found["inputs"], found.get("export")
    matching = {name: inputs.pop(name) for name in ("unmatched", "undirected") if name in inputs}
    for source in inputs.get("times", ()):
        source.setdefault("dates", True)
    job = Job(
        path=path,
        method=found["method"],
        folder=os.path.abspath(os.path.expanduser(folder)),
        inputs=inputs,
        matching=matching,
        resources=found.get("resources") or {},
        hold_out=found.get("hold_out"),
        # With a seed, the fit that `evaluate` repeats is the one that is saved.
        fit={"random_state": 0, **(found.get("fit") or {})},
        evaluate=found.get("evaluate"),
        export=None if export is None else {"format": "csv", **export},
        report=found.get("report", {}),
    )

    _check_sections_together(job, document)
    _check_values(job, document)
    if job.method == "lce" and job.export is not None:
        _check_lists(job, job.export, document)
    return job


def _check_sections_together(job: Job, document: Document) -> None:
    if job.hold_out is not None:
        if job.method != "lce":
            problem = "Only lce holds items out. To label other samples, list them in inputs: new."
            raise document.error((("hold_out",), problem))
        for name in _SPLITTING:
            if name in (job.evaluate or {}):
                problem = f"evaluate scores the items of hold_out. Give {name} there."
                raise document.error((("evaluate", name), problem))

    for name in ("hold_out", "evaluate", "export"):
        needed = "interactions" if job.method == "lce" else "labels" if name == "evaluate" else "views"
        if getattr(job, name) is not None and needed not in job.inputs:
            raise document.error(((name,), f"{name} needs {needed} among the inputs. Add them."))

    if "new" in job.inputs and (job.export is None or job.hold_out is not None):
        problem = "new is what export is for. Add an export section, and no hold_out."
        raise document.error((("inputs", "new"), problem))


def _check_values(job: Job, document: Document) -> None:
    """Ask those who will use the values: the readers, the estimator and the split."""
    for role, sources in job.inputs.items():
        for index, source in enumerate(sources):
            with document.blaming("inputs", role, index):
                check_files([source])

    estimator = model_class(job.method)
    for name, parameters in ("fit", job.fit), ("resources", Computing(**job.resources).resources):
        with document.blaming(name):
            estimator(**parameters).check_parameters()

    for name in ("hold_out", "evaluate", "export"):
        section = getattr(job, name) or {}
        if section.get("n", 1) < 1:
            raise document.error(((name, "n"), f"n is {section['n']}. It must be at least 1."))
        if splitting := {key: section[key] for key in _SPLITTING if key in section}:
            with document.blaming(name):
                HoldOut(**splitting).split_items(1000)


def _check_lists(job: Job, export: dict[str, str], document: Document) -> None:
    what = export.get("what", "users")
    for name, kind in ("item", "similar"), ("user", "items"):
        if name in export and what != kind:
            raise document.error((("export", name), f"{name} does not apply to what: {what}. Leave it out."))

    has_items = "new" in job.inputs or job.hold_out is not None
    if what != "items" and has_items == ("item" in export):
        problem = "export needs its items from one of hold_out, inputs: new, and item."
        raise document.error((("export",), problem))
