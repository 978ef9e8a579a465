"""Files at a URL, through fsspec.

Its `rm`, `copy`, `cat` and `url_to_fs` take names for patterns or chains, so only its calls on one file are used.
"""

import asyncio
import errno
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import fsspec
import fsspec.asyn
from fsspec.core import strip_protocol

from dmvf.errors import DmvfError, InputError, StorageError

ZARR_FILES = ("zarr.json", ".zarray", ".zgroup")
_CALLS_AT_ONCE = 64
_UNLISTED_FOLDER = {"type": "directory", "unlisted": True}


class _Refused(StorageError, PermissionError):
    """The server denies access."""


def is_web(url: str) -> bool:
    return url.startswith(("http://", "https://"))


def system_class(url: str) -> Any:
    try:
        return fsspec.get_filesystem_class(url.partition("://")[0] if "://" in url else "file")
    except (ImportError, ValueError) as error:
        raise InputError(f'Cannot reach {url}: {error}. For S3, install dmvf with the extra "s3".') from error


def filesystem(url: str, **options: Any) -> Any:
    kind = system_class(url)
    if any(mark in url and mark not in strip_protocol(url) for mark in "#?"):
        raise InputError(f"The name {url} would be cut short at its # or ?. Choose a name without them.")
    with asking(url):
        # The one public way to a URL's host and user is `url_to_fs`.
        return kind(**kind._get_kwargs_from_urls(url), **_uncached(kind), **options)


def _uncached(kind: Any) -> dict[str, bool]:
    """Other processes write here too, so a remembered listing would be wrong."""
    # SFTP remembers none, and would hand the option on to its SSH client.
    return {} if "sftp" in kind.protocol else {"use_listings_cache": False}


@contextmanager
def asking(url: str, verb: str = "read") -> Iterator[None]:
    """Explain a server's failure. Only an absent file stays a `FileNotFoundError`."""
    try:
        yield
    except (DmvfError, FileExistsError, NotADirectoryError, MemoryError):
        raise
    except Exception as error:  # Each client library has types of its own.
        # Over HTTP, fsspec calls every failure "not found", and keeps the real one as the cause.
        is_masked = isinstance(error, FileNotFoundError) and is_web(url)
        cause = error.__cause__ or error if is_masked else error
        status = getattr(cause, "status", None)
        if isinstance(cause, FileNotFoundError) or status in (404, 410):
            raise FileNotFoundError(errno.ENOENT, "No such file or folder", url) from error
        problem = f"Cannot {verb} {url} ({str(cause) or type(cause).__name__})."
        if isinstance(cause, PermissionError) or status in (401, 403):
            rights = " S3 also refuses a name that does not exist, unless you have the right s3:ListBucket."
            rights = " Writing needs the right s3:DeleteObject too." if verb == "remove" else rights
            mend = f"Access is denied: check your credentials and rights.{rights if url.startswith('s3') else ''}"
            raise _Refused(f"{problem} {mend}") from error
        raise StorageError(f"{problem} Check the server and your credentials, then run again.") from error


def details(url: str) -> dict[str, Any] | None:
    """Return fsspec's record of a file or a folder, or None if it is absent.

    A server that lists no folders denies that a store exists, or refuses to say, but serves the files in it.
    """
    try:
        found = _info(url)
    except _Refused:
        if not _serves_store(url):
            raise
        return _UNLISTED_FOLDER
    return _UNLISTED_FOLDER if found is None and is_web(url) and _serves_store(url) else found


def is_folder(url: str) -> bool:
    found = details(url)
    if found is None or not is_web(url):
        return found is not None and found["type"] == "directory"
    # To a web server, a folder's listing is one more file.
    with asking(url):
        return found["type"] == "directory" or filesystem(url).isdir(url) or _serves_store(url)


def _info(url: str) -> dict[str, Any] | None:
    with suppress(FileNotFoundError), asking(url):
        return filesystem(url).info(url)
    return None


def _serves_store(url: str) -> bool:
    if url.endswith(ZARR_FILES):
        return False
    for name in ZARR_FILES:
        with suppress(_Refused):
            if _info(f"{url}/{name}"):
                return True
    return False


def zarr_store(url: str) -> Any:
    from fsspec.implementations.asyn_wrapper import AsyncFileSystemWrapper
    from zarr.storage import FsspecStore

    if system_class(url).async_impl:
        system = filesystem(url, asynchronous=True)
    else:
        # Zarr asks from many threads at once, which would hang an SFTP connection.
        own = filesystem(url, skip_instance_cache=True)
        system = AsyncFileSystemWrapper(own, asynchronous=True, semaphore=asyncio.Semaphore(1))
    return FsspecStore(system, read_only=True, path=strip_protocol(url))


def files_under(url: str) -> dict[str, dict[str, Any]]:
    """Return the record of each file in a folder, at any depth, by its name from there."""
    system = filesystem(url)
    prefix = f"{strip_protocol(url)}/"
    with asking(url, "list"):
        found = system.find(prefix[:-1], detail=True)
    return {path.removeprefix(prefix): record for path, record in found.items() if path.startswith(prefix)}


def make_folder(url: str) -> None:
    system = filesystem(url)
    if not system.async_impl:  # The others are object stores, which have no folders.
        with asking(url, "write"):
            system.makedirs(strip_protocol(url), exist_ok=True)


def remove(url: str) -> None:
    """Remove a folder or a file. Each file has a request of its own, as a bulk delete would hide its failures."""
    system = filesystem(url)
    with asking(url, "remove"):
        found = system.find(strip_protocol(url), withdirs=not system.async_impl, detail=True)
        folders = sorted(path for path, record in found.items() if record.get("type") == "directory")
        _call_on_each(system, "rm_file", sorted(set(found) - set(folders)))
        for folder in () if system.async_impl else reversed(folders):
            with suppress(FileNotFoundError):
                system.rmdir(folder)


def require_right_to_remove(absent_url: str) -> None:
    """Refuse a place where drafts, locks and scratch files could be written, but would stay for good."""
    if is_web(absent_url):
        raise InputError(f"Nothing can be written at {absent_url.rpartition('/')[0]}. Choose a folder, or S3.")
    with suppress(FileNotFoundError), asking(absent_url, "remove"):
        system = filesystem(absent_url)
        system.rm_file(strip_protocol(absent_url))


def copy(sources: Sequence[str], targets: Sequence[str]) -> None:
    """Copy files within one server, which does the work itself if it can."""
    system = filesystem(targets[0])
    for folder in {target.rpartition("/")[0] for target in targets}:
        make_folder(folder)
    with asking(targets[0], "write"):
        try:
            _call_on_each(system, "cp_file", sources, targets)
        except NotImplementedError:
            for source, target in zip(sources, targets, strict=True):
                system.pipe_file(target, system.cat_file(source))


def _call_on_each(system: Any, method: str, *columns: Sequence[str]) -> None:
    calls = list(zip(*columns, strict=True))
    if not system.async_impl:
        for call in calls:
            getattr(system, method)(*call)
        return

    async def call_some(start: int) -> list[Any]:
        # fsspec documents the coroutines under these names.
        started = (getattr(system, f"_{method}")(*call) for call in calls[start : start + _CALLS_AT_ONCE])
        return await asyncio.gather(*started, return_exceptions=True)

    for start in range(0, len(calls), _CALLS_AT_ONCE):
        for outcome in fsspec.asyn.sync(system.loop, call_some, start):
            if isinstance(outcome, Exception):
                raise outcome
