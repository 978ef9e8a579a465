"""A job file, checked in full. A section's keys are the options of the command that it stands for."""

import argparse
import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import dmvf
from dmvf.cli import options
from dmvf.cli.inputs import READING
from dmvf.cli.jobs.document import Node, parse_all
from dmvf.cli.parser import build_parser
from dmvf.errors import InputError, MissingPathError
from dmvf.readers import check_files

Json = dict[str, Any]
RESOURCES = (*(option.name for option in options.RESOURCES), "cluster", "scheduler")
_SECTIONS = ("method", "output", "inputs", "hold_out", "fit", "evaluate", "export", "report", "resources")
# For each method: the class, the inputs that it takes, and the command that exports.
_METHODS = {
    "lce": ("LCE", ("content", "interactions", "graph", "times", "new"), "recommend"),
    "deepmvc": ("DeepMVC", ("views", "labels", "new"), "predict"),
}
_MATCHING = ("unmatched", "undirected")
_SPLITTING = ("test_size", "validation_size", "split_seed")
# The job itself sets these options.
_FILLED_IN = {"help", "json", "output", "overwrite", "checkpoint", "no_checkpoint", "quiet", "verbose", "model"}
_FILLED_IN |= {
    "content",
    "interactions",
    "graph",
    "times",
    "view",
    "mask",
    "labels",
    "split",
    "exclude",
    "scores",
    *RESOURCES,
}


class Command:
    def __init__(self, name: str) -> None:
        self._parser = build_parser()
        for word in name.split():
            (choices,) = (a.choices for a in self._parser._actions if isinstance(a, argparse._SubParsersAction))
            self._parser = choices[word]
        self.options = {action.dest: action for action in self._parser._actions}

    def parse(self, section: Node | None, skip: Collection[str] = ()) -> Json:
        own = [n for n in self.options if n not in _FILLED_IN and n not in skip and not n.startswith("reading_")]
        return {} if section is None else parse_all(section.entries(own), self.options)

    def run(self, **values: Any) -> Json:
        defaults = {name: o.default for name, o in self.options.items() if o.default is not argparse.SUPPRESS}
        return self._parser.get_default("run")(argparse.Namespace(**{**defaults, **values})).data


@dataclass(frozen=True)
class Job:
    """A section that is None is not run."""

    method: str
    folder: str
    inputs: dict[str, list[Json]]  # each file's "path" and reading options
    matching: Json
    resources: Json
    hold_out: Json | None
    fit: Json
    evaluate: Json | None
    export: Json | None
    report: Json | None

    @property
    def paths(self) -> list[str]:
        return [source["path"] for sources in self.inputs.values() for source in sources]

    @property
    def exporter(self) -> str:
        return _METHODS[self.method][2]


def load_job(path: str, data: str | None, output: str | None) -> Job:
    """`data` is where the inputs' relative paths start, and `output` replaces the file's."""
    found = Node.load(path).entries(_SECTIONS, required=("method", "output", "inputs"))
    sections = {name: node for name, node in found.items() if not node.is_off}
    method, folder = found["method"].choice(_METHODS), output or found["output"].location()
    if "://" in folder or (os.path.exists(folder) and not os.path.isdir(folder)):
        raise found["output"].error(f"{folder} is not a local folder. On a cluster, name one on a shared disk.")
    folder, (estimator, roles, exporter) = os.path.abspath(os.path.expanduser(folder)), _METHODS[method]
    fit, evaluate = Command(f"fit {method}"), Command(f"evaluate {method}")
    reading = {name: fit.options[f"reading_{name}"] for name in READING if f"reading_{name}" in fit.options}
    given = found["inputs"].entries([*roles, *(name for name in _MATCHING if name in reading)], required=roles[:1])
    optional: dict[str, Any] = {"hold_out": None, "evaluate": None, "export": None, "report": None}
    if node := sections.get("hold_out"):
        if method != "lce":
            raise node.error("Only lce holds items out. To label other samples, list them in inputs: new.")
        optional["hold_out"] = parse_all(node.entries(_SPLITTING), evaluate.options)
    if node := sections.get("evaluate"):
        optional["evaluate"] = evaluate.parse(node, [*fit.options, *(_SPLITTING if "hold_out" in sections else ())])
    if node := sections.get("export"):
        optional["export"] = _read_export(node, Command(exporter))
    if "report" in sections or "report" not in found:
        optional["report"] = Command("report").parse(found.get("report"))
    job = Job(
        method,
        folder,
        inputs={role: _read_files(given[role], reading, data) for role in roles if role in given},
        matching=parse_all({name: given[name] for name in _MATCHING if name in given}, reading),
        resources=_read_resources(sections.get("resources"), fit),
        # With a seed, the fit that `evaluate` repeats is the one that is saved.
        fit={"random_state": 0, **fit.parse(sections.get("fit"))},
        **optional,
    )
    limits = {name: value for name, value in job.resources.items() if name not in ("cluster", "scheduler")}
    for name, parameters in ("fit", job.fit), ("resources", limits):
        with _blaming(found.get(name, found["method"])):
            getattr(dmvf, estimator)(**parameters).check_parameters()
    _check_together(job, {**found, **given})
    return job


