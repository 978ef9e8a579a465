"""A folder that holds the last saved state of one job.

Each state is a fresh bundle. The folder's own metadata names the current one and is replaced last, so a crash
at any moment leaves the previous state whole.
"""

import re
import secrets
import weakref
from collections.abc import Mapping
from typing import Any

import crc32c

from dmvf.errors import InputError, OutputExistsError
from dmvf.storage import files, locks, metadata
from dmvf.storage.bundles import read_bundle, write_bundle
from dmvf.storage.chunks import ChunkedArray
from dmvf.storage.matrices import Matrix
from dmvf.storage.opening import open_matrix
from dmvf.storage.ownership import GRAPH, STATE
from dmvf.storage.scratch import Scratch, is_scratch, remove_if_abandoned
from dmvf.storage.writing import write_blocks

_DRAFT = f".{metadata.FILE_NAME}.dmvf-"


class Checkpoint:
    """The checkpoint at `url`, which the caller has locked.

    `job` describes the data and parameters, and `scratch` is where this run keeps its temporary files.
    """

    def __init__(self, url: str, job: metadata.Json, scratch: str) -> None:
        self.url = url
        found = self._read()
        if found.get("state") and found["job"] != job:
            raise InputError(
                f"The checkpoint {url} belongs to another fit: {_differences(found['job'], job)}. "
                "Repeat that fit, or start afresh by removing the checkpoint or naming another."
            )
        # That run was killed before it could tidy up, unless this is a copy of its checkpoint.
        place = crc32c.crc32c(url.encode())
        if found.get("place") == place and is_scratch(found.get("scratch") or ""):
            remove_if_abandoned(found["scratch"])
        self._record = {
            "kind": "checkpoint",
            "place": place,
            "job": job,
            "state": found.get("state"),
            "scratch": scratch,
        }
        self._record["has_graph"] = found.get("job") == job and found["has_graph"]
        files.make_folder(url)
        self._commit()
        if files.is_local(url):
            files.flush(url.rpartition("/")[0] or "/")
        self._remove_unused()

    def load(self) -> tuple[list[float], dict[str, ChunkedArray]] | None:
        """Return the objective history and the arrays of the last saved state."""
        if self._record["state"] is None:
            return None
        return _read_state(f"{self.url}/{self._record['state']}")

    def save(self, history: Any, arrays: Mapping[str, Any]) -> None:
        name = f"state-{len(history)}-{secrets.token_hex(4)}"
        try:
            write_bundle(f"{self.url}/{name}", "state", {}, {"history": history, **arrays})
            files.flush_tree(f"{self.url}/{name}")
            self._commit(state=name)
        finally:
            self._remove_unused()

    def load_graph(self) -> Matrix | None:
        return open_matrix(f"{self.url}/{GRAPH}") if self._record["has_graph"] else None

    def save_graph(self, graph: Matrix) -> None:
        """Keep a graph that the fit built, which can take as long as many iterations."""
        url = f"{self.url}/{GRAPH}"
        files.remove(url)
        write_blocks(url, graph.stream())
        files.flush_tree(url)
        self._commit(has_graph=True)

    def hand_over_scratch(self) -> None:
        """The scratch folder now holds a finished model's results, so a later run must leave it alone."""
        self._commit(scratch=None)

    def _commit(self, **changes: Any) -> None:
        locks.confirm(self.url)
        # Start from what is stored: a signal may have cut the last commit off from this object.
        self._record = {**self._record, "state": self._read().get("state"), **changes}
        metadata.write(self.url, {"node_type": "group"}, self._record, durable=True)

    def _read(self) -> metadata.Json:
        if all(name.startswith(_DRAFT) for name in files.names_in(self.url)):
            return {}
        own = metadata.read(self.url) if metadata.is_store(self.url) else None
        if own is None or own[1]["kind"] != "checkpoint":
            raise OutputExistsError(f"{self.url} exists and is not a checkpoint. Choose another path for it.")
        return own[1]

    def _remove_unused(self) -> None:
        locks.confirm(self.url)
        current = self._read().get("state")
        for name in files.names_in(self.url):
            if re.fullmatch(STATE, name) and name != current:
                files.remove(f"{self.url}/{name}")


class ScratchCheckpoint:
    """The last saved state of a job that no later run will resume, for when it loses a worker."""

    def __init__(self, scratch: Scratch) -> None:
        self._scratch, self.url = scratch, scratch.url
        self._remove_state: weakref.finalize | None = None
        self._state = ""

    def load(self) -> tuple[list[float], dict[str, ChunkedArray]] | None:
        return _read_state(self._state) if self._state else None

    def save(self, history: Any, arrays: Mapping[str, Any]) -> None:
        url = self._scratch.new_folder()
        remove = self._scratch.tie(url, self)
        write_bundle(url, "state", {}, {"history": history, **arrays})
        if self._remove_state is not None:
            self._remove_state()
        self._state, self._remove_state = url, remove


def remove_checkpoint(path: files.Location) -> None:
    """Delete a checkpoint that is no longer needed. Anything else at `path` is refused."""
    url = files.locate(path)
    with locks.lock(url):
        own = metadata.read(url)
        if own is None or own[1]["kind"] != "checkpoint":
            raise InputError(f"{url} is not a checkpoint, so it was left as it is.")
        # Forget the state first, so that a crash leaves an empty checkpoint, not a damaged one.
        metadata.write(url, {"node_type": "group"}, {**own[1], "state": None, "has_graph": False}, durable=True)
        for name in files.names_in(url):
            if re.fullmatch(STATE, name) or name == GRAPH or name.startswith(_DRAFT):
                files.remove(f"{url}/{name}")
        files.remove(f"{url}/{metadata.FILE_NAME}")
        if not files.names_in(url):  # The user may have put more there.
            files.remove(url)


def _read_state(url: str) -> tuple[list[float], dict[str, ChunkedArray]]:
    _, arrays = read_bundle(url, "state")
    return arrays.pop("history")[:].tolist(), arrays


def _differences(old: metadata.Json, new: metadata.Json) -> str:
    changed = [key for key in {**old, **new} if old.get(key) != new.get(key)]
    return "; ".join(f"{key} was {old.get(key, 'absent')} and is now {new.get(key, 'absent')}" for key in changed)
