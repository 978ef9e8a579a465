"""A job as a list of steps, most of which run one of the other commands."""

import os
from collections.abc import Iterator
from pathlib import Path

import dmvf
from dmvf.cli.jobs import stores
from dmvf.cli.jobs.job import Command, Job, Json
from dmvf.cli.jobs.running import Step, write_json

Results = dict[str, Json]
# The commands' options for the inputs that fit takes.
_OPTIONS = {"content": "content", "views": "view", "interactions": "interactions", "graph": "graph"}


class Steps:
    def __init__(self, job: Job, resources: Json, verbose: int) -> None:
        self._job, self._resources = job, {"work_dir": job.folder, **resources}
        self._common = {**self._resources, "verbose": verbose, "overwrite": True}
        self._model = f"{job.folder}/model.zarr"
        self._roles = [role for role in job.inputs if role not in ("new", "labels")]
        self._training = "convert" if job.hold_out is None else "split"

    def __iter__(self) -> Iterator[Step]:
        job = self._job
        files = {role: [source["path"] for source in sources] for role, sources in job.inputs.items()}
        # The labels' file helps to tell which column holds the IDs.
        deciding = [role for role in job.inputs if role != "new"]
        settings = {role: job.inputs[role] for role in deciding} | job.matching
        read, parts = [p for role in deciding for p in files[role]], [f"data/{r}[0-9]*.zarr" for r in self._roles]
        yield Step("convert", settings, read, [], "data", self._convert, parts)
        if job.hold_out is not None:
            parts = ["split/rows.npz", "split/train-*[0-9].zarr", "split/test-content[0-9]*.zarr"]
            yield Step("split", job.hold_out, [], ["convert"], "split", self._split, parts)
        parts = ["model.zarr", "model.zarr.checkpoint"]
        yield Step("fit", {"method": job.method, **job.fit}, [], [self._training], "model.zarr", self._fit, parts)
        if job.evaluate is not None:
            settings = {**job.evaluate, "labels": job.inputs.get("labels")}
            yield Step("evaluate", settings, files.get("labels", []), ["fit"], "evaluation.json", self._evaluate)
        if "new" in job.inputs:
            yield Step("convert new", {"new": job.inputs["new"]}, files["new"], ["fit"], "new.zarr", self._convert_new)
        if job.export is not None:
            needs = ["convert new" if "new" in job.inputs else "fit"]
            yield Step("export", job.export, [], needs, self._table(), self._export)
        if job.report is not None:
            needs = ["fit"] if job.evaluate is None else ["fit", "evaluate"]
            yield Step("report", job.report, [], needs, "report.html", self._report)

    def _convert(self, _: Results, __: bool) -> Json:
        return stores.convert(self._job, self._roles, self._resources)

    def _split(self, results: Results, _: bool) -> Json:
        return stores.split(self._job, results["convert"])

    def _fit(self, results: Results, resumes: bool) -> Json:
        if not resumes and os.path.exists(checkpoint := f"{self._model}.checkpoint"):
            dmvf.remove_checkpoint(checkpoint)  # It is of other data or parameters.
        inputs = _as_options(results[self._training])
        return Command(f"fit {self._job.method}").run(**inputs, **self._job.fit, **self._common, output=self._model)

    def _evaluate(self, results: Results, _: bool) -> Json:
        job, data = self._job, results["convert"]
        settings = {**_as_options(data), **job.fit, **(job.evaluate or {}), **self._common}
        if job.method == "deepmvc":
            (source,) = job.inputs["labels"]
            settings |= {"labels" if name == "path" else f"reading_{name}": value for name, value in source.items()}
            settings["n_clusters"] = dmvf.load(self._model).get_params()["n_clusters"]
        elif job.hold_out is not None:
            settings["split"] = results["split"]["stores"][0]
        elif "times" in data:
            settings["times"] = data["times"][0]
        found = Command(f"evaluate {job.method}").run(**settings)
        write_json(Path(job.folder, "evaluation.json"), found)
        return found

    def _convert_new(self, _: Results, __: bool) -> Json:
        path, unmatched = f"{self._job.folder}/new.zarr", self._job.matching.get("unmatched", "error")
        like = dmvf.load(self._model)
        dmvf.convert(self._job.inputs["new"], path, like=like, unmatched=unmatched, overwrite=True, **self._resources)
        return {"new": [path]}

    def _table(self) -> str:
        assert self._job.export is not None
        return f"{'recommendations' if self._job.method == 'lce' else 'labels'}.{self._job.export['format']}"

    def _export(self, results: Results, _: bool) -> Json:
        job = self._job
        new = results.get("convert new", results.get("split", {})).get("new", [])
        settings = {**(job.export or {}), **self._common, "output": f"{job.folder}/{self._table()}"}
        return Command(job.exporter).run(
            model=self._model, **{"content" if job.method == "lce" else "view": new}, **settings
        )

    def _report(self, results: Results, _: bool) -> Json:
        job = self._job
        scores = None if job.evaluate is None else f"{job.folder}/evaluation.json"
        settings = {**(job.report or {}), **self._common, "output": f"{job.folder}/report.html"}
        return Command("report").run(model=self._model, view=results["convert"].get("views"), scores=scores, **settings)


def _as_options(data: Json) -> Json:
    found = {option: data[role] for role, option in _OPTIONS.items() if role in data}
    return {option: paths if option in ("content", "view") else paths[0] for option, paths in found.items()}
