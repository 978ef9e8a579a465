"""Which files and stores in a job's folder are still as the job wrote them, and so may be replaced."""

import hashlib
import json
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from dmvf.errors import OutputExistsError
from dmvf.storage import files, metadata, ownership
from dmvf.workflows.values import Json

ROWS_MARK = b"Written by dmvf"


class Outputs:
    """`written` is the part of the job's record that holds each output's digest, by its name in the folder."""

    def __init__(self, folder: Path, written: Json) -> None:
        self._folder, self._written = folder, written

    def find(self, patterns: Iterable[str]) -> list[str]:
        found = (path for pattern in patterns for path in self._folder.glob(pattern) if path.exists())
        return sorted(path.relative_to(self._folder).as_posix() for path in found)

    def note(self, name: str, step: str, time: str) -> None:
        self._written[name] = {"step": step, "time": time, "sha256": _digest(self._folder / name)}

    def adopt(self, name: str, step: str, time: str) -> None:
        """Take in an output from a record without digests. It counts as changed if it is newer than its step."""
        self.note(name, step, time)
        path = self._folder / name
        path = path / metadata.FILE_NAME if path.is_dir() else path
        if not path.exists() or path.stat().st_mtime > datetime.fromisoformat(time).timestamp():
            self._written[name]["sha256"] = "unknown"

    def is_unchanged(self, name: str) -> bool:
        return name in self._written and self._written[name]["sha256"] == _digest(self._folder / name)

    def are_intact(self, patterns: Iterable[str]) -> bool:
        """Later steps read the stores, so those must be the very same. A table is the user's to edit."""
        return all(
            self.is_unchanged(n) or (self._folder / n).is_file() for n in self.find(patterns) if n in self._written
        )

    def require_replaceable(self, name: str, overwrite: bool, was_cut_short: bool) -> None:
        path = self._folder / name
        if path.is_dir() and all(entry.match(".*.dmvf-*") for entry in path.iterdir()):  # Nothing, or a draft
            return
        if path.is_dir():
            ownership.require_own_store(files.locate(path))
        if self.is_unchanged(name) or (path.is_dir() and (overwrite or was_cut_short)):
            return
        if not path.is_dir() and name in self._written:
            raise OutputExistsError(
                f"{path} was changed after this job wrote it, so dmvf will not replace it. "
                "Move or remove it, or choose another output."
            )
        is_own = path.is_dir() or _is_own_file(path)
        if not (is_own and overwrite):
            mend = "replace it with --overwrite" if is_own else "move it"
            raise OutputExistsError(f"{path} exists, and this job did not write it. Choose another output, or {mend}.")

    def discard(self, name: str) -> bool:
        """Remove an output, unless the user has changed it or added to it. Return whether it is gone."""
        path = self._folder / name
        with suppress(OutputExistsError):
            if self.is_unchanged(name):
                self.require_replaceable(name, False, False)
                files.remove(str(path))
        self._written.pop(name, None)
        return not path.exists()


def _digest(path: Path) -> str | None:
    if path.is_file():
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    # dmvf's records list every chunk's checksum. Users may add other attributes.
    records = []
    for node in sorted(path.rglob(metadata.FILE_NAME)):
        with suppress(ValueError, LookupError, TypeError):
            records.append(json.loads(node.read_bytes())["attributes"]["dmvf"])
    return hashlib.sha256(json.dumps(records, sort_keys=True).encode()).hexdigest() if records else None


def _is_own_file(path: Path) -> bool:
    """Tell whether a file that the record does not list comes from dmvf all the same."""
    if path.suffix == ".html":
        return ownership.is_own_report(str(path))
    if path.suffix in (".csv", ".parquet"):
        return ownership.is_own_table(str(path))
    if path.suffix == ".npz":
        return path.read_bytes().endswith(ROWS_MARK)
    with suppress(ValueError, TypeError):
        keys = set(json.loads(path.read_bytes()))
        return keys >= {"scores", "n_samples", "n_clusters"} or keys >= {"scores", "items", "users"}
    return False
