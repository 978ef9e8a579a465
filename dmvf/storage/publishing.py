"""Outputs that appear whole or not at all, and that replace nothing unasked."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from dmvf.errors import OutputExistsError
from dmvf.storage import claims, files, metadata


@contextmanager
def reserve_output(path: files.Location, *, overwrite: bool = False) -> Iterator[None]:
    """Check now that `path` can be written, and keep other processes from it until the block ends.

    Wrap a long fit and its `save` in this, so that a taken or unwritable output fails at once.
    """
    url = files.locate(path)
    with claims.claim(url):
        _finish_interrupted(url)
        if files.exists(url) and not _is_empty_folder(url):
            if not metadata.is_store(url):
                raise OutputExistsError(
                    f"{url} exists and is not a finished Zarr store, so dmvf will not replace it. "
                    "Remove it, or choose another path."
                )
            if not overwrite:
                raise OutputExistsError(
                    f"{url} exists already. Choose another path, or replace it with overwrite=True (--overwrite)."
                )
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
            claims.confirm(url)
            files.write(ready, b"", durable=True)
        finally:
            _finish_interrupted(url)


def require_free_file(url: str, overwrite: bool) -> None:
    if files.exists(url) and not (overwrite and files.filesystem(url).isfile(url)):
        raise OutputExistsError(
            f"{url} exists already. Choose another path, or replace a file with overwrite=True (--overwrite)."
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
    store = files.filesystem(url)
    files.remove(f"{url}/{metadata.FILE_NAME}")
    files.remove(url)
    prefix = len(store._strip_protocol(draft)) + 1
    names = [path[prefix:] for path in store.find(draft) if path[prefix:] != metadata.FILE_NAME]
    for batch in (names, [metadata.FILE_NAME]):
        if batch:
            store.copy([f"{draft}/{name}" for name in batch], [f"{url}/{name}" for name in batch])


def _is_empty_folder(url: str) -> bool:
    return files.is_local(url) and os.path.isdir(url) and not os.listdir(url) and not os.path.ismount(url)
