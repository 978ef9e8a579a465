"""Lasting changes to a process that runs one command and nothing else. A library must not make these choices."""

import atexit
import ctypes
import gc
import io
import os
import platform
import sys

_CORES_PER_ARENA = 4


def take_over_process() -> None:
    """Cut the time and memory that the process spends on itself, and let it print any ID."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # A pipe's encoding may lack the letters of an ID.
        sys.stdout.reconfigure(errors="backslashreplace")
    # Imports make many lasting objects, which full collections would search again and again, also at the exit.
    gc.set_threshold(*gc.get_threshold()[:2], 100)
    atexit.register(gc.freeze)
    _share_freed_memory()
    _hide_pandas_from_arrow()
    from dmvf.engine.resources import is_command

    is_command.set()


def _share_freed_memory() -> None:
    """Arrow's allocator, and each of glibc's arenas, keeps tens of freed megabytes that no other can use."""
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    if platform.libc_ver()[0] == "glibc":
        arena_max = -8
        ctypes.CDLL(None).mallopt(arena_max, -(-len(os.sched_getaffinity(0)) // _CORES_PER_ARENA))


def _hide_pandas_from_arrow() -> None:
    """Arrow's first array imports pandas, if that is installed, to look for a Series. Commands have none."""
    import pyarrow

    sys.meta_path.insert(0, finder := _WithoutPandas())
    try:
        pyarrow.array([])
    finally:
        sys.meta_path.remove(finder)


class _WithoutPandas:
    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name=name)
