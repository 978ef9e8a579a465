"""Outputs that appear whole or not at all, and that replace nothing unasked."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from dmvf.errors import OutputExistsError, StorageError
from dmvf.storage import files, locks, metadata, ownership, remote


@contextmanager
def reserve_output(path: files.Location, *, overwrite: bool = False) -> Iterator[None]:
    """Check now that `path` can be written, and keep other processes from it until the block ends.

    Wrap a long fit and its `save` in this, so that a taken or unwritable output fails at once.
    """
    url = files.locate(path)
    with locks.lock(url):
        _finish_interrupted(url)
        _require_free(url, overwrite)
        yield


@contextmanager
def publish(path: files.Location, overwrite: bool) -> Iterator[str]:
    """Yield a location to write a store at. It becomes `path`, durably, if the block ends without an error."""
    url = files.locate(path)
    draft, ready = files.beside(url, "partial"), files.beside(url, "ready")
    with reserve_output(url, overwrite=overwrite):
        try:
            files.make_folder(draft)
            yield draft
            files.flush_tree(draft)
            locks.confirm(url)
            _require_free(url, overwrite)  # Someone may have put files there meanwhile.
            files.write(ready, b"", durable=True)
        finally:
            _finish_interrupted(url)


def is_being_replaced(url: str) -> bool:
    with suppress(StorageError):  # A reader may lack the right to ask.
        return files.exists(files.beside(url, "ready"))
    return False


def require_free_file(url: str, overwrite: bool, is_own: Callable[[str], bool]) -> None:
    """`is_own` tells whether dmvf wrote the file at a location."""
    if not files.exists(url):
        return
    if files.is_folder(url) or not (ownership.first_bytes(url, 1) == b"" or is_own(url)):
        raise ownership.not_own(url)
    _require_overwrite(url, overwrite)


def _require_free(url: str, overwrite: bool) -> None:
    if files.exists(url) and not _is_empty_folder(url):
        ownership.require_own_store(url)
        _require_overwrite(url, overwrite)


def _require_overwrite(url: str, overwrite: bool) -> None:
    if not overwrite:
        raise OutputExistsError(
            f"{url} exists already. Choose another path, or replace it with overwrite=True (--overwrite)."
        )


def _finish_interrupted(url: str) -> None:
    """Put a draft that is marked as whole in place, or drop one that is not.

    Every step can be repeated, so the next writer completes what a killed one began.
    """
    draft, ready, old = (files.beside(url, suffix) for suffix in ("partial", "ready", "old"))
    if files.exists(ready):
        with files.writing(url):
            if metadata.is_store(draft):
                (_rename if files.is_local(url) else _copy)(draft, url)
        files.remove(ready)
    for leftover in (draft, old, files.beside(ready, "partial")):
        files.remove(leftover)


def _rename(draft: str, url: str) -> None:
    if os.path.exists(url):
        os.rename(url, files.beside(url, "old"))
    os.rename(draft, url)
    files.flush(os.path.dirname(url))


def _copy(draft: str, url: str) -> None:
    """Object stores cannot rename. Readers go by the metadata, so it leaves first and arrives last."""
    files.remove(f"{url}/{metadata.FILE_NAME}")
    files.remove(url)
    names = [name for name in files.names_under(draft) if name != metadata.FILE_NAME]
    for batch in (names, [metadata.FILE_NAME]):
        if batch:
            remote.copy([f"{draft}/{name}" for name in batch], [f"{url}/{name}" for name in batch])


def _is_empty_folder(url: str) -> bool:
    if files.is_local(url):
        return os.path.isdir(url) and not os.listdir(url) and not os.path.ismount(url)
    return files.is_folder(url) and not files.names_under(url)
