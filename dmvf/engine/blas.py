"""Set BLAS up for tasks that each run on one thread."""

import functools
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

_this_thread = threading.local()


class _BlasLimit:
    """BLAS's thread count belongs to the process, so the last user to leave restores it."""

    lock = threading.Lock()
    users = 0
    limiter: Any = None
    controller = staticmethod(functools.cache(ThreadpoolController))


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Dask supplies the threads; BLAS's own would compete with them, and change the order of sums."""
    with _BlasLimit.lock:
        if _BlasLimit.users == 0:
            _BlasLimit.limiter = _BlasLimit.controller().limit(limits=1, user_api="blas")
        _BlasLimit.users += 1
    try:
        yield
    finally:
        with _BlasLimit.lock:
            _BlasLimit.users -= 1
            if _BlasLimit.users == 0:
                _BlasLimit.limiter.restore_original_limits()


def touch_blas_buffer() -> None:
    """Make a product large enough to fill the buffer into which OpenBLAS packs its operands.

    Until then, smaller float32 products can be four times slower, probably from prefetching unmapped pages. Threads
    get buffers of their own only while they overlap, so each tries a few times.
    """
    _this_thread.n_touches = getattr(_this_thread, "n_touches", 0) + 1
    if _this_thread.n_touches <= 3:
        np.zeros((64, 384), np.float32) @ np.zeros((384, 768), np.float32)
