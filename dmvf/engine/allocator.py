"""Have the C allocator reuse one block's memory for the next, and hand memory back between stages."""

import ctypes
import functools
import os
import platform
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

# glibc's numbers for its settings, and its default for the second.
_TRIM_THRESHOLD, _MMAP_THRESHOLD, _DEFAULT_THRESHOLD = -1, -3, 128 << 10
_LARGEST_REUSED = 32 << 20


class _Users:
    """The settings belong to the process, so the last user to leave restores them."""

    lock = threading.Lock()
    count = 0


@functools.cache
def reuse_freed_blocks() -> None:
    """glibc keeps twice the largest array of under 32 MB that it has freed. Fresh memory would be zeroed each time."""
    np.empty(_LARGEST_REUSED - (1 << 20), np.uint8)


@contextmanager
def reusing_despite_dask() -> Iterator[None]:
    """Dask's workers switch that rule off by a variable. Set its limits by hand, and at the end put theirs back."""
    trim = os.environ.get("MALLOC_TRIM_THRESHOLD_", "")
    if not trim.isdigit() or not _is_glibc():
        yield
        return
    with _Users.lock:
        _Users.count += 1
        _set_thresholds(2 * _LARGEST_REUSED, _LARGEST_REUSED)
    try:
        yield
    finally:
        with _Users.lock:
            _Users.count -= 1
            if not _Users.count:
                _set_thresholds(int(trim), int(os.environ.get("MALLOC_MMAP_THRESHOLD_", _DEFAULT_THRESHOLD)))
                release_freed_memory()


def release_freed_memory() -> None:
    """Hand back what the allocators keep of an earlier stage's memory, which the next stage's would not reuse."""
    if pyarrow := sys.modules.get("pyarrow"):
        pyarrow.default_memory_pool().release_unused()
    if _is_glibc():
        ctypes.CDLL(None).malloc_trim(0)


def _set_thresholds(trim: int, mmap: int) -> None:
    ctypes.CDLL(None).mallopt(_TRIM_THRESHOLD, trim)
    ctypes.CDLL(None).mallopt(_MMAP_THRESHOLD, mmap)


@functools.cache
def _is_glibc() -> bool:
    return platform.libc_ver()[0] == "glibc"
