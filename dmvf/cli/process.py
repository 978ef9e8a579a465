"""Shorten the start and the end of a process that runs one command. A library must not make these choices."""

import atexit
import gc
import os
import sys


def shorten_fixed_costs() -> None:
    # Imports make many lasting objects, which full collections would search again and again, also at the exit.
    gc.set_threshold(*gc.get_threshold()[:2], 100)
    atexit.register(gc.freeze)
    # Arrow's own allocator is no faster here, and keeps freed memory that nothing else can use.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    _hide_pandas_from_arrow()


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