@contextmanager
def _blaming(node: Node) -> Iterator[None]:
    try:
        yield
    except (InputError, MissingPathError) as error:
        raise node.error(str(error)) from None


def _read_files(role: Node, reading: dict[str, argparse.Action], data: str | None) -> list[Json]:
    sources = []
    for node in role.items():
        own = [name for name in reading if name not in _MATCHING]
        entries = node.entries(["path", *own], required=["path"]) if node.is_mapping else {"path": node}
        source = {"path": entries.pop("path").existing(data), **parse_all(entries, reading)}
        source = {"dates": True, **source} if role.key == "times" else source
        source |= {"labels": False} if source.get("labels") == "none" else {}
        with _blaming(node):
            check_files([source])
        sources.append(source)
    if not sources or (len(sources) > 1 and role.key not in ("content", "views", "new")):
        raise role.error(f"{role.key} has {len(sources)} files. Name one.")
    return sources


def _read_resources(section: Node | None, command: Command) -> Json:
    entries = {} if section is None else section.entries(RESOURCES)
    places = {"work_dir": Node.location, "cluster": Node.existing}
    return parse_all(entries, command.options) | {n: find(entries[n]) for n, find in places.items() if n in entries}


def _read_export(section: Node, command: Command) -> Json:
    command.options["format"] = argparse.Action(["--format"], "format", choices=["csv", "parquet"])
    return {"format": "csv", **command.parse(section)}


def _check_together(job: Job, nodes: dict[str, Node]) -> None:
    """Refuse now what a later step would."""
    for name in ("hold_out", "evaluate", "export"):
        settings = getattr(job, name)
        if settings is None:
            continue
        needed = "interactions" if job.method == "lce" else "labels" if name == "evaluate" else "views"
        if needed not in job.inputs:
            raise nodes[name].error(f"{name} needs {needed} among the inputs. Add them.")
        if settings.get("n", 1) < 1:
            raise nodes[name].error(f"n is {settings['n']}. It must be at least 1.")
        if job.method == "lce":
            with _blaming(nodes[name]):
                dmvf.model_selection.split_items(1000, **{n: v for n, v in settings.items() if n.endswith("_size")})
    if "new" in job.inputs and (job.export is None or job.hold_out is not None):
        raise nodes["new"].error("new is what export is for. Add an export section, and no hold_out.")
    has_items = "new" in job.inputs or job.hold_out is not None
    if job.method == "lce" and job.export is not None:
        what = job.export.get("what", "users")
        if stray := {"user", "item"} & set(job.export) - {{"items": "user", "similar": "item"}.get(what)}:
            raise nodes["export"].error(f"{min(stray)} does not apply to what: {what}. Leave it out.")
        if what != "items" and has_items == ("item" in job.export):
            raise nodes["export"].error("export needs its items from one of hold_out, inputs: new, and item.")
