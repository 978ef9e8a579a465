"""Run the steps whose settings, files or earlier steps have changed, and record what was done."""

import json
import platform
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

import dmvf
from dmvf.errors import OutputExistsError
from dmvf.storage import files, overlap
from dmvf.workflows.jobs.fingerprints import fingerprint_file
from dmvf.workflows.jobs.outputs import Outputs
from dmvf.workflows.values import Json

RECORD = "run.json"
_LIBRARIES = ("dask", "duckdb", "numba", "numpy", "pyarrow", "scikit-learn", "scipy", "zarr")


@dataclass(frozen=True)
class JobStep:
    name: str
    settings: Json  # all that decides the result, beside the files and the earlier steps
    files: Sequence[str]
    needs: Sequence[str]
    output: str  # a name in the job's folder
    # Takes the results of the steps so far, and whether this is the sequel of an attempt that was cut short.
    run: Callable[[dict[str, Json], bool], Json]
    # Patterns for all the files and stores that it may write, if `output` does not say it.
    parts: Sequence[str] = ()

    @property
    def writes(self) -> Sequence[str]:
        return self.parts or [self.output]


def written_paths(folder: str, steps: Sequence[JobStep]) -> list[str]:
    """Return the files and folders that the steps and their record take up in the job's folder."""
    names = dict.fromkeys(pattern.partition("/")[0] for step in steps for pattern in step.writes)
    return [f"{folder}/{name}" for name in (*names, RECORD)]


class Run:
    """A job's folder, and the record in it of which outputs are the job's own. `inputs` are all that it reads."""

    def __init__(
        self, folder: str, steps: Sequence[JobStep], inputs: Sequence[str], overwrite: bool, verbose: int
    ) -> None:
        self._folder, self._steps, self._inputs = Path(folder), steps, inputs
        self._overwrite, self._verbose = overwrite, verbose
        self._record = self._read_record()
        has_digests = "written" in self._record
        self._outputs = Outputs(self._folder, self._record.setdefault("written", {}))
        parts = {step.name: step.parts for step in steps}
        for name, last in () if has_digests else self._record["steps"].items():
            for output in self._outputs.find(parts.get(name) or [last["output"]]) if "finished" in last else ():
                self._outputs.adopt(output, name, last["finished"])

    def due(self) -> dict[str, bool]:
        """Tell which steps would run, and refuse now if one of them would replace what is not its own."""
        due: dict[str, bool] = {}
        for step in self._steps:
            due[step.name] = any(due[name] for name in step.needs) or not self._is_done(step, self._basis(step))
            if due[step.name]:
                self._require_free(step)
        return due

    def run(self) -> dict[str, Json]:
        """Return each step's record, and whether it was skipped."""
        done: dict[str, Json] = {}
        for step in self._steps:
            basis = self._basis(step)
            if is_skipped := self._is_done(step, basis):
                self._say(f"{step.name} is up to date")
            else:
                self._run_step(step, basis, {name: done[name]["result"] for name in done})
            self._write_record()
            done[step.name] = {**self._record["steps"][step.name], "skipped": is_skipped}
        self._remove_stale(done["fit"]["started"])
        self._write_record()
        return done

    def _run_step(self, step: JobStep, basis: Json, results: dict[str, Json]) -> None:
        self._require_free(step)  # The user may have been at work while the earlier steps ran.
        self._say(f"{step.name} starts")
        last = self._record["steps"].get(step.name, {})
        resumes = "finished" not in last and all(last.get(key) == value for key, value in basis.items())
        self._record["steps"][step.name] = entry = {**basis, "versions": _versions(), "started": _now()}
        self._record["outputs"] = sorted({*self._record["outputs"], step.output})
        self._write_record()
        began = time.monotonic()
        entry["result"] = step.run(results, resumes)
        entry |= {"seconds": round(time.monotonic() - began, 3), "finished": _now()}
        paths = entry["result"].get("stores", [self._folder / step.output])
        names = {Path(path).relative_to(self._folder).as_posix() for path in paths}
        for name in names:
            self._outputs.note(name, step.name, entry["finished"])
        if "stores" in entry["result"]:  # Those of an input that the job no longer has
            for name in [n for n, e in self._record["written"].items() if e["step"] == step.name and n not in names]:
                self._outputs.discard(name)

    def _require_free(self, step: JobStep) -> None:
        was_cut_short = "finished" not in self._record["steps"].get(step.name, {"finished": None})
        for name in self._outputs.find(step.writes):
            self._outputs.require_replaceable(name, self._overwrite, was_cut_short)

    def _remove_stale(self, fitted: str) -> None:
        """Remove what an earlier job made of an earlier model, and no step of this one has replaced."""
        current = set(self._outputs.find(pattern for step in self._steps for pattern in step.writes))
        for name, entry in list(self._record["written"].items()):
            if name in current or entry["time"] > fitted:
                continue
            is_read = any(overlap.overlaps(self._folder / name, path) for path in self._inputs)
            if not is_read:
                if all(step.name != entry["step"] for step in self._steps):
                    self._record["steps"].pop(entry["step"], None)
                outcome = "removed" if self._outputs.discard(name) else "kept, since it was changed"
                self._say(f"{name} belongs to an earlier model, and is {outcome}")

    def _basis(self, step: JobStep) -> Json:
        basis = {
            "output": step.output,
            "parameters": step.settings,
            "inputs": {path: self._fingerprint(path) for path in step.files},
            "after": {name: self._record["steps"].get(name, {}).get("finished") for name in step.needs},
            "dmvf": dmvf.__version__,
        }
        return json.loads(json.dumps(basis))

    def _is_done(self, step: JobStep, basis: Json) -> bool:
        last = self._record["steps"].get(step.name, {})
        is_same = all(last.get(key) == value for key, value in basis.items())
        if self._overwrite or not is_same or "finished" not in last:
            return False
        paths = [self._folder / step.output, *map(Path, last["result"].get("stores", ()))]
        # In a copy of the folder, the record still names the original's stores.
        is_here = all(path.exists() and path.is_relative_to(self._folder) for path in paths)
        return is_here and self._outputs.are_intact(step.writes)

    def _fingerprint(self, path: str) -> str:
        self._record["files"][path] = fingerprint_file(path, self._record["files"].get(path))
        return self._record["files"][path]["sha256"]

    def _read_record(self) -> Json:
        record: Json = {"steps": {}, "files": {}, "outputs": []}
        try:
            found = json.loads((self._folder / RECORD).read_bytes())
        except FileNotFoundError:
            return record
        except (ValueError, IsADirectoryError):
            found = None
        if isinstance(found, dict) and all(type(found.get(key)) is type(empty) for key, empty in record.items()):
            return found
        raise OutputExistsError(
            f"{self._folder / RECORD} is not a job's record, so dmvf will not replace it. "
            "Move or remove it, or choose another output."
        )

    def _write_record(self) -> None:
        write_json(self._folder / RECORD, self._record)

    def _say(self, message: str) -> None:
        if self._verbose:
            print(f"{time.strftime('%Y-%m-%d %H:%M:%S')} job: {message}", file=sys.stderr)


def write_json(path: Path, content: Json) -> None:
    files.write(str(path), json.dumps(content, indent=1).encode(), durable=True)


def _versions() -> dict[str, str]:
    return {"python": platform.python_version(), **{name: version(name) for name in _LIBRARIES}}


def _now() -> str:
    return datetime.now(UTC).isoformat()
