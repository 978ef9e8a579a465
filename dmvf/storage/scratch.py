"""Temporary storage that lasts as long as something refers to it."""

import itertools
import os
import re
import secrets
import socket
import tempfile
import weakref
from contextlib import ExitStack, nullcontext, suppress
from typing import Any

import crc32c

from dmvf.errors import DmvfError
from dmvf.storage import files, locks, remote


class Scratch:
    """A private folder under `work_dir`, made on first use."""

    def __init__(self, work_dir: files.Location | None) -> None:
        self._parent = files.locate(tempfile.gettempdir() if work_dir is None else work_dir)
        # Some shared file systems lock within a host only, so each host tidies up only after itself.
        self._prefix = f"dmvf-scratch-{crc32c.crc32c(socket.gethostname().encode()):08x}-"
        self.url = f"{self._parent}/{self._prefix}{secrets.token_hex(6)}"
        self._numbers = itertools.count()
        self._finalizer: weakref.finalize | None = None

    def new_folder(self) -> str:
        if self._finalizer is None:
            self._create()
        url = f"{self.url}/{next(self._numbers)}"
        files.make_folder(url)
        return url

    def tie(self, url: str, owner: Any) -> weakref.finalize:
        """Remove the folder at `url` when `owner` is dropped, and keep the scratch folder until then.

        Calling the result removes it sooner.
        """
        remove = weakref.finalize(owner, self._remove_part, url, os.getpid())
        remove.atexit = False
        return remove

    def remove(self) -> None:
        if self._finalizer is not None:
            self._finalizer()

    def _remove_part(self, url: str, creator: int) -> None:
        # A forked child drops its copies of the objects, which the parent still uses.
        if os.getpid() == creator:
            with suppress(OSError):
                files.remove(url)

    def _create(self) -> None:
        if not files.is_local(self.url):
            remote.require_right_to_remove(self.url)
        held = ExitStack()
        self._finalizer = weakref.finalize(self, _remove_scratch, self.url, held, os.getpid())
        if files.is_local(self.url):
            has_locks = held.enter_context(locks.file_lock(self.url))
            with files.writing(self.url):
                os.mkdir(self.url, mode=0o700)
            if has_locks:  # Without them, nothing tells a dead process's folder from a living one's.
                self._remove_abandoned()

    def _remove_abandoned(self) -> None:
        for name in os.listdir(self._parent):
            if name.startswith(self._prefix) and is_scratch(name):
                remove_if_abandoned(f"{self._parent}/{name}")


def remove_if_abandoned(url: str) -> None:
    """Remove a scratch folder, unless a living process has it locked."""
    if files.exists(url):
        with suppress(DmvfError, OSError), locks.file_lock(url) if files.is_local(url) else nullcontext():
            files.remove(url)


def is_scratch(url: str) -> bool:
    return re.fullmatch(r"dmvf-scratch-[0-9a-f]{8}-[0-9a-f]+", url.rpartition("/")[2]) is not None


def _remove_scratch(url: str, held: ExitStack, creator: int) -> None:
    if os.getpid() != creator:
        return
    with held, suppress(OSError):
        if files.is_local(url):
            # Under another name, tasks that are still running cannot add files while it is emptied.
            os.rename(url, url := f"{url}0")
        files.remove(url)
