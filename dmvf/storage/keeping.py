"""Keep a loaded model's stored arrays readable after their store is replaced or removed.

On a disk, an open file outlives its name, so each chunk is held open. Elsewhere the chunks are copied to a
temporary file without a name. Either way nothing is written beside the store, and nothing outlasts the process.
"""

import mmap
import os
import shutil
import sys
import tempfile
import threading
import warnings
import weakref
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

import dask
import numpy as np

from dmvf.storage import files
from dmvf.storage.bundles import chunked_parts
from dmvf.storage.chunks import ChunkedArray

# More than this is opened or copied in the background, so that loading stays quick.
_OPENED_AT_ONCE, _COPIED_AT_ONCE = 8192, 32 << 20
# Here a file that another host removes is gone, even for those who have it open.
_FORGETFUL = ("nfs", "cifs", "smb", "fuse", "9p", "virtiofs")


def keep(url: str, arrays: Mapping[str, Any]) -> dict[str, Any]:
    """Return lasting forms of these arrays of the store at `url`."""
    spares, kept = _Spares(), dict(arrays)
    for name, array in arrays.items():
        if isinstance(array, ChunkedArray):
            kept[name] = _KeptArray(array, spares)
        else:
            vars(array).update({key: _KeptArray(part, spares) for key, part in chunked_parts(array).items()})
    parts = [part for array in kept.values() for part in chunked_parts(array).values()]
    spares.secure(url, [chunk for part in parts for chunk in part.chunk_urls], sum(part.nbytes for part in parts))
    return kept


class _Spares:
    """A second way to each chunk's bytes."""

    def __init__(self) -> None:
        # The chunk's bytes, or a descriptor, an offset and a length.
        self._places: dict[str, bytes | tuple[int, int, int]] = {}
        self._open_files = ExitStack()
        weakref.finalize(self, self._open_files.close).atexit = False

    def secure(self, url: str, chunks: list[str], n_bytes: int) -> None:
        if _keeps_open_files(url) and self._find_descriptors(len(chunks)):
            method, is_quick = _Spares._hold_open, len(chunks) <= _OPENED_AT_ONCE
        elif n_bytes <= _COPIED_AT_ONCE:
            method, is_quick = _Spares._copy_to_memory, True
        elif dask.config.get("dmvf.copy-loaded-models", True) and self._make_room(url, n_bytes):
            method, is_quick = _Spares._copy_to_file, False
        else:
            return
        job = (weakref.ref(self), method, chunks)
        if is_quick:
            _secure_each(*job)
        else:
            threading.Thread(target=_secure_each, args=job, name="dmvf-keep", daemon=True).start()

    def read(self, url: str) -> bytes | None:
        place = self._places.get(url)
        if not isinstance(place, tuple):
            return place
        descriptor, offset, length = place
        # Unlike a seek, this shares no position with other threads or forked processes.
        if sys.platform != "win32":
            return os.pread(descriptor, length, offset)
        with mmap.mmap(descriptor, length, access=mmap.ACCESS_READ, offset=offset) as mapped:
            return mapped[:]

    def _find_descriptors(self, count: int) -> bool:
        from dmvf.storage.descriptors import open_among, spare_descriptors

        if (spare := spare_descriptors(count)) is not None:
            self._open = partial(open_among, descriptors=spare)
        return spare is not None

    def _hold_open(self, url: str) -> None:
        descriptor = self._open(url)
        self._open_files.callback(os.close, descriptor)
        self._places[url] = descriptor, 0, os.fstat(descriptor).st_size

    def _copy_to_memory(self, url: str) -> None:
        self._places[url] = files.read(url)

    def _make_room(self, url: str, n_bytes: int) -> bool:
        with suppress(OSError):
            if 2 * n_bytes < shutil.disk_usage(tempfile.gettempdir()).free:
                self._copies = self._open_files.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
                return True
        warnings.warn(
            f"The temporary folder has no room for a copy of {url}, so the model works only while that stays as "
            "it is. Set TMPDIR to a larger disk.",
            stacklevel=2,
        )
        return False

    def _copy_to_file(self, url: str) -> None:
        content, file = files.read(url), self._copies
        offset = file.seek(-file.tell() % mmap.ALLOCATIONGRANULARITY, os.SEEK_CUR)
        file.write(content)
        file.flush()
        self._places[url] = file.fileno(), offset, len(content)


def _secure_each(owner: Callable[[], _Spares | None], method: Callable[[_Spares, str], None], urls: list[str]) -> None:
    for url in urls:
        if (spares := owner()) is None:  # The model was dropped.
            return
        with suppress(OSError):  # A read of this chunk will report the fault.
            method(spares, url)
        del spares


def _keeps_open_files(url: str) -> bool:
    if sys.platform == "win32" or not files.is_local(url):  # On Windows, an open file would block the writer.
        return False
    return not files.file_system_type(url).startswith(_FORGETFUL)


class _KeptArray(ChunkedArray):
    """Reads its store for as long as that has the chunks that it listed, and the spares from then on."""

    def __init__(self, stored: ChunkedArray, spares: _Spares) -> None:
        vars(self).update(vars(stored))
        self._spares, self._is_gone = spares, False

    def _is_scratch(self) -> bool:
        return False

    def _read_chunk(self, index: int, out: np.ndarray | None = None, content: bytes | None = None) -> np.ndarray:
        url = self._chunk_url(index)
        if self._is_gone and (spare := self._spares.read(url)) is not None:
            return super()._read_chunk(index, out, spare)
        try:
            return super()._read_chunk(index, out)
        except OSError:
            if (spare := self._spares.read(url)) is None:
                raise
        self._is_gone = True
        return super()._read_chunk(index, out, spare)
