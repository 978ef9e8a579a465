"""A job as a list of steps, most of which call the same function as a command."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import dmvf
from dmvf.workflows.applying import predict
from dmvf.workflows.computing import Computing
from dmvf.workflows.evaluating import HoldOut, evaluate_deepmvc, evaluate_lce
from dmvf.workflows.fitting import default_checkpoint, fit
from dmvf.workflows.inputs import DeepMVCFiles, LCEFiles
from dmvf.workflows.jobs import stores
from dmvf.workflows.jobs.job import Job
from dmvf.workflows.jobs.running import JobStep, write_json
from dmvf.workflows.preparing import convert
from dmvf.workflows.recommending import recommend
from dmvf.workflows.reporting import report
from dmvf.workflows.saved import load_model
from dmvf.workflows.values import Json

# What the earlier steps returned, by their names.
Results = dict[str, Json]


class JobSteps:
    def __init__(self, job: Job, computing: Computing) -> None:
        self._job = job
        # One cluster serves the whole job, so no step starts its own.
        self._computing = replace(computing, work_dir=computing.work_dir or job.folder, cluster=None, scheduler=None)
        self._model = f"{job.folder}/model.zarr"
        self._roles = [role for role in job.inputs if role not in ("new", "labels")]
        self._training = "convert" if job.hold_out is None else "split"

    def __iter__(self) -> Iterator[JobStep]:
        job = self._job
        files = {role: [source["path"] for source in sources] for role, sources in job.inputs.items()}

        # The labels' file helps to tell which column holds the IDs.
        deciding = [role for role in job.inputs if role != "new"]
        settings = {role: job.inputs[role] for role in deciding} | job.matching
        read = [path for role in deciding for path in files[role]]
        parts = [f"data/{role}[0-9]*.zarr" for role in self._roles]
        yield JobStep("convert", settings, read, [], "data", self._convert, parts)

        if job.hold_out is not None:
            parts = ["split/rows.npz", "split/train-*[0-9].zarr", "split/test-content[0-9]*.zarr"]
            yield JobStep("split", job.hold_out, [], ["convert"], "split", self._split, parts)

        settings, parts = {"method": job.method, **job.fit}, ["model.zarr", default_checkpoint("model.zarr")]
        yield JobStep("fit", settings, [], [self._training], "model.zarr", self._fit, parts)

        if job.evaluate is not None:
            settings = {**job.evaluate, "labels": job.inputs.get("labels")}
            yield JobStep("evaluate", settings, files.get("labels", []), ["fit"], "evaluation.json", self._evaluate)

        if "new" in job.inputs:
            settings = {"new": job.inputs["new"]}
            yield JobStep("convert new", settings, files["new"], ["fit"], "new.zarr", self._convert_new)

        if job.export is not None:
            needs = ["convert new" if "new" in job.inputs else "fit"]
            yield JobStep("export", job.export, [], needs, self._table(job.export["format"]), self._export)

        if job.report is not None:
            needs = ["fit"] if job.evaluate is None else ["fit", "evaluate"]
            yield JobStep("report", job.report, [], needs, "report.html", self._report)

    def _convert(self, results: Results, resumes: bool) -> Json:
        return stores.convert(self._job, self._roles, self._computing.resources)

    def _split(self, results: Results, resumes: bool) -> Json:
        return stores.split(self._job, results["convert"])

    def _fit(self, results: Results, resumes: bool) -> Json:
        if not resumes and os.path.exists(checkpoint := default_checkpoint(self._model)):
            dmvf.remove_checkpoint(checkpoint)  # It is of other data or parameters.
        data = results[self._training]
        files = _lce_files(data) if self._job.method == "lce" else DeepMVCFiles(data["views"])
        return fit(files, self._model, parameters=self._job.fit, overwrite=True, computing=self._computing)

    def _evaluate(self, results: Results, resumes: bool) -> Json:
        found = self._evaluate_lce(results) if self._job.method == "lce" else self._evaluate_deepmvc(results)
        write_json(Path(self._job.folder, "evaluation.json"), found)
        return found

    def _evaluate_lce(self, results: Results) -> Json:
        data, splitting = results["convert"], dict(self._job.evaluate or {})
        scoring = {name: splitting.pop(name) for name in ("n", "no_ridge") if name in splitting}
        if "split" in results:
            hold_out = HoldOut(split=results["split"]["stores"][0])
        else:
            hold_out = HoldOut(**splitting, times=_only(data, "times"))
        return evaluate_lce(_lce_files(data), hold_out, parameters=self._job.fit, **scoring, computing=self._computing)

    def _evaluate_deepmvc(self, results: Results) -> Json:
        reading = dict(self._job.inputs["labels"][0])
        labels = reading.pop("path")
        files = DeepMVCFiles(results["convert"]["views"], reading=reading)
        parameters = {**self._job.fit, "n_clusters": load_model(self._model).n_clusters}
        return evaluate_deepmvc(files, labels, parameters=parameters, computing=self._computing)

    def _convert_new(self, results: Results, resumes: bool) -> Json:
        job = self._job
        path, reading = f"{job.folder}/new.zarr", {"unmatched": job.matching.get("unmatched", "error")}
        convert(job.inputs["new"], path, like=self._model, reading=reading, overwrite=True, computing=self._computing)
        return {"new": [path]}

    def _table(self, ending: str) -> str:
        return f"{'recommendations' if self._job.method == 'lce' else 'labels'}.{ending}"

    def _export(self, results: Results, resumes: bool) -> Json:
        lists = dict(self._job.export or {})
        table = f"{self._job.folder}/{self._table(lists.pop('format'))}"
        new = results.get("convert new", results.get("split", {})).get("new", [])
        if self._job.method == "lce":
            return recommend(self._model, table, content=new, **lists, overwrite=True, computing=self._computing)
        return predict(self._model, table, views=new, overwrite=True, computing=self._computing)

    def _report(self, results: Results, resumes: bool) -> Json:
        job = self._job
        return report(
            self._model,
            f"{job.folder}/report.html",
            views=results["convert"].get("views", ()),
            scores=None if job.evaluate is None else f"{job.folder}/evaluation.json",
            **(job.report or {}),
            overwrite=True,
            computing=self._computing,
        )


def _lce_files(data: Json) -> LCEFiles:
    return LCEFiles(data["content"], _only(data, "interactions"), _only(data, "graph"))


def _only(data: Json, role: str) -> str | None:
    return data[role][0] if role in data else None
