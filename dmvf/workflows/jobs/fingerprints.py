"""The SHA-256 of a job's inputs."""

import hashlib
import json
import os
import secrets

from dmvf.errors import MissingPathError
from dmvf.storage import files, remote
from dmvf.workflows.values import Json

# What servers call the things that change with a file's contents.
_VERSIONS = ("mtime", "created", "ETag", "etag", "LastModified")


def fingerprint_file(path: str, last: Json | None) -> Json:
    """Hash a file's or a folder's contents, unless its sizes and times say that nothing has touched it since `last`."""
    url = files.locate(path)
    found = dict(sorted((_local_files(url) if files.is_local(url) else _remote_files(url)).items()))
    if not found:  # A store on a server without listings may have changed in any way.
        return {"sha256": f"unknown-{secrets.token_hex(8)}"}
    versions = {name: [details.get(key) for key in _VERSIONS] for name, details in found.items()}
    sizes = [details.get("size") or 0 for details in found.values()]
    stamp = hashlib.sha256(repr((versions, sizes)).encode()).hexdigest()
    if last and last.get("stamp") == stamp and all(map(any, versions.values())):
        return last
    digests = {}
    for name in found:
        with files.open_to_read(url + name) as file:
            digests[name] = hashlib.file_digest(file, "sha256").hexdigest()
    digest = digests.get("") or hashlib.sha256(json.dumps(digests).encode()).hexdigest()
    return {"sha256": digest, "bytes": sum(sizes), "stamp": stamp}


def _local_files(url: str) -> dict[str, Json]:
    """Links are followed, since the readers follow them."""
    nested = (f"{folder}/{name}" for folder, _, names in os.walk(url, followlinks=True) for name in names)
    found = {path.removeprefix(url): os.stat(path) for path in (url, *nested) if os.path.isfile(path)}
    return {name: {"size": s.st_size, "mtime": s.st_mtime_ns, "created": s.st_ctime_ns} for name, s in found.items()}


def _remote_files(url: str) -> dict[str, Json]:
    if (details := remote.details(url)) is None:
        raise MissingPathError(f"{url} does not exist. Check the path.")
    if not files.is_folder(url):
        return {"": details}
    return {} if details.get("unlisted") else {f"/{name}": found for name, found in remote.files_under(url).items()}
