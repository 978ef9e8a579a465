"""Bytes at a location: an absolute local path, or a URL that fsspec serves.

Locations are plain strings, and each process finds its own credentials, so no secret travels with a task.
"""

import errno
import os
import re
import secrets
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import crc32c
import numpy as np
import psutil

from dmvf.errors import DamagedStoreError, DmvfError, InputError, StorageError
from dmvf.storage import remote
from dmvf.storage.remote import filesystem as filesystem

Location = str | os.PathLike[str]
_CHECKSUM_BYTES = 4
_PAGE_WORDS = 512
# What a network file system answers when it lacks an operation.
UNSUPPORTED = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP, errno.EINVAL)


def locate(location: Location) -> str:
    """Return the one spelling of a location that means the same in every process. Its separator is always /."""
    if not isinstance(location, str | os.PathLike):
        raise InputError(f"{location!r} is not a path. Name a folder or a URL.")
    text = os.fspath(location).removeprefix("file://").removeprefix("local://")
    if not text:
        raise InputError("The path is empty. Name a folder or a URL.")
    if is_local(text):
        return os.path.realpath(os.path.expanduser(text)).replace(os.path.sep, "/")
    # Except on the web, a lone ? is part of a name.
    if re.match(r"[^/]*//[^/]*:[^/]*@|.*\?.*=|https?:.*\?", text):
        raise InputError(
            f"The {text.partition(':')[0]} URL holds a password or a query, which would end up in logs and tasks. "
            "Give credentials in the environment instead."
        )
    return text.rstrip("/")


def is_local(url: str) -> bool:
    return "://" not in url


def contains(folder: str, url: str) -> bool:
    return f"{url}/".startswith(f"{folder.rstrip('/')}/")


def file_system_type(path: str) -> str:
    """Name the kind of file system that a local path is on, such as "nfs"."""
    mounts = {mount.mountpoint: mount.fstype for mount in psutil.disk_partitions(all=True)}
    return mounts.get(max((point for point in mounts if contains(point, path)), key=len, default=""), "")


def beside(url: str, suffix: str) -> str:
    """Name a hidden neighbour of `url`."""
    name = os.path.basename(url) if is_local(url) else url.rpartition("/")[2]
    return f"{url.removesuffix(name)}.{name}.dmvf-{suffix}"


def exists(url: str) -> bool:
    """A server that fails or refuses raises an error, since the file may well be there."""
    return os.path.exists(url) if is_local(url) else remote.details(url) is not None


def is_folder(url: str) -> bool:
    return os.path.isdir(url) if is_local(url) else remote.is_folder(url)


def names_in(folder: str) -> list[str]:
    with suppress(FileNotFoundError), remote.asking(folder, "list"):
        return sorted(path.rstrip("/").rpartition("/")[2] for path in filesystem(folder).ls(folder, detail=False))
    return []


def names_under(folder: str) -> list[str]:
    """Name all the files and links in a folder, at any depth, from there."""
    if not is_local(folder):
        return list(remote.files_under(folder))
    with os.scandir(folder) as entries:
        found = [(entry.name, entry.is_dir(follow_symlinks=False)) for entry in entries]
    nested = (f"{name}/{inner}" for name, is_dir in found if is_dir for inner in names_under(f"{folder}/{name}"))
    return [*(name for name, is_dir in found if not is_dir), *nested]


def read(url: str) -> bytes:
    if is_local(url):
        return Path(url).read_bytes()
    with remote.asking(url):
        return filesystem(url).cat_file(url)


def open_to_read(url: str) -> Any:
    if is_local(url):
        return open(url, "rb")
    with remote.asking(url):
        return filesystem(url).open(url, "rb")


def zarr_store(url: str) -> Any:
    """Return what to open with the Zarr library, which would take a name with :: for a chain of URLs."""
    return Path(url) if is_local(url) else remote.zarr_store(url)


def read_ahead(url: str) -> None:
    """Ask the system to start reading a local file into its cache."""
    if is_local(url) and hasattr(os, "posix_fadvise"):
        with suppress(OSError), open(url, "rb", buffering=0) as file:  # The read itself will report any fault.
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_WILLNEED)


@contextmanager
def writing(url: str) -> Iterator[None]:
    """Explain a failure to write."""
    try:
        yield
    except DmvfError:
        raise
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            mend = "The disk is full: free some space or choose another place, then run again"
        else:
            mend = "Check that the place exists and may be written to, or choose another"
        raise StorageError(f"Cannot write {url} ({error.strerror or error}). {mend}.") from error


def make_folder(url: str) -> None:
    if is_local(url):
        with writing(url):
            os.makedirs(url, exist_ok=True)
    else:
        remote.make_folder(url)


def create(url: str, content: bytes) -> None:
    """Write a small file, or raise an `OSError` if there is one already."""
    if not is_local(url):
        with remote.asking(url, "write"):
            filesystem(url).pipe_file(url, content, mode="create")
        return
    with open(url, "xb", buffering=0) as file:
        try:
            file.write(content)
        except BaseException:
            os.unlink(url)
            raise


