"""How every kernel is compiled."""

from collections.abc import Callable
from typing import Any

import numba

# Sums may be reordered, so that they vectorise, but NaN and infinity keep their meaning.
_OPTIONS: dict[str, Any] = {"nogil": True, "fastmath": {"reassoc", "contract", "nsz"}, "error_model": "numpy"}
# No kernel is called from C, so compiling that entry point would be time lost.
_OPTIONS["no_cfunc_wrapper"] = True


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile to serial code that releases the GIL: Dask supplies the threads."""
    try:
        return numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # No folder can be written to, as in a read-only container.
        return numba.njit(**_OPTIONS)(function)


def inlined(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile into each calling kernel, so that constant arguments stay constants."""
    return numba.njit(inline="always", **_OPTIONS)(function)
