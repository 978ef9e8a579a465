"""One writer at a time for each output, with no lock outliving its process."""

import json
import os
import secrets
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import filelock

from dmvf.errors import OutputExistsError
from dmvf.storage import files, remote

_BEAT_SECONDS = 2.0
_MISSED_BEATS = 8
_held: dict[tuple[str, int], "_Lease"] = {}


@contextmanager
def lock(url: str) -> Iterator[None]:
    """Hold the sole right to write `url`. The thread that has it may lock it again."""
    key = (url, threading.get_ident())
    if key in _held:
        yield
        return
    with ExitStack() as stack:
        if not files.is_local(url):
            remote.require_right_to_remove(files.beside(url, "probe"))
        files.make_folder(os.path.dirname(url))
        has_lock = files.is_local(url) and stack.enter_context(file_lock(url))
        _held[key] = stack.enter_context(_Lease(url, has_lock))
        try:
            yield
        finally:
            del _held[key]


def confirm(url: str) -> None:
    """Before a commit, check that the lock was not taken over while this process was suspended."""
    if not _held[url, threading.get_ident()].is_mine():
        raise _taken(url)


@contextmanager
def file_lock(url: str) -> Iterator[bool]:
    """Hold the file system's lock until the block ends or the process dies. Yield False if it has no locks."""
    path = files.beside(url, "lock")
    held = filelock.FileLock(path, blocking=False, thread_local=False, fallback_to_soft=False)
    with files.writing(url):
        files.make_folder(os.path.dirname(path))
        try:
            held.acquire()
        except filelock.Timeout:
            raise _taken(url) from None
        except OSError as error:
            if error.errno not in files.UNSUPPORTED:
                raise
    try:
        yield held.is_locked
    finally:
        # Unlinking first is safe: filelock rejects a lock on an unlinked file. Windows refuses, and tidies itself.
        with suppress(OSError):
            os.unlink(path)
        held.release()


class _Lease:
    """A file that its owner keeps rewriting. A rival watches it for change, so no clocks need to agree.

    Object stores have no file locks, and those of a shared disk may be lacking, or hold within one host only.
    """

    def __init__(self, url: str, has_lock: bool) -> None:
        self._url, self._path = url, files.beside(url, "lease" if files.is_local(url) else "lock")
        self._owner = {"host": socket.gethostname(), "has_lock": has_lock, "token": secrets.token_hex(8)}
        self._released, self._rewriting = threading.Event(), threading.RLock()
        self._heart = threading.Thread(target=self._beat, daemon=True)

    def __enter__(self) -> "_Lease":
        with files.writing(self._url):
            if (seen := self._read()) is not None:
                for _ in range(0 if self._had_my_lock(seen) else _MISSED_BEATS):
                    time.sleep(_BEAT_SECONDS)
                    if self._read() not in (seen, None):
                        raise _taken(self._url)
                files.remove(self._path)
            try:
                files.create(self._path, self._content(0))
            except OSError:
                if self._read() is None:
                    raise
                # A request that is sent again, because its answer was lost, finds its own file.
                if not self.is_mine():
                    raise _taken(self._url) from None
        self._heart.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._released.set()
        self._heart.join()
        if self.is_mine():
            files.remove(self._path)

    def is_mine(self) -> bool:
        with self._rewriting:
            return str(self._owner["token"]).encode() in (self._read() or b"")

    def _had_my_lock(self, seen: bytes) -> bool:
        """Tell whether a lease's owner held the file lock that this process has now, and so has died."""
        with suppress(ValueError, KeyError, TypeError):
            other = json.loads(seen)
            return bool(self._owner["has_lock"] and other["has_lock"] and other["host"] == self._owner["host"])
        return False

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
            with suppress(Exception), self._rewriting:
                if self.is_mine():
                    files.write(self._path, self._content(beat))


def _taken(url: str) -> OutputExistsError:
    return OutputExistsError(f"Another process is writing {url}. Wait for it to end, or choose another path.")
