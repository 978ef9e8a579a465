"""Hold many files open, without using up the program's descriptors or changing its limit on them for good.

The limit binds only when a descriptor is made, so one that lies above it stays usable. Not for Windows.
"""

import fcntl
import os
import resource
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil

# `select` takes no higher descriptor, so the lower ones are left to the program.
_FIRST_DESCRIPTOR = 1024
# Neither another thread nor a forked child may take a raised limit for the program's own.
_RAISING = threading.Lock()
os.register_at_fork(before=_RAISING.acquire, after_in_parent=_RAISING.release, after_in_child=_RAISING.release)


def spare_descriptors(count: int) -> range | None:
    """Return a range with room for `count` more files, or None if the hard limit is too low."""
    size = psutil.Process().num_fds() + count
    with _RAISING:
        soft, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    first = soft if _FIRST_DESCRIPTOR < soft < _FIRST_DESCRIPTOR + size else _FIRST_DESCRIPTOR
    with suppress(ValueError, OSError), _limit_of_at_least(first + size):
        return range(first, first + size)
    return None


def open_among(path: str, descriptors: range) -> int:
    """Open a file to read, under a free one of these descriptors."""
    with open(path, "rb", buffering=0) as file, _limit_of_at_least(descriptors.stop):
        return fcntl.fcntl(file, fcntl.F_DUPFD_CLOEXEC, descriptors.start)


@contextmanager
def _limit_of_at_least(needed: int) -> Iterator[None]:
    with _RAISING:
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if soft == resource.RLIM_INFINITY or soft >= needed:
            yield
            return
        resource.setrlimit(resource.RLIMIT_NOFILE, (needed, hard))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