def write(url: str, *parts: Any, durable: bool = False) -> None:
    """Write the parts as one file, which appears whole or not at all: tasks may run twice, and at once.

    The folder must exist, so that a straggling task cannot bring back one that was cleaned up.
    """
    with writing(url):
        if not is_local(url):
            with remote.asking(url, "write"):
                filesystem(url).pipe_file(url, b"".join(parts))
            return
        # Durable writes are made under a lock, so the next one can reuse the name that a killed one left.
        temporary = beside(url, "partial" if durable else secrets.token_hex(4))
        try:
            with open(temporary, "wb") as file:
                file.writelines(parts)
            if durable:
                flush(temporary)
            os.replace(temporary, url)
        except BaseException:
            Path(temporary).unlink(missing_ok=True)
            raise
        if durable:
            flush(os.path.dirname(url))


def write_checked(url: str, *arrays: np.ndarray) -> int:
    """Write the arrays' bytes and their CRC-32C, which is returned. That is a Zarr chunk with the codec `crc32c`."""
    parts = [np.ascontiguousarray(array).reshape(-1).view(np.uint8).data for array in arrays]
    checksum = 0
    for part in parts:
        checksum = crc32c.crc32c(part, checksum)
    write(url, *parts, checksum.to_bytes(_CHECKSUM_BYTES, "little"))
    return checksum


def stored_checksums(urls: Sequence[str]) -> list[int]:
    """Return the checksums that `write_checked` gave these files, reading nothing else."""
    with remote.asking(urls[0]):
        trailers = filesystem(urls[0]).cat_ranges(list(urls), -_CHECKSUM_BYTES, None, on_error="raise")
    return [int.from_bytes(trailer, "little") for trailer in trailers]


def read_checked(
    url: str,
    out: np.ndarray | None = None,
    expected: int | None = None,
    proven: dict[int, int] | None = None,
    content: bytes | None = None,
) -> np.ndarray:
    """Return the bytes that `write_checked` wrote, read straight into `out` if it is given.

    A caller that will read them again keeps `proven`, which makes later checks quicker. One that has
    the file's `content` already passes that.
    """
    target = None if out is None else out.reshape(-1).view(np.uint8)
    try:
        if target is not None and content is None and is_local(url):
            with open(url, "rb") as file:
                length = file.readinto(target.data)
                trailer = file.read()
        else:
            content = read(url) if content is None else content
            body, trailer = np.frombuffer(content, np.uint8)[:-_CHECKSUM_BYTES], content[-_CHECKSUM_BYTES:]
            length = len(body)
            if target is None:
                target = body
            elif length == len(target):
                target[:] = body
    except FileNotFoundError:
        raise damaged(url, "is missing") from None
    if length != len(target) or len(trailer) != _CHECKSUM_BYTES:
        raise damaged(url, "has the wrong size")
    if not _has_checksum(target, int.from_bytes(trailer, "little"), proven):
        raise damaged(url, "fails its checksum")
    if expected not in (None, int.from_bytes(trailer, "little")):
        raise DamagedStoreError(
            f"{url} is not the chunk that its store listed. If the store was replaced since it was opened, "
            "open it again. Otherwise it is damaged: restore it, or write it again."
        )
    return target


def _has_checksum(content: np.ndarray, checksum: int, proven: dict[int, int] | None) -> bool:
    """Bytes that passed once are known again by their pages' sums, which take as little as a fifth of the time."""
    if proven is None or len(content) % 8 or not len(content):
        return crc32c.crc32c(content.data) == checksum
    words = content.view(np.uint64)
    digest = hash(np.add.reduceat(words, np.arange(0, len(words), _PAGE_WORDS)).tobytes())
    if proven.get(checksum) != digest and crc32c.crc32c(content.data) != checksum:
        return False
    proven[checksum] = digest
    return True


def duplicate(sources: Sequence[str], targets: Sequence[str]) -> bool:
    """Copy files without moving their bytes through this process, if both places allow it.

    On disk the copies are hard links, which is safe because no file is ever changed once written.
    """
    if is_local(sources[0]) and is_local(targets[0]):
        with suppress(OSError):  # Another file system, or one without links.
            for source, target in zip(sources, targets, strict=True):
                os.link(source, target)
            return True
    elif filesystem(sources[0]) is filesystem(targets[0]):
        remote.copy(sources, targets)
        return True
    return False


def damaged(url: str, problem: str) -> DamagedStoreError:
    return DamagedStoreError(f"{url} {problem}, so its store is damaged. Restore the store, or write it again.")


def flush(path: str) -> None:
    """Make a local file, or a folder's list of names, survive a power cut."""
    if os.name == "posix":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        except OSError as error:
            if error.errno not in UNSUPPORTED:
                raise
        finally:
            os.close(descriptor)


def flush_tree(url: str) -> None:
    """Make a folder's contents survive a power cut. An object store has done so when a write returns."""
    if is_local(url):
        with writing(url):
            for folder, _, names in os.walk(url):
                for name in names:
                    flush(f"{folder}/{name}")
                flush(folder)


def remove(url: str) -> None:
    """Remove a folder or a file, if it is there."""
    with suppress(FileNotFoundError):
        if not is_local(url):
            remote.remove(url)
        elif os.path.isdir(url) and not os.path.islink(url):
            shutil.rmtree(url)
        else:
            os.unlink(url)
