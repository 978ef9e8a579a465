"""One writer at a time for each output, with no claim outliving its process."""

import json
import os
import secrets
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

import filelock

from dmvf.errors import OutputExistsError
from dmvf.storage import files

_BEAT_SECONDS = 2.0
_MISSED_BEATS = 8
_held: dict[tuple[str, int], "_Lease | None"] = {}


@contextmanager
def claim(url: str) -> Iterator[None]:
    """Hold the sole right to write `url`. The thread that has it may claim it again."""
    key = (url, threading.get_ident())
    if key in _held:
        yield
        return
    holder: AbstractContextManager[_Lease | None] = lock(url) if files.is_local(url) else _Lease(url)
    with holder as _held[key]:
        try:
            yield
        finally:
            del _held[key]


def confirm(url: str) -> None:
    """Before a commit, check that the claim was not taken over while this process was suspended."""
    lease = _held[url, threading.get_ident()]
    if lease is not None and not lease.is_mine():
        raise _taken(url)


@contextmanager
def lock(url: str) -> Iterator[None]:
    """Lock a local path. The operating system releases the lock when the process dies."""
    path = files.beside(url, "lock")
    held = filelock.FileLock(path, blocking=False, thread_local=False)
    with files.writing(url):
        files.make_folder(os.path.dirname(path))
        try:
            held.acquire()
        except filelock.Timeout:
            raise _taken(url) from None
    try:
        yield
    finally:
        # Unlinking first is safe: filelock rejects a lock on an unlinked file. Windows refuses, and tidies itself.
        with suppress(OSError):
            os.unlink(path)
        held.release()


class _Lease:
    """An object that its owner keeps rewriting, since object stores have no locks.

    A rival watches it for change, so no clocks need to agree.
    """

    def __init__(self, url: str) -> None:
        self._url, self._path = url, files.beside(url, "lock")
        self._owner = {"host": socket.gethostname(), "token": secrets.token_hex(8)}
        self._released = threading.Event()
        self._heart = threading.Thread(target=self._beat, daemon=True)

    def __enter__(self) -> "_Lease":
        with files.writing(self._url):
            if (seen := self._read()) is not None:
                for _ in range(_MISSED_BEATS):
                    time.sleep(_BEAT_SECONDS)
                    if self._read() not in (seen, None):
                        raise _taken(self._url)
                files.remove(self._path)
            try:
                files.filesystem(self._path).pipe_file(self._path, self._content(0), mode="create")
            except OSError:
                if self._read() is None:
                    raise
                raise _taken(self._url) from None
        self._heart.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._released.set()
        self._heart.join()
        if self.is_mine():
            files.remove(self._path)

    def is_mine(self) -> bool:
        return self._owner["token"].encode() in (self._read() or b"")

    def _read(self) -> bytes | None:
        with suppress(FileNotFoundError):
            return files.read(self._path)
        return None

    def _content(self, beat: int) -> bytes:
        return json.dumps({**self._owner, "beat": beat}).encode()

    def _beat(self) -> None:
        beat = 0
        while not self._released.wait(_BEAT_SECONDS):
            beat += 1
            # One failed request must not end the lease; `confirm` catches a real loss.
            with suppress(Exception):
                if self.is_mine():
                    files.write(self._path, self._content(beat))


def _taken(url: str) -> OutputExistsError:
    return OutputExistsError(f"Another process is writing {url}. Wait for it to end, or choose another path.")
