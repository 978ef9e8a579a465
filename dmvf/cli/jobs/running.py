"""Run the steps whose settings, files or earlier steps have changed, and record what was done."""

import hashlib
import json
import os
import platform
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

import dmvf
from dmvf.errors import OutputExistsError
from dmvf.storage import files

RECORD = "run.json"
_LIBRARIES = ("dask", "duckdb", "numba", "numpy", "pyarrow", "scikit-learn", "scipy", "zarr")
Json = dict[str, Any]


@dataclass(frozen=True)
class Step:
    name: str
    settings: Json  # all that decides the result, beside the files and the earlier steps
    files: Sequence[str]
    needs: Sequence[str]
    output: str  # a name in the job's folder
    # Takes the results of the steps so far, and whether this is the sequel of an attempt that was cut short.
    run: Callable[[dict[str, Json], bool], Json]


class Run:
    """A job's folder, and the record in it of which outputs are the job's own."""

    def __init__(self, folder: str, steps: Sequence[Step], overwrite: bool, verbose: bool) -> None:
        self._folder, self._steps, self._overwrite, self._verbose = Path(folder), steps, overwrite, verbose
        self._record = self._read_record()
        for name in {step.output for step in steps} - set(self._record["outputs"]):
            if (self._folder / name).exists() and not overwrite:
                raise OutputExistsError(
                    f"{self._folder / name} exists, and this job did not write it. "
                    "Choose another output, or replace it with --overwrite."
                )

    def due(self) -> dict[str, bool]:
        """Tell which steps would run."""
        due: dict[str, bool] = {}
        for step in self._steps:
            due[step.name] = any(due[name] for name in step.needs) or not self._is_done(step, self._basis(step))
        return due

    def run(self) -> dict[str, Json]:
        """Return each step's record, and whether it was skipped."""
        done: dict[str, Json] = {}
        record = self._record
        for step in self._steps:
            basis = self._basis(step)
            if is_skipped := self._is_done(step, basis):
                self._say(f"{step.name} is up to date")
            else:
                self._say(f"{step.name} starts")
                last = record["steps"].get(step.name, {})
                resumes = "finished" not in last and all(last.get(key) == value for key, value in basis.items())
                record["steps"][step.name] = entry = {**basis, "versions": _versions(), "started": _now()}
                record["outputs"] = sorted({*record["outputs"], step.output})
                self._write_record()
                began = time.monotonic()
                entry["result"] = step.run({name: done[name]["result"] for name in done}, resumes)
                entry |= {"seconds": round(time.monotonic() - began, 3), "finished": _now()}
            self._write_record()
            done[step.name] = {**record["steps"][step.name], "skipped": is_skipped}
        for name in set(record["steps"]) - set(done):
            self._say(f"{record['steps'][name]['output']} is left from an earlier job, and may be out of date")
        return done

    def _basis(self, step: Step) -> Json:
        basis = {
            "output": step.output,
            "parameters": step.settings,
            "inputs": {path: self._fingerprint(path) for path in step.files},
            "after": {name: self._record["steps"].get(name, {}).get("finished") for name in step.needs},
            "dmvf": dmvf.__version__,
        }
        return json.loads(json.dumps(basis))

    def _is_done(self, step: Step, basis: Json) -> bool:
        last = self._record["steps"].get(step.name, {})
        is_same = all(last.get(key) == value for key, value in basis.items())
        if self._overwrite or not is_same or "finished" not in last:
            return False
        return all(map(os.path.exists, [self._folder / step.output, *last["result"].get("stores", ())]))

    def _fingerprint(self, path: str) -> str:
        """Hash a file's or a folder's contents, unless its sizes and times say that nothing has touched it."""
        system = files.filesystem(path)
        root = system._strip_protocol(path)
        found = sorted(system.find(root, detail=True).items())
        seen = [(name, *map(details.get, ("size", "mtime", "created", "ETag", "etag"))) for name, details in found]
        stamp = hashlib.sha256(repr(seen).encode()).hexdigest()
        if self._record["files"].get(path, {}).get("stamp") != stamp:
            digests = {}
            for name, _ in found:
                with system.open(name, "rb") as file:
                    digests[name.removeprefix(root)] = hashlib.file_digest(file, "sha256").hexdigest()
            digest = digests.get("") or hashlib.sha256(json.dumps(digests).encode()).hexdigest()
            size = sum(details["size"] for _, details in found)
            self._record["files"][path] = {"sha256": digest, "bytes": size, "stamp": stamp}
        return self._record["files"][path]["sha256"]

    def _read_record(self) -> Json:
        record: Json = {"steps": {}, "files": {}, "outputs": []}
        try:
            found = json.loads((self._folder / RECORD).read_bytes())
            return {key: found[key] for key in record}
        except FileNotFoundError:
            return record
        except (ValueError, KeyError, TypeError):
            if self._overwrite:
                return record
            raise OutputExistsError(
                f"{self._folder / RECORD} is not a job's record. Choose another output, or replace it with --overwrite."
            ) from None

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
